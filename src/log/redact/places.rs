//! Finding places in a text, however often it was escaped, and putting the mark in them.

use std::{cmp::Reverse, ops::Range};

use crate::model::text::pattern;

/// What takes a redacted text's place.
pub(super) const MARK: &str = "[redacted]";
/// How often a text is decoded at most. At this depth one quote has taken 255 backslashes, so no program
/// goes further, and the limit keeps the work linear.
const MOST_DECODINGS: usize = 8;

/// A range of bytes in a text.
pub(super) type TextRange = Range<usize>;

/// All that `find` finds in `text` as it is, and with each layer of escapes taken off, as places in `text`.
/// Each comes with what `find` said of it. One that would cut into a mark is left out, so that a second
/// redaction changes nothing.
pub(super) fn find<T>(text: &str, find: impl Fn(&str) -> Vec<(T, TextRange)>) -> Vec<(T, TextRange)> {
    let mut found = find_within(text, &find, MOST_DECODINGS);
    found.retain(|(_, place)| can_cut(text, place.start) && can_cut(text, place.end));
    found
}

fn find_within<T>(text: &str, find: &impl Fn(&str) -> Vec<(T, TextRange)>, decodings: usize) -> Vec<(T, TextRange)> {
    let mut found = find(text);
    if decodings > 0
        && let Some(decoded) = Decoded::of(text)
    {
        let inner = find_within(&decoded.text, find, decodings - 1).into_iter();
        found.extend(inner.map(|(what, place)| (what, decoded.source(place.start)..decoded.source(place.end))));
    }
    found
}

/// Whether `at` is between two letters, and not inside a mark.
fn can_cut(text: &str, at: usize) -> bool {
    let starts_mark = |start: usize| text.get(start..).is_some_and(|rest| rest.starts_with(MARK));
    text.is_char_boundary(at) && !(at.saturating_sub(MARK.len() - 1)..at).any(starts_mark)
}

/// `text` with the mark in each place, and how many marks that took. Places that overlap share one.
pub(super) fn mark(text: &str, mut places: Vec<TextRange>) -> (String, u64) {
    places.sort_unstable_by_key(|place| (place.start, Reverse(place.end)));
    let (mut marked, mut copied_up_to, mut marks) = (String::new(), 0, 0);
    for place in places {
        if place.start >= copied_up_to {
            marked += &text[copied_up_to..place.start];
            marked += MARK;
            marks += 1;
        }
        copied_up_to = copied_up_to.max(place.end);
    }
    (marked + &text[copied_up_to..], marks)
}

/// A text with LF for each CRLF or, if it has none, with one layer of JSON's escapes taken off.
struct Decoded {
    text: String,
    /// Where each decoded letter ends, here and in the source.
    ends: Vec<(usize, usize)>,
}

impl Decoded {
    /// `None` if there is nothing to decode.
    fn of(source: &str) -> Option<Self> {
        let spellings = match source.contains("\r\n") {
            true => pattern!("\r\n"),
            false => pattern!(r"\\u(?i-u:d[89ab][0-9a-f]{2})\\u[0-9a-fA-F]{4}|\\u[0-9a-fA-F]{4}", r#"|\\["\\/bfnrt]"#),
        };
        let mut decoded = Self { text: String::new(), ends: Vec::new() };
        let mut copied_up_to = 0;
        for found in spellings.find_iter(source) {
            let letter = match found.as_str() {
                "\r\n" => Ok('\n'),
                escape => serde_json::from_str(&["\"", escape, "\""].concat()),
            };
            // Half a surrogate pair stays as it is written.
            let Ok(letter) = letter else { continue };
            decoded.text += &source[copied_up_to..found.start()];
            decoded.text.push(letter);
            copied_up_to = found.end();
            decoded.ends.push((decoded.text.len(), copied_up_to));
        }
        (copied_up_to > 0).then(|| Self { text: decoded.text + &source[copied_up_to..], ends: decoded.ends })
    }

    /// The offset in the source of an offset in the decoded text.
    fn source(&self, at: usize) -> usize {
        let before = &self.ends[..self.ends.partition_point(|(end, _)| *end <= at)];
        before.last().map_or(at, |(end, source_end)| source_end + (at - end))
    }
}
