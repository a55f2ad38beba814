//! The markers that stand where text was taken out. They are worded as the system's, so that a model
//! does not take them for something to imitate.

use crate::{
    log::{Node, State},
    model::{
        Estimate, Seq,
        text::{self, pattern},
    },
    wire::ModelTool,
};

/// Writes the markers of one session.
#[derive(Clone, Copy)]
pub(crate) struct Markers {
    /// Whether the model has the tool that reads a message by its seq.
    pub(crate) can_read: bool,
    pub(crate) can_search: bool,
}

impl Markers {
    pub(crate) fn of(state: &State) -> Self {
        let schemas = state.header.as_ref().map(|header| header.schemas()).unwrap_or_default();
        Self {
            can_read: schemas.defines(ModelTool::RecallRead.name()),
            can_search: schemas.defines(ModelTool::RecallSearch.name()),
        }
    }

    /// `what` has no square brackets.
    pub(crate) fn removed(self, what: &str, seq: Seq) -> String {
        format!("[Removed by the system: {what}; {}]", self.place(seq))
    }

    /// The same for one call or result of a message that may have several.
    pub(crate) fn removed_part(self, what: &str, node: &Node, part: usize) -> String {
        format!("[Removed by the system: {what}; {}]", self.place_of_part(node, part))
    }

    /// `whole` is the size before any cut, if that is known.
    pub(crate) fn shortened(self, whole: Option<Estimate>, seq: Seq) -> String {
        shortened(whole, &self.place(seq))
    }

    pub(crate) fn shortened_part(self, whole: Option<Estimate>, node: &Node, part: usize) -> String {
        shortened(whole, &self.place_of_part(node, part))
    }

    pub(crate) fn pruned(self, seq: Seq) -> String {
        format!("[Pruned by the system: {}]", self.place(seq))
    }

    fn place_of_part(self, node: &Node, part: usize) -> String {
        let place = self.place(node.original);
        if node.item.tools().len() > 1 { format!("{place} part {}", part + 1) } else { place }
    }

    fn place(self, seq: Seq) -> String {
        if self.can_read { format!("{} seq {seq}", ModelTool::RecallRead.name()) } else { format!("seq {seq}") }
    }
}

fn shortened(whole: Option<Estimate>, place: &str) -> String {
    let size = whole.map_or(String::new(), |size| format!("{} in all; ", tokens(size)));
    format!("[Shortened by the system: {size}{place}]")
}

/// The block of text that takes the place of an image or a file.
pub(crate) fn media_left_out(seq: Seq) -> String {
    format!("[An image or file that the provider could not take was left out; seq {seq}]")
}

/// The line that ends a message when a cut leaves out some of its images or files.
pub(crate) fn media_cut(marker: &str, left_out: u64, all: u64) -> String {
    format!("{marker} [{left_out} of {all} images or files left out]")
}

/// Whether `text` has the marker of a cut in its words. The line of [`media_cut`] is not one.
pub(crate) fn shows_cut_words(text: &str) -> bool {
    let marker = pattern!(r"\[Shortened by the system: [^\[\]\n]*\]( \[[0-9]+ of [0-9]+ images or files left out\])?");
    marker.captures_iter(text).any(|found| found.get(1).is_none())
}

pub(crate) fn tokens(size: Estimate) -> String {
    format!("{} tokens", text::thousands(size.0))
}

/// A tool's or a field's name, fit to stand in a marker.
pub(crate) fn name(name: &str) -> String {
    const LONGEST: usize = 40;
    let bare = name.rsplit("__").next().unwrap_or(name);
    bare.chars().filter(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(*letter)).take(LONGEST).collect()
}

/// A path or a command, fit to stand in a marker: on one line, and with nothing that JSON would escape.
pub(crate) fn plain(text: &str) -> String {
    let plain = |letter: char| match letter {
        '"' => '\'',
        '\\' => '/',
        '[' => '(',
        ']' => ')',
        _ if letter.is_control() => ' ',
        _ => letter,
    };
    text.chars().map(plain).collect()
}

/// What has the form of a marker in `text`, each with the seq that it names.
pub(crate) fn found_in(text: &str) -> impl Iterator<Item = (Seq, &str)> {
    let marker = pattern!(r"\[(?:Removed|Shortened|Pruned) by the system: [^\[\]\n]*?seq ([0-9]+)(?: part [0-9]+)?\]");
    marker.captures_iter(text).filter_map(|found| Some((found[1].parse().ok()?, found.get(0)?.as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaving_out_images_is_no_cut_in_the_words() {
        let marker = Markers { can_read: true, can_search: true }.shortened(Some(Estimate(2000)), 7);
        let images = media_cut(&marker, 1, 2);
        assert!(!shows_cut_words(&format!("Fix this.\n{images}")));
        assert!(!shows_cut_words(&format!("Fix this.\n{}", media_left_out(7))));
        assert!(shows_cut_words(&format!("Fix {marker} this.")));
        assert!(shows_cut_words(&format!("Fix {marker} this.\n{images}")));
    }
}
