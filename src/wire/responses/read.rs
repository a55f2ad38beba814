//! Reads one Responses item, or a list of them.

use std::collections::HashSet;

use serde_json::{json, value::RawValue};

use super::output;
use crate::{
    model::{
        Api, MessageError, Role, ToolCall,
        json::{self, Object},
    },
    wire::{
        Block, Message, Part,
        part::{Parsed, required, shape},
    },
};

/// The blocks that show a message to be of this form.
const OWN_BLOCKS: [&str; 4] = ["input_text", "output_text", "input_image", "input_file"];
/// The blocks that show it to be Anthropic's, whatever else it has.
const ANTHROPIC_BLOCKS: [&str; 4] = ["tool_use", "tool_result", "thinking", "redacted_thinking"];
/// Items with no role that the client writes. An output is among them only if it names no call.
const CLIENT_ITEMS: [&str; 7] = [
    "additional_tools",
    "agent_message",
    "compaction_trigger",
    "configuration_update",
    "current_time_reminder",
    "function_call_output",
    "reasoning_deadline",
];
/// Where the kinds of call have their arguments.
pub(super) const ARGUMENT_FIELDS: [&str; 5] = ["arguments", "input", "action", "actions", "operation"];

/// What an item is to a session.
#[derive(Clone, PartialEq)]
pub(super) enum ItemKind {
    Message(Role),
    Reasoning,
    /// A call that the client must answer, with the id to answer it by.
    Call(String),
    Output(String),
    /// Any other item, such as a search that the server ran. It is sent back as it came.
    Opaque(Role),
}

pub(super) struct ResponsesItem<'a> {
    pub(super) json: &'a RawValue,
    pub(super) fields: Object<'a>,
    /// Its `type`.
    pub(super) name: String,
    pub(super) kind: ItemKind,
}

/// Whether an object is an item of this form, and not a message of the chat or Anthropic form.
pub(in crate::wire) fn is_item(object: &Object) -> bool {
    let kind = object.string("type");
    let Some(role) = object.string("role") else { return kind.is_some() && object.get("role").is_none() };
    if role == "tool" || object.get("tool_calls").is_some() {
        return false;
    }
    match object.get("content") {
        None => kind.is_some_and(|kind| kind != "message"),
        Some(content) if content.get().starts_with('"') => {
            kind.as_deref() == Some("message") || object.get("phase").is_some()
        }
        Some(_) => {
            let is_refusal = || kind.as_deref() == Some("message") && has_block(object, &["refusal"]);
            (has_block(object, &OWN_BLOCKS) || is_refusal()) && !has_block(object, &ANTHROPIC_BLOCKS)
        }
    }
}

/// Whether a message's content has a block of one of these types.
pub(super) fn has_block(message: &Object, types: &[&str]) -> bool {
    let mut blocks = message.list("content").into_iter().filter_map(Object::parse);
    blocks.any(|block| block.string("type").is_some_and(|kind| types.contains(&kind.as_str())))
}

pub(super) fn read(json: &RawValue) -> Result<Parsed, MessageError> {
    let items = classified(json)?;
    let mut parts = Vec::new();
    for item in &items {
        parts.extend(item.parts()?);
    }
    Ok(Parsed::new(role_of(&items)?, Api::Responses, parts))
}

/// The calls of a reply, in the order of its `call_ids`.
pub(super) fn calls(reply: &Message) -> Vec<ResponsesItem<'_>> {
    let items = classified(reply.raw()).unwrap_or_default();
    items.into_iter().filter(|item| matches!(item.kind, ItemKind::Call(_))).collect()
}

pub(super) fn classified(json: &RawValue) -> Result<Vec<ResponsesItem<'_>>, MessageError> {
    let mut items = json::one_or_many(json).into_iter().map(ResponsesItem::read).collect::<Result<Vec<_>, _>>()?;
    // An output inside a reply is of a tool that the server ran, so its call needs no answer.
    if items.iter().any(|item| item.role() == Role::Assistant) {
        let answered = items.iter().filter_map(|item| match &item.kind {
            ItemKind::Output(id) => Some(id.clone()),
            _ => None,
        });
        let answered: HashSet<String> = answered.collect();
        for item in &mut items {
            if matches!(&item.kind, ItemKind::Call(id) | ItemKind::Output(id) if answered.contains(id)) {
                item.kind = ItemKind::Opaque(Role::Assistant);
            }
        }
    }
    Ok(items)
}

fn role_of(items: &[ResponsesItem]) -> Result<Role, MessageError> {
    let has = |role| items.iter().any(|item| item.role() == role);
    if has(Role::Assistant) && has(Role::User) {
        return Err(shape("an array of items cannot hold both a reply and a user message"));
    }
    let first_present = [Role::Assistant, Role::Tool, Role::User].into_iter().find(|role| has(*role));
    Ok(first_present.unwrap_or(Role::System))
}

impl<'a> ResponsesItem<'a> {
    pub(super) fn read(json: &'a RawValue) -> Result<Self, MessageError> {
        let fields = Object::parse(json).ok_or_else(|| shape("an item must be a JSON object"))?;
        let name = fields.string("type").unwrap_or_else(|| "message".into());
        let id = match name.as_str() {
            _ if fields.string("execution").as_deref() == Some("server") => None,
            // The server runs a program itself, and its output comes in a later reply.
            "program" | "program_output" => None,
            "function_call" | "custom_tool_call" => Some(required(&fields, "call_id", &format!("a `{name}` item"))?),
            "mcp_approval_request" => fields.string("id"),
            "mcp_approval_response" => fields.string("approval_request_id"),
            "local_shell_call_output" => fields.string("call_id").or_else(|| fields.string("id")),
            _ => fields.string("call_id"),
        };
        let kind = match (name.as_str(), id) {
            ("message", _) => ItemKind::Message(message_role(&fields)?),
            ("reasoning", _) => ItemKind::Reasoning,
            (_, Some(id)) if name.ends_with("_output") || name == "mcp_approval_response" => ItemKind::Output(id),
            (_, Some(id)) => ItemKind::Call(id),
            _ if CLIENT_ITEMS.contains(&name.as_str()) => ItemKind::Opaque(Role::System),
            _ => ItemKind::Opaque(message_role(&fields).unwrap_or(Role::Assistant)),
        };
        Ok(Self { json, fields, name, kind })
    }

    pub(super) fn role(&self) -> Role {
        match self.kind {
            ItemKind::Message(role) | ItemKind::Opaque(role) => role,
            ItemKind::Reasoning | ItemKind::Call(_) => Role::Assistant,
            ItemKind::Output(_) => Role::Tool,
        }
    }

    pub(super) fn parts(&self) -> Result<Vec<Part>, MessageError> {
        let part = match &self.kind {
            ItemKind::Message(_) => {
                let content = self.fields.get("content").and_then(blocks);
                let content = content.ok_or_else(|| shape("`content` must be a string or an array of blocks"))?;
                return Ok(content.into_iter().map(Part::Block).collect());
            }
            ItemKind::Reasoning => {
                let entries = ["summary", "content"].into_iter().flat_map(|key| self.fields.list(key));
                let texts: Vec<_> = entries.filter_map(|entry| Object::parse(entry)?.string("text")).collect();
                Part::Reasoning { text: texts.join("\n"), signed: false }
            }
            ItemKind::Call(id) => Part::Call(self.call(id)),
            ItemKind::Output(id) => {
                Part::Result { id: id.clone(), blocks: output::blocks(self), failed: output::failed(self) }
            }
            ItemKind::Opaque(_) => {
                Part::Block(self.generated_image().unwrap_or_else(|| Block::Other(self.json.get().into())))
            }
        };
        Ok(vec![part])
    }

    /// A tool of the provider's own design has no name, and is named after its type.
    fn call(&self, id: &str) -> ToolCall {
        let name = self.fields.string("name").unwrap_or_else(|| self.name.trim_end_matches("_call").into());
        let arguments = ARGUMENT_FIELDS.iter().find_map(|key| self.fields.get(key));
        let arguments = arguments.map(json::string_or_json).unwrap_or_default();
        ToolCall { id: id.into(), name, arguments, free_text: self.name == "custom_tool_call" }
    }

    fn generated_image(&self) -> Option<Block> {
        let data = (self.name == "image_generation_call").then(|| self.fields.string("result"))??;
        let format = self.fields.string("output_format").unwrap_or_else(|| "png".into());
        let url = format!("data:image/{format};base64,{data}");
        Some(Block::Media(json::raw(&json!({ "type": "input_image", "image_url": url, "detail": "auto" }))))
    }
}

fn message_role(message: &Object) -> Result<Role, MessageError> {
    match required(message, "role", "a message")?.as_str() {
        "system" | "developer" => Ok(Role::System),
        "user" => Ok(Role::User),
        "assistant" => Ok(Role::Assistant),
        other => Err(shape(format!("unknown role `{other:.40}`; expected system, developer, user or assistant"))),
    }
}

/// The blocks of a `content` or an `output`, which is a string or a list.
pub(super) fn blocks(content: &RawValue) -> Option<Vec<Block>> {
    match json::string(content) {
        Some(text) => Some(vec![Block::Text(text)]),
        None => Some(json::array(content)?.into_iter().map(block).collect()),
    }
}

pub(super) fn block(json: &RawValue) -> Block {
    let fields = Object::parse(json).unwrap_or_default();
    match (fields.string("type").as_deref(), fields.string("text")) {
        (Some("input_text" | "output_text" | "text"), Some(text)) => Block::Text(text),
        (Some("input_image" | "input_file" | "input_audio" | "input_video"), _) => Block::Media(json.to_owned()),
        _ => Block::Other(json.get().into()),
    }
}
