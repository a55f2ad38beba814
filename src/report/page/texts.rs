//! The texts of a page. Each is held once, and all are cut to fit a budget together.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::Serialize;

use crate::report::text::is_control;

/// The bytes that a cut text needs for its two counts, and their brackets and commas.
const COUNTS: usize = 10;

/// The bytes of a text that is left out, which is only its length.
const LENGTH: usize = 4;
/// An ordinary text gets this fraction of the room that one of high worth gets.
const ORDINARY_PART: usize = 16;
/// Fewer bytes than this would say nothing, so ordinary texts then leave their room to the others.
const LEAST_EXCERPT: usize = 100;

/// How much of a text is kept when not all fit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Worth {
    Ordinary,
    /// A tool with its file or command, the user's words, checkpoints, and what is in the context now.
    High,
}

/// A text's place in the page's list.
pub(super) type TextId = usize;

#[derive(Default)]
pub(super) struct PageTexts(IndexMap<String, TextNeeds>);

#[derive(Clone, Copy)]
struct TextNeeds {
    worth: Worth,
    /// The byte at which it first differs from another version of its message.
    change: usize,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(super) enum Excerpt<'a> {
    Whole(&'a str),
    /// With the number of characters left out before it and after it.
    Part(usize, &'a str, usize),
    /// Only its number of characters.
    Absent(usize),
}

impl PageTexts {
    pub(super) fn add(&mut self, text: &str, worth: Worth) -> TextId {
        let entry = self.0.entry(visible(text).into_owned());
        let id = entry.index();
        let wanted = entry.or_insert(TextNeeds { worth, change: 0 });
        wanted.worth = wanted.worth.max(worth);
        id
    }

    /// Has the excerpts of a message and of its copy show where the two begin to differ.
    pub(super) fn compare(&mut self, whole: TextId, copy: TextId) {
        let bytes = |id| self.0.get_index(id).map_or(&[][..], |(text, _)| text.as_bytes());
        let same = bytes(whole).iter().zip(bytes(copy)).take_while(|(one, other)| one == other).count();
        if whole != copy {
            self.0[whole].change = same;
            self.0[copy].change = same;
        }
    }

    /// The largest share, in bytes of a text of high worth, at which all of them take at most `budget` bytes.
    pub(super) fn share(&self, budget: usize) -> usize {
        let size = |share: usize| -> usize { self.0.iter().map(|(text, wanted)| wanted.size(text, share)).sum() };
        let (mut fits, mut too_large) = (0, budget * ORDINARY_PART + 1);
        while too_large - fits > 1 {
            let middle = fits.midpoint(too_large);
            if size(middle) <= budget { fits = middle } else { too_large = middle }
        }
        fits
    }

    pub(super) fn excerpts(&self, share: usize) -> Vec<Excerpt<'_>> {
        self.0.iter().map(|(text, wanted)| wanted.excerpt(text, share)).collect()
    }
}

impl Worth {
    /// The bytes that a text may keep, if one of high worth may keep `share`.
    pub(super) fn room(self, share: usize) -> usize {
        match self {
            Self::High => share,
            Self::Ordinary if share / ORDINARY_PART < LEAST_EXCERPT => 0,
            Self::Ordinary => share / ORDINARY_PART,
        }
    }
}

impl TextNeeds {
    fn size(self, text: &str, share: usize) -> usize {
        match self.worth.room(share) {
            0 => LENGTH,
            room => text.len().min(room + COUNTS),
        }
    }

    fn excerpt(self, text: &str, share: usize) -> Excerpt<'_> {
        let room = self.worth.room(share);
        if room == 0 && !text.is_empty() {
            return Excerpt::Absent(text.chars().count());
        }
        if text.len() <= room + COUNTS {
            return Excerpt::Whole(text);
        }
        // A change is shown with a quarter of the room for what leads up to it.
        let start = if self.change < room / 2 { 0 } else { (self.change - room / 4).min(text.len() - room) };
        let (start, end) = (text.floor_char_boundary(start), text.floor_char_boundary(start + room));
        Excerpt::Part(text[..start].chars().count(), &text[start..end], text[end..].chars().count())
    }
}

/// `text` with a sign that can be seen for each control character, apart from tabs and line ends.
pub(super) fn visible(text: &str) -> Cow<'_, str> {
    /// Unicode's pictures of the first 32 control characters, such as ␛, are in order from here.
    const PICTURES: u32 = 0x2400;
    let is_hidden = |letter: char| is_control(letter) && !matches!(letter, '\n' | '\t');
    if !text.contains(is_hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for letter in text.replace("\r\n", "\n").chars() {
        match letter {
            _ if !is_hidden(letter) => shown.push(letter),
            ..' ' => shown.extend(char::from_u32(PICTURES + u32::from(letter))),
            _ => shown += &format!("⟨U+{:04X}⟩", u32::from(letter)),
        }
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_are_cut_alike_and_short_ones_stay() {
        let mut texts = PageTexts::default();
        for (text, worth) in
            [("short", Worth::Ordinary), (&"é".repeat(900), Worth::Ordinary), (&"u".repeat(900), Worth::High)]
        {
            texts.add(text, worth);
        }
        let kept = [Excerpt::Whole("short"), Excerpt::Part(0, &"é".repeat(50), 850), Excerpt::Whole(&"u".repeat(900))];
        assert_eq!(texts.excerpts(texts.share(5 + 101 + COUNTS + 900)), kept);
        let only_high = [Excerpt::Absent(5), Excerpt::Absent(900), Excerpt::Whole(&"u".repeat(900))];
        assert_eq!(texts.excerpts(texts.share(950)), only_high);
        assert!(texts.excerpts(texts.share(2705)).iter().all(|excerpt| matches!(excerpt, Excerpt::Whole(_))));
    }

    #[test]
    fn an_excerpt_shows_the_change() {
        let mut texts = PageTexts::default();
        let same = "=".repeat(1000);
        let [whole, copy] = ["before", "after"].map(|word| texts.add(&format!("{same}{word}{same}"), Worth::High));
        texts.compare(whole, copy);
        assert_eq!(
            texts.excerpts(12),
            [Excerpt::Part(997, "===before===", 997), Excerpt::Part(997, "===after====", 996)]
        );
    }

    #[test]
    fn control_characters_can_be_seen() {
        assert_eq!(visible("a\u{1b}[0m\0\r\n\tb\r\u{202e}\u{85}"), "a␛[0m␀\n\tb␍⟨U+202E⟩⟨U+0085⟩");
    }
}
