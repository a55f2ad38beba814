//! Removing redacted texts from what arrives later.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    content::{self, TextEditor},
    hash::{TextHash, hints},
    places::{self, TextRange},
};
use crate::model::json;

/// Knows redacted texts by their hashes, and puts `[redacted]` in their place. Clones share the hashes.
///
/// It changes a message exactly as redacting those texts in the same order would, and a second time
/// changes nothing. It takes one pass over the text for each different length that they have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scrubber(Arc<Vec<TextHash>>);

impl Scrubber {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a text, which is removed after those that it knows already.
    pub(crate) fn add(&mut self, hash: TextHash) {
        Arc::make_mut(&mut self.0).push(hash);
    }

    /// A message or a request body without the texts, however they are escaped. Every token that has none
    /// keeps its bytes, and so do ids, names, signatures and encoded data.
    pub(crate) fn json<'a>(&self, raw_json: &'a str) -> Cow<'a, str> {
        if self.is_empty() { raw_json.into() } else { content::edit(raw_json, &mut Scan::new(&self.0)) }
    }

    /// A value without the texts, unless it has none. It fails if one is a word of the value's own format.
    pub(crate) fn value<T: Serialize + DeserializeOwned>(&self, value: &T) -> serde_json::Result<Option<T>> {
        if self.is_empty() {
            return Ok(None);
        }
        match self.json(json::raw(value).get()) {
            Cow::Borrowed(_) => Ok(None),
            Cow::Owned(json) => serde_json::from_str(&json).map(Some),
        }
    }

    pub(super) fn knows(&self, text: &str) -> bool {
        self.0.iter().any(|hash| hash.is_of(text.as_bytes()))
    }
}

/// Hashes, each with its turn, in the order of their lengths and then of their hints.
pub(super) struct Scan<'a>(Vec<(usize, &'a TextHash)>);

impl<'a> Scan<'a> {
    pub(super) fn new(hashes: &'a [TextHash]) -> Self {
        let mut sorted: Vec<_> = hashes.iter().enumerate().collect();
        sorted.sort_by_key(|(_, hash)| (hash.length, hash.hint));
        Self(sorted)
    }

    /// `text` without the hashed texts, and how many marks that took, unless it has none of them.
    pub(super) fn mark(&self, text: &str) -> Option<(String, u64)> {
        let (mut text, mut marks) = (Cow::Borrowed(text), 0);
        let mut next_turn = 0;
        loop {
            let found = places::find(&text, |text| self.find(text.as_bytes()));
            let Some(turn) = found.iter().map(|(turn, _)| *turn).filter(|turn| *turn >= next_turn).min() else {
                return (marks > 0).then(|| (text.into_owned(), marks));
            };
            let places = found.into_iter().filter(|(its_turn, _)| *its_turn == turn).map(|(_, place)| place);
            let (marked, more) = places::mark(&text, places.collect());
            (text, marks, next_turn) = (marked.into(), marks + more, turn + 1);
        }
    }

    /// Each place that has one of the texts letter for letter, with that text's turn.
    fn find(&self, text: &[u8]) -> Vec<(usize, TextRange)> {
        let mut found = Vec::new();
        for same_length in self.0.chunk_by(|(_, one), (_, other)| one.length == other.length) {
            let length = same_length[0].1.length;
            if length == 0 || length > text.len() {
                continue;
            }
            // Where each text was last seen to end. Looking inside it again would be quadratic on a repeated letter.
            let mut ends = vec![0; same_length.len()];
            for (start, hint) in hints(text, length).enumerate() {
                let mut index = same_length.partition_point(|(_, hash)| hash.hint < hint);
                while let Some((turn, hash)) = same_length.get(index).filter(|(_, hash)| hash.hint == hint) {
                    if start >= ends[index] && hash.is_of(&text[start..start + length]) {
                        ends[index] = start + length;
                        found.push((*turn, start..start + length));
                    }
                    index += 1;
                }
            }
        }
        found
    }
}

impl TextEditor for Scan<'_> {
    fn edit(&mut self, text: &str) -> Option<String> {
        self.mark(text).map(|(text, _)| text)
    }
}
