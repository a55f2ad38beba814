//! The results of parallel calls share a message, and are masked one by one. So a report follows each on its own.

use super::{
    subjects::Subjects,
    timeline::{Fate, TimelineEntry},
};
use crate::{log::Item, model::Seq, wire::Part};

/// A whole message, or one result of a message that has several, or what such a message has beside them.
pub(super) struct Strand {
    pub(super) subject: String,
    /// The first is the whole text.
    pub(super) versions: Vec<StrandVersion>,
}

/// What the model has of a strand, from one step on.
pub(super) struct StrandVersion {
    pub(super) step: usize,
    pub(super) fate: Fate,
    pub(super) edit: Option<Seq>,
    /// `None` if it is not sent.
    pub(super) sent: Option<SizedText>,
}

#[derive(Default)]
pub(super) struct SizedText {
    pub(super) text: String,
    pub(super) tokens: u64,
}

impl Strand {
    /// The entry as one strand.
    pub(super) fn of_message(entry: &TimelineEntry, subjects: &mut Subjects) -> Self {
        let versions = entry.versions.iter().map(|version| StrandVersion {
            step: version.step,
            fate: version.fate,
            edit: version.edit,
            sent: version
                .item
                .as_ref()
                .map(|item| SizedText { text: item.message.to_plain_text(), tokens: item.tokens }),
        });
        Self { subject: subjects.of(&entry.whole().message), versions: versions.collect() }
    }

    /// A strand for each of the entry's results, unless it has fewer than two.
    pub(super) fn of_results(entry: &TimelineEntry, subjects: &Subjects) -> Vec<Self> {
        let ids: Vec<_> = entry.whole().message.answers().collect();
        if ids.len() < 2 {
            return Vec::new();
        }
        let subjects = ids.iter().map(|id| subjects.of_result(id).unwrap_or_default()).chain([String::new()]);
        let mut strands: Vec<_> = subjects.map(|subject| Self { subject, versions: Vec::new() }).collect();
        for version in &entry.versions {
            let mut pieces = version.item.as_ref().map(|item| pieces(item, ids.len()).into_iter());
            for strand in &mut strands {
                let sent = pieces.as_mut().and_then(Iterator::next);
                strand.add(StrandVersion { step: version.step, fate: version.fate, edit: version.edit, sent });
            }
        }
        strands.pop_if(|rest| rest.whole().text.is_empty());
        strands
    }

    pub(super) fn whole(&self) -> &SizedText {
        self.versions[0].sent.as_ref().expect("a strand begins with its text")
    }

    /// `None` if it came after this step.
    pub(super) fn at(&self, step: usize) -> Option<&StrandVersion> {
        self.versions.iter().rfind(|version| version.step <= step)
    }

    /// Adds a version of the message, if it has changed this strand.
    fn add(&mut self, mut version: StrandVersion) {
        if let (Some(last), Some(sent)) = (self.versions.last(), &version.sent) {
            if last.sent.as_ref().is_some_and(|last| last.text == sent.text) {
                return;
            }
            if sent.text == self.whole().text {
                version.fate = Fate::Whole;
            } else if version.fate != Fate::Revised && sent.text.len() >= self.whole().text.len() {
                version.fate = Fate::Annotated;
            }
        }
        self.versions.push(version);
    }
}

/// Each of an item's `count` results, and then all its other parts together.
fn pieces(item: &Item, count: usize) -> Vec<SizedText> {
    let (results, others): (Vec<_>, Vec<_>) = item.message.parts().into_iter().partition(Part::is_result);
    let mut texts: Vec<_> = results.into_iter().map(Part::into_plain_text).collect();
    texts.resize(count, String::new());
    texts.push(others.into_iter().map(Part::into_plain_text).collect::<Vec<_>>().join("\n"));
    // The reference preset sizes only whole messages.
    let per_byte = item.tokens as f64 / texts.iter().map(String::len).sum::<usize>().max(1) as f64;
    let sized = |(index, text): (usize, String)| SizedText {
        tokens: item.tools().get(index).map_or((text.len() as f64 * per_byte) as u64, |part| part.size.0),
        text,
    };
    texts.into_iter().enumerate().map(sized).collect()
}
