//! Mends a chat or Anthropic message, and renames its calls or results.

use serde_json::value::RawValue;

use crate::{
    model::json::{self, Object, Raw},
    wire::{Message, mend::mended_arguments},
};

/// Anthropic refuses an error that has no content.
const NO_OUTPUT: &str = "[No output.]";

pub(in crate::wire) fn mend(message: &Message) -> Raw {
    let mut object = mend_content(message.object());
    if object.string("role").as_deref() == Some("tool") && object.get("content").is_none() {
        object = object.with("content", "");
    }
    if object.get("tool_calls").is_some() {
        let calls: Vec<_> = object.list("tool_calls").into_iter().map(mend_chat_call).collect();
        object = if calls.is_empty() { object.without("tool_calls") } else { object.with("tool_calls", &calls) };
    }
    json::raw(&object)
}

/// Leaves out empty text. No form takes an empty list of blocks, so that becomes an empty string.
fn mend_content(owner: Object) -> Object {
    let Some(blocks) = owner.get("content").and_then(json::array) else { return owner };
    let blocks: Vec<_> = blocks.into_iter().filter_map(mend_block).collect();
    if blocks.is_empty() { owner.with("content", "") } else { owner.with("content", &blocks) }
}

fn mend_block(json: &RawValue) -> Option<Raw> {
    let block = Object::parse(json)?;
    let is_blank = |text: String| text.trim().is_empty();
    let mended = match block.string("type")?.as_str() {
        "text" if block.string("text").is_none_or(is_blank) => return None,
        "tool_use" => {
            let input = block.get("input").map(json::string_or_json).unwrap_or_default();
            let is_object = block.get("input").is_some_and(|input| input.get().starts_with('{'));
            let mended = if is_object { None } else { Some(crate::wire::part::arguments_object(&input)) };
            block.with_some("input", mended)
        }
        "tool_result" => {
            let result = mend_content(block);
            let is_empty = result.get("content").is_none() || result.string("content").is_some_and(is_blank);
            if is_empty && result.is_true("is_error") {
                result.with("content", NO_OUTPUT)
            } else if result.get("content").is_none() {
                result.without("content")
            } else {
                result
            }
        }
        _ => return Some(json.to_owned()),
    };
    Some(json::raw(&mended))
}

fn mend_chat_call(json: &RawValue) -> Raw {
    let mend = || {
        let call = Object::parse(json)?;
        let function = call.object("function")?;
        let arguments = mended_arguments(&function.get("arguments").map(json::string_or_json).unwrap_or_default())?;
        Some(json::raw(&call.clone().with("function", &function.with("arguments", arguments.get()))))
    };
    mend().unwrap_or_else(|| json.to_owned())
}

/// The message with these ids for its calls or its results, in order.
pub(in crate::wire) fn with_ids(message: &Message, ids: &[String]) -> Message {
    let mut ids = ids.iter();
    let mut object = message.object();
    if object.string("role").as_deref() == Some("tool") {
        return Message::built(&object.with_some("tool_call_id", ids.next()));
    }
    for list in ["content", "tool_calls"] {
        let rename = |json: &RawValue| {
            let entry = Object::parse(json).unwrap_or_default();
            let key = match (list, entry.string("type").as_deref()) {
                ("tool_calls", _) | (_, Some("tool_use")) => "id",
                (_, Some("tool_result")) => "tool_use_id",
                _ => return json.to_owned(),
            };
            json::raw(&entry.with_some(key, ids.next()))
        };
        let entries = object.get(list).and_then(json::array);
        let renamed = entries.map(|entries| entries.into_iter().map(rename).collect::<Vec<_>>());
        object = object.with_some(list, renamed);
    }
    Message::built(&object)
}
