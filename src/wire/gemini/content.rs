//! Reads and edits one of Gemini's contents.

use serde_json::{json, value::RawValue};

use crate::{
    model::{
        Api, MessageError, Role, ToolCall,
        json::{self, Object, Raw},
    },
    wire::{
        Block, Change, Message, Part,
        edit::Changes,
        part::{Parsed, arguments_object, required, role_with, shape},
    },
};

pub(super) const CALL: &str = "functionCall";
pub(super) const RESPONSE: &str = "functionResponse";
pub(super) const SIGNATURE: &str = "thoughtSignature";

/// Whether an object is a content of this form.
pub(in crate::wire) fn is_content(object: &Object) -> bool {
    // A chat reply needs no `content`, so `parts` would be just an unknown field of it.
    let is_chat = || matches!(object.string("role").as_deref(), Some("assistant" | "tool"));
    object.get("parts").is_some() && object.get("content").is_none() && !is_chat()
}

/// The spelling that `owner` has for a key. Gemini takes each in camel case and in snake case.
pub(super) fn key_in(owner: &Object, camel: &str) -> String {
    let words = camel.chars().flat_map(|letter| letter.is_uppercase().then_some('_').into_iter().chain([letter]));
    let snake = words.collect::<String>().to_ascii_lowercase();
    if owner.keys().any(|key| key == snake) { snake } else { camel.into() }
}

/// A field's value, in either spelling of its key.
pub(super) fn field<'a>(owner: &'a Object, camel: &str) -> Option<&'a RawValue> {
    owner.get(camel).or_else(|| owner.get(&key_in(owner, camel)))
}

pub(super) fn content(role: &str, parts: &(impl serde::Serialize + ?Sized)) -> Object<'static> {
    Object::default().with("role", role).with("parts", parts)
}

pub(super) fn parts_of<'a>(content: &'a Object) -> Vec<Object<'a>> {
    content.list("parts").into_iter().filter_map(Object::parse).collect()
}

pub(super) fn text_part(text: &str) -> Raw {
    json::raw(&json!({ "text": text }))
}

/// A function's `response`, under the keys that Gemini's guide gives.
pub(super) fn response(text: &str, failed: bool) -> Object<'static> {
    Object::default().with(if failed { "error" } else { "output" }, text)
}

pub(super) fn read(json: &RawValue) -> Result<Parsed, MessageError> {
    let content = Object::parse(json).unwrap_or_default();
    let role = match content.string("role").map(|role| role.to_ascii_lowercase()).as_deref() {
        None | Some("" | "user" | "function") => Role::User,
        Some("model") => Role::Assistant,
        Some("system") => Role::System,
        Some(other) => return Err(shape(format!("unknown role `{other:.40}` with `parts`; expected user or model"))),
    };
    let mut parts = Vec::new();
    let mut names = Vec::new();
    for json in content.get("parts").and_then(json::array).ok_or_else(|| shape("`parts` must be an array"))? {
        let (part, name) = read_part(json)?;
        parts.push(part);
        names.extend(name.map(Box::from));
    }
    Ok(Parsed { names, ..Parsed::new(role_with(role, &parts)?, Api::Gemini, parts) })
}

/// A part, and for a call or a response the function's name.
fn read_part(json: &RawValue) -> Result<(Part, Option<String>), MessageError> {
    let part = Object::parse(json).ok_or_else(|| shape("a part must be an object"))?;
    let id_or =
        |function: &Object, name: &str| function.string("id").filter(|id| !id.is_empty()).unwrap_or(name.into());
    if let Some(call) = field(&part, CALL) {
        let call = Object::parse(call).unwrap_or_default();
        let name = required(&call, "name", "a `functionCall`")?;
        let arguments = call.get("args").map_or("{}", RawValue::get);
        return Ok((Part::Call(ToolCall::new(id_or(&call, &name), &name, arguments)), Some(name)));
    }
    if let Some(response) = field(&part, RESPONSE) {
        let response = Object::parse(response).unwrap_or_default();
        let name = required(&response, "name", "a `functionResponse`")?;
        let media = response.list("parts").into_iter().map(read_block);
        let blocks = [Block::Text(response_text(&response))].into_iter().chain(media).collect();
        return Ok((Part::Result { id: id_or(&response, &name), blocks, failed: has_failed(&response) }, Some(name)));
    }
    if part.is_true("thought") {
        return Ok((Part::Reasoning { text: part.string("text").unwrap_or_default(), signed: false }, None));
    }
    Ok((Part::Block(block_of(json, &part)), None))
}

fn read_block(json: &RawValue) -> Block {
    block_of(json, &Object::parse(json).unwrap_or_default())
}

fn block_of(json: &RawValue, part: &Object) -> Block {
    match part.string("text") {
        Some(text) => Block::Text(text),
        None if field(part, "inlineData").or_else(|| field(part, "fileData")).is_some() => {
            Block::Media(json.to_owned())
        }
        // A signature can come on a part that has nothing else.
        None if field(part, SIGNATURE).is_some() && part.keys().count() == 1 => Block::Text(String::new()),
        None => Block::Other(json.get().into()),
    }
}

/// The one string that a `response` wraps, or else its JSON.
fn response_text(function: &Object) -> String {
    let Some(response) = function.get("response") else { return String::new() };
    let fields = json::fields(response.get()).unwrap_or_default();
    let wraps = |key: &str| fields.len() == 1 && ["output", "error", "result", "content", "text"].contains(&key);
    let wrapped = fields.first().filter(|(key, _)| wraps(key)).and_then(|(_, value)| json::string(value));
    wrapped.unwrap_or_else(|| json::string_or_json(response))
}

fn has_failed(function: &Object) -> bool {
    function.object("response").is_some_and(|response| response.get("error").is_some())
}

/// Leaves out empty text that carries no signature, and makes objects of arguments and responses.
pub(super) fn mend(message: &Message) -> Raw {
    let content = message.object();
    let mut parts = parts_of(&content);
    parts.retain(|part| part.string("text").is_none_or(|text| !text.is_empty()) || field(part, SIGNATURE).is_some());
    let parts: Vec<_> = parts.iter().map(|part| mend_function(part).unwrap_or_else(|| json::raw(part))).collect();
    json::raw(&content.clone().with("parts", &parts))
}

fn mend_function(part: &Object) -> Option<Raw> {
    let is_object = |value: &RawValue| value.get().starts_with('{');
    if let Some(call) = field(part, CALL).and_then(Object::parse) {
        let arguments = arguments_object(&json::string_or_json(call.get("args").filter(|args| !is_object(args))?));
        return Some(json::raw(&part.clone().with(&key_in(part, CALL), &call.with("args", &arguments))));
    }
    let function = Object::parse(field(part, RESPONSE)?)?;
    if function.get("response").is_some_and(is_object) {
        return None;
    }
    let wrapped = response(&response_text(&function), false);
    Some(json::raw(&part.clone().with(&key_in(part, RESPONSE), &function.with("response", &wrapped))))
}

pub(super) fn edit(message: &Message, mut changes: Changes) -> Raw {
    let content = message.object();
    let edit = |json: &RawValue| match changes.next() {
        Change::Keep => Some(json.to_owned()),
        change => edit_part(json, change),
    };
    let parts: Vec<_> = content.list("parts").into_iter().filter_map(edit).collect();
    json::raw(&content.clone().with("parts", &parts))
}

/// A signature stays on the part that brought it.
fn edit_part(json: &RawValue, change: Change) -> Option<Raw> {
    let part = Object::parse(json)?;
    let with_inner = |key, inner: Object| Some(json::raw(&part.clone().with(&key_in(&part, key), &inner)));
    if let Some(call) = field(&part, CALL).and_then(Object::parse) {
        let Change::Text(arguments) = change else { return Some(json.to_owned()) };
        return with_inner(CALL, call.with("args", &arguments_object(&arguments)));
    }
    if let Some(response) = field(&part, RESPONSE).and_then(Object::parse) {
        let Some(changes) = change.into_blocks() else { return Some(json.to_owned()) };
        return with_inner(RESPONSE, edit_response(&response, changes));
    }
    match change {
        Change::Keep | Change::Blocks(_) => Some(json.to_owned()),
        Change::Drop => None,
        Change::Text(text) if part.get("text").is_some() => Some(json::raw(&part.with("text", &text))),
        Change::Text(_) if part.is_true("thought") => None,
        Change::Text(text) => Some(text_part(&text)),
    }
}

/// A response's own `parts` can hold only media, so a text in place of one joins its output.
fn edit_response<'a>(function: &Object<'a>, mut changes: Changes) -> Object<'a> {
    let old_text = response_text(function);
    let mut texts = match changes.next() {
        Change::Keep | Change::Blocks(_) => vec![old_text.clone()],
        Change::Drop => Vec::new(),
        Change::Text(text) => vec![text],
    };
    let mut media = Vec::new();
    for part in function.list("parts") {
        match changes.next() {
            Change::Keep | Change::Blocks(_) => media.push(part),
            Change::Drop => {}
            Change::Text(text) => texts.push(text),
        }
    }
    let mut edited = function.clone();
    let text = texts.join("\n");
    if text != old_text {
        edited = edited.with("response", &response(&text, has_failed(function)));
    }
    if media.is_empty() { edited.without("parts") } else { edited.with("parts", &media) }
}
