//! The text of a transcript, and places in it.

use std::fmt::{self, Display};

use serde::{
    Deserializer as _,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Deserializer, value::RawValue};

use super::TranscriptError;
use crate::{limits, model::json::Object};

const KNOWN_FORMS: &str = "The known forms are a request body or an array of messages for OpenAI chat, OpenAI \
                           Responses, Anthropic or Gemini, and a session of Claude Code, Codex, DeepSeek Harness, \
                           Gemini CLI, opencode or pi";

#[derive(Clone, Copy)]
pub(super) struct SourceText<'a>(&'a str);

impl<'a> SourceText<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Result<Self, TranscriptError> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        str::from_utf8(bytes).map(Self).map_err(|error| {
            let cause = error.error_len().map_or(CUT_OFF, |_| "not UTF-8 text; save the file as UTF-8");
            fault_after(&bytes[..error.valid_up_to()], None, cause)
        })
    }

    /// Each top-level JSON value: one for a body, and one to a line for a log.
    pub(super) fn values(self) -> impl Iterator<Item = Result<&'a RawValue, TranscriptError>> {
        Deserializer::from_str(self.0).into_iter().map(|value| value.map_err(syntax))
    }

    /// Hands each record of a log to `read` with its type, and gives any complaint its place.
    pub(super) fn records(
        self,
        mut read: impl FnMut(&str, &Object, &'a RawValue) -> Result<(), RecordFault>,
    ) -> Result<(), TranscriptError> {
        self.values().zip(1..).try_for_each(|(value, count)| {
            let value = value?;
            limits::TRANSCRIPT_ENTRIES.check(count)?;
            limits::MESSAGE_BYTES.check(value.get().len()).map_err(|limit| self.fault(value, limit))?;
            let record = Object::parse(value).unwrap_or_default();
            let kind = record.string("type");
            let kind =
                kind.ok_or_else(|| self.fault(value, "a log's record must be an object with a string `type`"))?;
            read(&kind, &record, value).map_err(|cause| self.fault(value, cause))
        })
    }

    /// An error at `value`, which is borrowed from this text.
    pub(super) fn fault(self, value: &RawValue, cause: impl Display) -> TranscriptError {
        fault_after(self.before(value), None, cause)
    }

    /// The error for a file in another form. `seen` says what gave it away at `place`.
    pub(super) fn unknown_form(self, place: &RawValue, seen: &str) -> TranscriptError {
        self.fault(place, format!("not a transcript: its form is unknown ({seen}). {KNOWN_FORMS}"))
    }

    pub(super) fn fault_in_message(self, index: usize, value: &RawValue, cause: impl Display) -> TranscriptError {
        fault_after(self.before(value), Some(index), cause)
    }

    fn before(self, value: &RawValue) -> &'a [u8] {
        let offset = value.get().as_ptr().addr().wrapping_sub(self.0.as_ptr().addr());
        self.0.as_bytes().get(..offset).unwrap_or_default()
    }
}

/// Refuses an array or an object with too many entries, before any memory is taken for them.
pub(super) fn counted(value: &RawValue) -> Result<&RawValue, TranscriptError> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = usize;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an array or an object")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<usize, A::Error> {
            Ok(std::iter::from_fn(|| items.next_element::<IgnoredAny>().ok()?).count())
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<usize, A::Error> {
            Ok(std::iter::from_fn(|| fields.next_entry::<IgnoredAny, IgnoredAny>().ok()?).count())
        }
    }
    limits::TRANSCRIPT_ENTRIES.check(value.deserialize_any(Entries).unwrap_or(0))?;
    Ok(value)
}

/// What is wrong with a record.
pub(super) type RecordFault = Box<dyn std::error::Error>;

const CUT_OFF: &str = "the file is cut off in the middle of its JSON";

fn fault_after(before: &[u8], message: Option<usize>, cause: impl Display) -> TranscriptError {
    let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
    let column = 1 + before.iter().rev().take_while(|byte| **byte != b'\n').count();
    TranscriptError::Invalid { line, column, message, cause: cause.to_string() }
}

fn syntax(error: serde_json::Error) -> TranscriptError {
    let (line, column) = (error.line(), error.column());
    let cause = match error.is_eof() {
        true => CUT_OFF.into(),
        false => format!("not valid JSON: {error}").replace(&format!(" at line {line} column {column}"), ""),
    };
    TranscriptError::Invalid { line, column: column.max(1), message: None, cause }
}
