//! Lists that look like a provider's messages and are not. Read as if they were, they would lose their calls.

use serde_json::value::RawValue;

use super::{TranscriptError, fields, form, source::Source};
use crate::model::json::Object;

/// Fields in which frameworks keep a message's calls.
const CALL_FIELDS: [&str; 4] = ["toolInvocations", "toolCalls", "function_call", "tool_call_ids"];
/// Types of content block in which they do.
const CALL_BLOCKS: [&str; 4] = ["tool-call", "tool-result", "toolCall", "tool_call"];

pub(super) fn check(source: Source, messages: &[&RawValue]) -> Result<(), TranscriptError> {
    let mut has_speaker = false;
    for json in messages {
        let Some(message) = Object::parse(json) else { continue };
        if let Some(sign) = sign(&message) {
            return Err(form::unknown(source, json, &sign));
        }
        // Gemini's `role` may be left out.
        has_speaker |= message.get("role").is_some() || message.get("parts").is_some();
    }
    match messages.first() {
        Some(first) if !has_speaker => Err(form::unknown(source, first, "no message has a `role`")),
        _ => Ok(()),
    }
}

/// What shows that a message is in no provider's form.
fn sign(message: &Object) -> Option<String> {
    let is_used = |field: &&str| message.get(field).is_some_and(|value| value.get() != "[]");
    if let Some(field) = CALL_FIELDS.into_iter().find(is_used) {
        return Some(format!("a message has `{field}`"));
    }
    let kinds =
        |list| fields::objects(message, list).unwrap_or_default().into_iter().filter_map(|item| item.string("type"));
    if kinds("parts").next().is_some() {
        return Some("a message has `parts` with a `type`".into());
    }
    let kind = kinds("content").find(|kind| CALL_BLOCKS.contains(&kind.as_str()))?;
    Some(format!("a message has a block of the type `{kind}`"))
}
