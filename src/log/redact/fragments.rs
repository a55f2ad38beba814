//! Removing what a shortened copy or a summary has kept of a text.

use std::collections::HashSet;

use super::{
    content::TextEditor,
    places::{self, TextRange},
};
use crate::model::text::{one_line, pattern};

/// A run of this many bytes of the text is taken for a part of it wherever it stands. Shorter ones are common words.
const SHORTEST_RUN: usize = 12;
/// So is a name of this many that the text has, since a checkpoint lists names by themselves. A plain word is no name.
const SHORTEST_NAME: usize = 6;
/// So is this much of its start or its end, where that meets a cut. Less would match by chance, and gives nothing away.
const SHORTEST_AT_CUT: usize = 4;
/// What comes next to the place where a text was cut: a line break, an ellipsis or a marker's bracket.
const CUT_SIGNS: [char; 4] = ['\n', '…', '[', ']'];

/// Finds the parts of one text. It has no `Debug`, which would show them.
pub(super) struct Fragments {
    text: String,
    runs: HashSet<[u8; SHORTEST_RUN]>,
}

impl Fragments {
    pub(super) fn of(text: &str) -> Self {
        // Digests and placeholders quote a text on one line.
        let one_line = one_line(text);
        let runs = [text, &one_line].into_iter().flat_map(|text| text.as_bytes().array_windows());
        // Indentation, and lines of dashes, are in every text.
        let runs = runs.filter(|run| run.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()));
        Self { text: text.into(), runs: runs.copied().collect() }
    }

    fn find(&self, copy: &str) -> Vec<((), TextRange)> {
        let places = self.runs_in(copy).chain(self.names_in(copy)).chain(self.ends_in(copy));
        places.map(|place| ((), place)).collect()
    }

    fn runs_in(&self, copy: &str) -> impl Iterator<Item = TextRange> {
        let runs = copy.as_bytes().array_windows().enumerate().filter(|(_, run)| self.runs.contains(*run));
        runs.map(|(at, _)| copy.ceil_char_boundary(at)..copy.floor_char_boundary(at + SHORTEST_RUN))
    }

    fn names_in(&self, copy: &str) -> impl Iterator<Item = TextRange> {
        let is_name =
            |word: &str| word.len() >= SHORTEST_NAME && !word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
        let words = pattern!("[A-Za-z0-9_]+").find_iter(copy);
        words.filter(move |word| is_name(word.as_str()) && self.text.contains(word.as_str())).map(|word| word.range())
    }

    /// The text's start before a cut, and its end after one.
    fn ends_in(&self, copy: &str) -> Vec<TextRange> {
        let mut places = Vec::new();
        let mut start = 0;
        for piece in copy.split_inclusive(CUT_SIGNS) {
            let uncut = piece.trim_end_matches(CUT_SIGNS).trim_end();
            let end = start + uncut.len();
            let uncut = uncut.trim_start();
            // Longer ones are runs.
            for length in SHORTEST_AT_CUT..SHORTEST_RUN.min(self.text.len()) {
                if self.text.get(..length).is_some_and(|head| uncut.ends_with(head)) {
                    places.push(end - length..end);
                }
                if self.text.get(self.text.len() - length..).is_some_and(|tail| uncut.starts_with(tail)) {
                    places.push(end - uncut.len()..end - uncut.len() + length);
                }
            }
            start += piece.len();
        }
        places
    }
}

/// Marks the fragments in some JSON, and counts them.
pub(super) struct Marking<'a> {
    pub(super) fragments: &'a Fragments,
    pub(super) marks: &'a mut u64,
}

impl TextEditor for Marking<'_> {
    fn edit(&mut self, text: &str) -> Option<String> {
        // A lone word, such as `auto`, is a value of the format and no copy of anything.
        if text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
            return None;
        }
        let found = places::find(text, |text| self.fragments.find(text));
        if found.is_empty() {
            return None;
        }
        let (text, marks) = places::mark(text, found.into_iter().map(|(_, place)| place).collect());
        *self.marks += marks;
        Some(text)
    }
}
