//! Reads a chat or Anthropic message, and notes which of the two it is.

use serde_json::value::RawValue;

use super::{CALL_FIELDS, thinking};
use crate::{
    model::{
        Api, MessageError, Role, ToolCall,
        json::{self, Object},
    },
    wire::{
        Block, Part,
        anthropic::SYSTEM_FIELDS,
        part::{Parsed, required, role_with, shape},
    },
};

/// Fields of a message that chat has and Anthropic refuses.
const CHAT_FIELDS: [&str; 10] = [
    "annotations",
    "audio",
    "function_call",
    "name",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "refusal",
    "thinking_blocks",
    "tool_calls",
];
const CHAT_MEDIA: [&str; 5] = ["image_url", "input_audio", "audio_url", "video_url", "file"];

pub(in crate::wire) fn read(json: &RawValue) -> Result<Parsed, MessageError> {
    read_object(&Object::parse(json).ok_or_else(|| shape("a message must be a JSON object"))?)
}

pub(in crate::wire) fn read_object(message: &Object) -> Result<Parsed, MessageError> {
    let name = required(message, "role", "a message")?;
    let role = match name.as_str() {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => {
            let id = required(message, "tool_call_id", "a tool message")?;
            let result = Part::Result { id, blocks: result_blocks(message)?, failed: false };
            return Ok(Parsed::new(Role::Tool, Api::OpenAi, vec![result]));
        }
        _ => {
            let known = "system, developer, user, assistant or tool";
            return Err(shape(format!("unknown role `{name:.40}`; expected {known}")));
        }
    };
    let sets_options = role == Role::System && SYSTEM_FIELDS.iter().any(|field| message.get(field).is_some());
    if role != Role::Assistant && message.get("content").is_none() && !sets_options {
        return Err(shape(format!("a {name} message needs `content`")));
    }

    let mut parts = Vec::from_iter(thinking::read(message));
    let mut hint = message.keys().any(|key| CHAT_FIELDS.contains(&key)).then_some(Api::OpenAi);
    let text = message.string("content");
    let plain = text.is_some() && message.keys().count() == 2;
    match text {
        Some(text) => parts.push(Part::text(text)),
        None => {
            for json in list(message)? {
                let (block, kind) = typed(json)?;
                hint = hint.or_else(|| form_of(&block, &kind));
                parts.push(typed_part(json, &block, &kind)?);
            }
        }
    }

    let mut tool_form = parts.iter().any(Part::is_tool).then_some(Api::Anthropic);
    if let Some(calls) = message.get("tool_calls") {
        for call in json::array(calls).ok_or_else(|| shape("`tool_calls` must be an array"))? {
            if tool_form.replace(Api::OpenAi) == Some(Api::Anthropic) {
                return Err(shape("a message cannot have both `tool_calls` and Anthropic tool blocks"));
            }
            parts.push(Part::Call(chat_call(call)?));
        }
    }
    let role = role_with(role, &parts)?;
    Ok(Parsed { role, written_in: tool_form.or(hint), plain, parts, names: Vec::new() })
}

/// The form that alone has such a block.
fn form_of(block: &Object, kind: &str) -> Option<Api> {
    match kind {
        "text" => block.get("citations").map(|_| Api::Anthropic),
        "image" | "document" | "search_result" => block.get("source").map(|_| Api::Anthropic),
        // Mistral's thinking is a list of blocks.
        "thinking" if block.get("thinking").is_some_and(|thinking| thinking.get().starts_with('[')) => {
            Some(Api::OpenAi)
        }
        "thinking" | "redacted_thinking" | "compaction" | "container_upload" => Some(Api::Anthropic),
        _ if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") => Some(Api::Anthropic),
        _ if kind == "refusal" || CHAT_MEDIA.contains(&kind) => Some(Api::OpenAi),
        _ => None,
    }
}

/// The blocks of a `content` that is not a string.
fn list<'a>(owner: &'a Object) -> Result<Vec<&'a RawValue>, MessageError> {
    let Some(content) = owner.get("content") else { return Ok(Vec::new()) };
    json::array(content).ok_or_else(|| shape("`content` must be a string or an array of blocks"))
}

fn result_blocks(result: &Object) -> Result<Vec<Block>, MessageError> {
    match result.string("content") {
        Some(text) => Ok(vec![Block::Text(text)]),
        None => list(result)?.into_iter().map(block).collect(),
    }
}

fn typed(json: &RawValue) -> Result<(Object<'_>, String), MessageError> {
    let object = Object::parse(json).ok_or_else(|| shape("a content block must be an object"))?;
    let kind = required(&object, "type", "a content block")?;
    Ok((object, kind))
}

/// Reads one block of a message's `content`.
pub(super) fn part(json: &RawValue) -> Result<Part, MessageError> {
    let (object, kind) = typed(json)?;
    typed_part(json, &object, &kind)
}

fn typed_part(json: &RawValue, object: &Object, kind: &str) -> Result<Part, MessageError> {
    Ok(match (kind, object.string("thinking")) {
        ("thinking", Some(text)) => Part::Reasoning { text, signed: true },
        // Mistral's thinking is a list of text blocks.
        ("thinking", None) if !object.list("thinking").is_empty() => {
            let texts = object.list("thinking").into_iter().filter_map(|block| Object::parse(block)?.string("text"));
            Part::Reasoning { text: texts.collect(), signed: false }
        }
        ("redacted_thinking", _) => Part::Reasoning { text: String::new(), signed: true },
        ("tool_use", _) => Part::Call(ToolCall::new(
            required(object, "id", "a `tool_use` block")?,
            required(object, "name", "a `tool_use` block")?,
            object.get("input").map_or("{}", RawValue::get),
        )),
        ("tool_result", _) => Part::Result {
            id: required(object, "tool_use_id", "a `tool_result` block")?,
            blocks: result_blocks(object)?,
            failed: object.is_true("is_error"),
        },
        _ => Part::Block(typed_block(json, object, kind)?),
    })
}

/// Reads one block of a result's `content`.
pub(super) fn block(json: &RawValue) -> Result<Block, MessageError> {
    let (object, kind) = typed(json)?;
    typed_block(json, &object, &kind)
}

fn typed_block(json: &RawValue, object: &Object, kind: &str) -> Result<Block, MessageError> {
    let source = || object.object("source")?.string("type");
    Ok(match kind {
        "text" => Block::Text(required(object, "text", "a text block")?),
        "document" if matches!(source().as_deref(), Some("text" | "content")) => Block::Other(json.get().into()),
        _ if matches!(kind, "image" | "document") || CHAT_MEDIA.contains(&kind) => Block::Media(json.to_owned()),
        _ => Block::Other(json.get().into()),
    })
}

fn chat_call(json: &RawValue) -> Result<ToolCall, MessageError> {
    let call = Object::parse(json).ok_or_else(|| shape("a tool call must be an object"))?;
    let (tool, key) = CALL_FIELDS
        .iter()
        .find_map(|(field, key)| Some((call.object(field)?, *key)))
        .ok_or_else(|| shape("a tool call needs a `function` object"))?;
    Ok(ToolCall {
        id: required(&call, "id", "a tool call")?,
        name: required(&tool, "name", "a tool call's function")?,
        arguments: tool.get(key).map(json::string_or_json).unwrap_or_default(),
        free_text: key == "input",
    })
}
