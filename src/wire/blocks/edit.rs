//! Edits a chat or Anthropic message, in the order in which it is read.

use serde_json::value::RawValue;

use super::{CALL_FIELDS, read, text_block, thinking};
use crate::{
    model::json::{self, Object, Raw},
    wire::{Block, Change, Message, Part, edit::Changes, part::arguments_object},
};

pub(in crate::wire) fn edit(message: &Message, mut changes: Changes) -> Raw {
    let mut object = message.object();
    if object.string("role").as_deref() == Some("tool") {
        return json::raw(&edit_result(object, changes.next()));
    }
    if thinking::read(&object).is_some() {
        object = thinking::edit(object, changes.next());
    }
    object = edit_content(object, &mut changes, edit_part);
    if let Some(calls) = object.get("tool_calls").and_then(json::array) {
        let calls: Vec<_> = calls.into_iter().map(|call| edit_chat_call(call, changes.next())).collect();
        object = object.with("tool_calls", &calls);
    }
    json::raw(&object)
}

fn edit_content<'a>(
    owner: Object<'a>,
    changes: &mut Changes,
    edit_entry: fn(&RawValue, Change) -> Option<Raw>,
) -> Object<'a> {
    let Some(content) = owner.get("content") else { return owner };
    let Some(entries) = json::array(content) else {
        return match changes.next() {
            Change::Keep | Change::Blocks(_) => owner,
            Change::Drop => owner.with("content", ""),
            Change::Text(text) => owner.with("content", &text),
        };
    };
    let edit = |json: &RawValue| match changes.next() {
        Change::Keep => Some(json.to_owned()),
        change => edit_entry(json, change),
    };
    let edited: Vec<_> = entries.into_iter().filter_map(edit).collect();
    owner.with("content", &edited)
}

fn edit_result(result: Object, change: Change) -> Object {
    match change.into_blocks() {
        Some(mut changes) => edit_content(result, &mut changes, edit_block),
        None => result,
    }
}

fn edit_part(json: &RawValue, change: Change) -> Option<Raw> {
    let object = Object::parse(json)?;
    // Reading a result would copy all the text that is about to be replaced.
    if object.string("type").as_deref() == Some("tool_result") {
        return Some(json::raw(&edit_result(object, change)));
    }
    match (read::part(json).ok()?, change) {
        (Part::Block(_), change) => edit_block(json, change),
        (Part::Reasoning { .. }, _) => None,
        (Part::Call(_), Change::Text(arguments)) => {
            Some(json::raw(&object.with("input", &arguments_object(&arguments))))
        }
        (Part::Call(_) | Part::Result { .. }, _) => Some(json.to_owned()),
    }
}

fn edit_block(json: &RawValue, change: Change) -> Option<Raw> {
    match change {
        Change::Keep | Change::Blocks(_) => Some(json.to_owned()),
        Change::Drop => None,
        // Citations point into the text that was there.
        Change::Text(text) if matches!(read::block(json), Ok(Block::Text(_))) => {
            Some(json::raw(&Object::parse(json)?.without("citations").with("text", &text)))
        }
        Change::Text(text) => Some(text_block(&text)),
    }
}

fn edit_chat_call(json: &RawValue, change: Change) -> Raw {
    let (Change::Text(arguments), Some(call)) = (change, Object::parse(json)) else { return json.to_owned() };
    let edit = |(field, key): &(&str, &str)| {
        let tool = call.object(field)?.with(key, &arguments);
        Some(json::raw(&call.clone().with(field, &tool)))
    };
    CALL_FIELDS.iter().find_map(edit).unwrap_or_else(|| json.to_owned())
}
