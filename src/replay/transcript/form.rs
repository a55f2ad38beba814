//! Tells from a file's content which reader it is for.

use serde_json::value::RawValue;

use super::{
    Transcript, TranscriptError, body, claude_code, codex, fields, gemini_cli, harness, opencode, pi,
    source::{SourceText, counted},
};
use crate::{limits, model::json::Object};

pub(super) fn read(source: SourceText, parent_log: codex::ParentLog) -> Result<Transcript, TranscriptError> {
    let mut values = source.values();
    let first = counted(values.next().ok_or(TranscriptError::Empty)??)?;
    let object = Object::parse(first);
    match &object {
        Some(object) if gemini_cli::opens_session(object) => return gemini_cli::read(source),
        Some(object) if object.string("type").is_some() && object.get("messages").is_none() => {
            return read_log(source, first, parent_log);
        }
        _ => {}
    }
    if let Some(more) = values.next().transpose()? {
        return Err(source.unknown_form(more, "more JSON follows the first value, which does not open a log"));
    }
    match object {
        Some(object) if opencode::is_export(&object) => opencode::read(source, &object),
        Some(object) => body::read(source, first, object),
        None => body::read_array(source, first),
    }
}

/// Logs open with all sorts of bookkeeping, so the first record that only one agent writes decides.
fn read_log(source: SourceText, first: &RawValue, parent_log: codex::ParentLog) -> Result<Transcript, TranscriptError> {
    let opening = Object::parse(first).and_then(|record| record.string("type")).unwrap_or_default();
    for (value, count) in source.values().zip(1..) {
        limits::TRANSCRIPT_ENTRIES.check(count)?;
        let record = Object::parse(counted(value?)?).unwrap_or_default();
        match record.string("type").unwrap_or_default().as_str() {
            "session_meta" | "response_item" if record.get("payload").is_some() => {
                return codex::read(source, parent_log);
            }
            // Agents that copied Claude Code's records keep Gemini's parts in them.
            "user" | "assistant" if fields::at(&record, &["message", "parts"]).is_some() => break,
            "user" | "assistant" => return claude_code::read(source),
            "message" if opening == "session" && record.get("message").is_some() => return pi::read(source),
            kind if harness::is_own(kind) => return harness::read(source),
            _ => {}
        }
    }
    if opening == "session" && source.values().nth(1).is_none() {
        return Err(TranscriptError::Empty);
    }
    Err(source
        .unknown_form(first, &format!("a log that opens with `{opening:.40}`, and has no message of a known kind")))
}
