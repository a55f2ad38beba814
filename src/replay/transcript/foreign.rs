//! Lists that look like a provider's messages and are not. Read as if they were, they would lose their calls.

use serde_json::value::RawValue;

use super::{TranscriptError, fields, source::SourceText};
use crate::model::{json::Object, text::pattern};

/// Fields in which frameworks keep a message's calls.
const CALL_FIELDS: [&str; 4] = ["toolInvocations", "toolCalls", "function_call", "tool_call_ids"];
/// Types of content block in which they do.
const CALL_BLOCKS: [&str; 4] = ["tool-call", "tool-result", "toolCall", "tool_call"];

pub(super) fn check(source: SourceText, messages: &[&RawValue]) -> Result<(), TranscriptError> {
    let mut has_speaker = false;
    for json in messages {
        let Some(message) = Object::parse(json) else { continue };
        if let Some(sign) = sign(&message) {
            return Err(source.unknown_form(json, &sign));
        }
        // Gemini's `role` may be left out.
        has_speaker |= message.get("role").is_some() || message.get("parts").is_some();
    }
    match messages.first() {
        Some(first) if !has_speaker => Err(source.unknown_form(first, "no message has a `role`")),
        _ => Ok(()),
    }
}

/// What shows that a message is in no provider's form.
fn sign(message: &Object) -> Option<String> {
    let is_used = |field: &&str| message.get(field).is_some_and(|value| value.get() != "[]");
    if let Some(field) = CALL_FIELDS.into_iter().find(is_used) {
        return Some(format!("a message has `{field}`"));
    }
    if has_cline_result(message) {
        return Some("it is a history of Cline's or Roo Code's, which write tools' results as the user's words".into());
    }
    let kinds =
        |list| fields::objects(message, list).unwrap_or_default().into_iter().filter_map(|item| item.string("type"));
    if kinds("parts").next().is_some() {
        return Some("a message has `parts` with a `type`".into());
    }
    let kind = kinds("content").find(|kind| CALL_BLOCKS.contains(&kind.as_str()))?;
    Some(format!("a message has a block of the type `{kind}`"))
}

/// Cline opens each result with the tool's name in brackets, and ends the message with its own notes.
fn has_cline_result(message: &Object) -> bool {
    if !message.get("content").is_some_and(|content| content.get().contains("<environment_details>")) {
        return false;
    }
    let blocks = fields::objects(message, "content").unwrap_or_default();
    let mut texts = blocks.iter().filter_map(|block| block.string("text")).chain(message.string("content"));
    message.string("role").as_deref() == Some("user")
        && texts.any(|text| pattern!(r"(?s)\A\[\w+(?: .*?)?\] Result:").is_match(&text))
}
