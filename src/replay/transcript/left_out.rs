//! A count of what a file holds and its transcript does not.

use indexmap::IndexMap;

pub(super) const OWN_SUMMARIES: &str = "the agent's own summaries";
pub(super) const TAKEN_BACK: &str = "messages that were taken back";
pub(super) const FAILED_REPLIES: &str = "replies that failed";
pub(super) const TORN_LINES: &str = "torn lines";
pub(super) const MISSING_PARENTS: &str = "earlier histories whose log was not found";

/// A log of made-up kinds must not make a report as long as itself.
const MOST_KINDS: usize = 32;

#[derive(Clone, Default)]
pub(super) struct LeftOut(IndexMap<String, usize>);

impl LeftOut {
    pub(super) fn add(&mut self, what: &str, count: usize) {
        if count == 0 {
            return;
        }
        let has_room = self.0.len() < MOST_KINDS || self.0.contains_key(what);
        let what = if has_room { what } else { "others" };
        *self.0.entry(what.into()).or_default() += count;
    }

    /// Counts one of some `things`, such as records, whose kind the reader does not know.
    pub(super) fn unknown(&mut self, things: &str, kind: &str) {
        self.add(&format!("{things} of the kind `{kind:.40}`"), 1);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.iter().map(|(what, count)| (what.as_str(), *count))
    }
}
