//! The fields beside a chat reply's content in which servers and gateways return its thinking.

use crate::{
    model::json::{self, Object},
    wire::{Change, Part, gemini::STAND_IN_SIGNATURE},
};

/// The fields that hold it as text.
const TEXT_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// The fields that hold the upstream provider's own blocks: OpenRouter's and LiteLLM's.
const BLOCK_FIELDS: [&str; 2] = ["reasoning_details", "thinking_blocks"];

pub(super) fn read(message: &Object) -> Option<Part> {
    let blocks = BLOCK_FIELDS.iter().flat_map(|key| message.list(key));
    let blocks: Vec<_> = blocks.filter_map(Object::parse).collect();
    let text_in = |block: &Object| ["text", "thinking", "summary"].iter().find_map(|key| block.string(key));
    let text = match TEXT_FIELDS.iter().find_map(|key| message.string(key)) {
        Some(text) => text,
        None if blocks.is_empty() => return None,
        None => blocks.iter().filter_map(text_in).collect(),
    };
    (message.string("role")? == "assistant").then(|| Part::Reasoning { text, signed: blocks.iter().any(is_claudes) })
}

/// Only Claude binds its thinking to what precedes it.
fn is_claudes(block: &Object) -> bool {
    match block.string("format").filter(|format| format != "unknown") {
        Some(format) => format.starts_with("anthropic"),
        None => block.get("signature").is_some() || block.string("type").as_deref() == Some("redacted_thinking"),
    }
}

/// A text field stays even when it is emptied, because DeepSeek requires it. Blocks cannot be changed.
pub(super) fn edit(mut message: Object, change: Change) -> Object {
    let text = match change {
        Change::Text(text) => text,
        Change::Drop => String::new(),
        Change::Keep | Change::Blocks(_) => return message,
    };
    for key in TEXT_FIELDS {
        if message.string(key).is_some() {
            message = message.with(key, &text);
        }
    }
    BLOCK_FIELDS.into_iter().fold(message, Object::without)
}

/// A chat reply without those fields, and with a stand-in for each signature that Gemini put on a call.
pub(in crate::wire) fn without_fields(reply: Object) -> Object {
    let reply = TEXT_FIELDS.into_iter().chain(BLOCK_FIELDS).fold(reply, Object::without);
    let calls: Vec<_> = reply.list("tool_calls").into_iter().filter_map(Object::parse).collect();
    if !calls.iter().any(|call| call.has("extra_content")) {
        return reply;
    }
    let stand_in = serde_json::json!({ "google": { "thought_signature": STAND_IN_SIGNATURE } });
    let unsigned =
        |call: Object| json::raw(&if call.has("extra_content") { call.with("extra_content", &stand_in) } else { call });
    let calls: Vec<_> = calls.into_iter().map(unsigned).collect();
    reply.with("tool_calls", &calls)
}
