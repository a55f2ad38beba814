//! Mends what models and hosts write and providers refuse, where one message is enough to see it.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Block, Message, Part};
use crate::model::json::Raw;

/// The length of an escape such as `\ud83d`.
const ESCAPE_BYTES: usize = 6;
const REPLACEMENT: &str = r"\ufffd";

/// Whether a message may need mending. It is asked once, when the message is read.
pub(super) fn is_suspect(json: &str, parts: &[Part]) -> bool {
    let is_blank = |block: &Block| block.text().is_some_and(|text| text.trim().is_empty());
    let is_flawed = |part: &Part| match part {
        Part::Block(block) => is_blank(block),
        Part::Result { blocks, .. } => blocks.is_empty() || blocks.iter().any(is_blank),
        Part::Call(call) => !call.free_text && !are_sound(&call.arguments),
        Part::Reasoning { .. } => false,
    };
    parts.iter().any(is_flawed) || json.contains(r#""tool_calls":[]"#) || has_lone_surrogate(json)
}

impl Message {
    /// The message as a strict provider takes it. A sound one is not parsed, and keeps its bytes.
    pub(crate) fn mended(&self) -> Self {
        if !self.is_suspect() {
            return self.clone();
        }
        Self::built(&without_lone_surrogates(&self.form().mend(self)))
    }
}

fn are_sound(arguments: &str) -> bool {
    arguments.trim_start().starts_with('{')
        && serde_json::from_str::<IgnoredAny>(arguments).is_ok()
        && !has_lone_surrogate(arguments)
}

/// A JSON object in place of `arguments`, unless they are one already. Servers that fill a chat template
/// parse them, and refuse the request if they cannot.
pub(super) fn mended_arguments(arguments: &str) -> Option<Raw> {
    (!are_sound(arguments)).then(|| without_lone_surrogates(&super::part::arguments_object(arguments)).into_owned())
}

/// `json` with a replacement character for each half of a surrogate pair that lacks its other half.
pub(super) fn without_lone_surrogates(json: &RawValue) -> Cow<'_, RawValue> {
    if !has_lone_surrogate(json.get()) {
        return Cow::Borrowed(json);
    }
    let mut mended = json.get().to_owned();
    for at in lone_surrogates(json.get()) {
        mended.replace_range(at..at + ESCAPE_BYTES, REPLACEMENT);
    }
    RawValue::from_string(mended).map_or(Cow::Borrowed(json), Cow::Owned)
}

fn has_lone_surrogate(json: &str) -> bool {
    (json.contains(r"\ud") || json.contains(r"\uD")) && !lone_surrogates(json).is_empty()
}

/// Where each such escape begins in valid JSON.
fn lone_surrogates(json: &str) -> Vec<usize> {
    let unit_at = |at: usize| u16::from_str_radix(json.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok();
    let mut lone = Vec::new();
    let mut next = 0;
    for (at, _) in json.match_indices('\\') {
        if at < next {
            continue;
        }
        // What follows a backslash is escaped, even another backslash.
        next = at + 2;
        match (unit_at(at), unit_at(at + ESCAPE_BYTES)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => next = at + 2 * ESCAPE_BYTES,
            (Some(0xD800..=0xDFFF), _) => lone.push(at),
            _ => {}
        }
    }
    lone
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let cases = [
            (r#""\ud83d""#, r#""\ufffd""#),
            (r#""é\uDE00\ud83d\ud83d\ude00x""#, r#""é\ufffd\ufffd\ud83d\ude00x""#),
            (r#""\\ud83d \\\ud83d\n""#, r#""\\ud83d \\\ufffd\n""#),
        ];
        for (given, mended) in cases {
            assert_eq!(without_lone_surrogates(serde_json::from_str(given).unwrap()).get(), mended);
        }
    }
}
