//! Reads a message of either form into one list of parts.

use serde_json::value::RawValue;

use super::{Api, MessageError, Role, ToolCall, View};
use crate::model::json::{self, Object};

/// The fields in which OpenAI-compatible servers return reasoning.
pub(super) const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// Where an OpenAI tool call has its name and arguments, for functions and for custom tools.
pub(super) const CALL_FIELDS: [(&str, &str); 2] = [("function", "arguments"), ("custom", "input")];

pub(crate) enum Part {
    Block(Block),
    Reasoning { text: String, signed: bool },
    Call(ToolCall),
    Result { id: String, blocks: Vec<Block>, failed: bool },
}

/// Content that a message or a result can hold.
pub(crate) enum Block {
    Text(String),
    /// An image, a recording or a file, with the length of its JSON.
    Media(usize),
    /// The JSON of a block of an unknown type.
    Other(String),
}

impl Part {
    /// Whether it is a call or a result.
    pub(crate) fn is_tool(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Result { .. })
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        match self {
            Self::Block(block) => std::slice::from_ref(block),
            Self::Result { blocks, .. } => blocks,
            Self::Reasoning { .. } | Self::Call(_) => &[],
        }
    }

    pub(crate) fn to_plain_text(&self) -> String {
        match self {
            Self::Reasoning { text, .. } if text.is_empty() => String::new(),
            Self::Reasoning { text, .. } => format!("[reasoning] {text}"),
            Self::Call(call) => format!("[call of {}] {}", call.name, call.readable_arguments()),
            _ => self.blocks().iter().map(Block::to_plain_text).collect::<Vec<_>>().join("\n"),
        }
    }
}

impl Block {
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn to_plain_text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Other(text) => text,
            Self::Media(_) => "[image or file]",
        }
    }
}

impl ToolCall {
    /// The arguments a field to a line, with strings unescaped so that they read and match as text.
    pub(crate) fn readable_arguments(&self) -> String {
        let Ok(serde_json::Value::Object(fields)) = serde_json::from_str(&self.arguments) else {
            return self.arguments.clone();
        };
        let lines = fields.iter().map(|(key, value)| match value.as_str() {
            Some(text) => format!("{key}: {text}"),
            None => format!("{key}: {value}"),
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

pub(super) struct Parsed {
    role: Role,
    api: Option<Api>,
    reasons: bool,
    pub(super) parts: Vec<Part>,
}

impl Parsed {
    pub(super) fn view(self) -> View {
        let (mut ids, mut has_text, mut bound) = (Vec::new(), false, false);
        for part in self.parts {
            match part {
                Part::Call(ToolCall { id, .. }) | Part::Result { id, .. } => ids.push(id.into()),
                Part::Block(block) => has_text |= !block.to_plain_text().trim().is_empty(),
                Part::Reasoning { signed, .. } => bound |= signed,
            }
        }
        View { role: self.role, api: self.api, ids: ids.into(), has_text, signed: bound, reasons: self.reasons }
    }
}

fn shape(problem: impl Into<String>) -> MessageError {
    MessageError::Shape(problem.into())
}

fn required(object: &Object, key: &str, owner: &str) -> Result<String, MessageError> {
    object.string(key).ok_or_else(|| shape(format!("{owner} needs a string `{key}`")))
}

pub(super) fn read(json: &RawValue) -> Result<Parsed, MessageError> {
    let message = Object::parse(json).ok_or_else(|| shape("a message must be a JSON object"))?;
    let name = required(&message, "role", "a message")?;
    let role = match name.as_str() {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => Role::Tool,
        _ => {
            let known = "system, developer, user, assistant or tool";
            return Err(shape(format!("unknown role `{name:.40}`; expected {known}")));
        }
    };
    if role == Role::Tool {
        let id = required(&message, "tool_call_id", "a tool message")?;
        let parts = vec![Part::Result { id, blocks: result_blocks(&message)?, failed: false }];
        return Ok(Parsed { role, api: Some(Api::OpenAi), reasons: false, parts });
    }
    if role != Role::Assistant && message.get("content").is_none() {
        return Err(shape(format!("a {name} message needs `content`")));
    }

    let reasoning = REASONING_FIELDS.iter().find_map(|key| message.string(key)).filter(|_| role == Role::Assistant);
    let mut parts = Vec::from_iter(reasoning.map(|text| Part::Reasoning { text, signed: false }));
    parts.extend(content(&message, part)?);
    let mut api = parts.iter().any(Part::is_tool).then_some(Api::Anthropic);
    if let Some(calls) = message.get("tool_calls") {
        for call in json::array(calls).ok_or_else(|| shape("`tool_calls` must be an array"))? {
            if api.replace(Api::OpenAi) == Some(Api::Anthropic) {
                return Err(shape("a message cannot have both `tool_calls` and Anthropic tool blocks"));
            }
            parts.push(Part::Call(openai_call(call)?));
        }
    }

    let answers = parts.iter().any(|part| matches!(part, Part::Result { .. }));
    if answers && role != Role::User {
        return Err(shape("only a user message can hold a `tool_result` block"));
    }
    if role != Role::Assistant && parts.iter().any(|part| matches!(part, Part::Call(_) | Part::Reasoning { .. })) {
        return Err(shape("only an assistant message can call a tool or hold thinking"));
    }
    let reasons = message.get("reasoning_content").is_some();
    Ok(Parsed { role: if answers { Role::Tool } else { role }, api, reasons, parts })
}

fn content(owner: &Object, read: fn(&RawValue) -> Result<Part, MessageError>) -> Result<Vec<Part>, MessageError> {
    let Some(content) = owner.get("content") else { return Ok(Vec::new()) };
    if let Some(text) = json::string(content) {
        return Ok(vec![Part::Block(Block::Text(text))]);
    }
    let blocks = json::array(content).ok_or_else(|| shape("`content` must be a string or an array of blocks"))?;
    blocks.into_iter().map(read).collect()
}

fn result_blocks(result: &Object) -> Result<Vec<Block>, MessageError> {
    let blocks = content(result, |json| block(json).map(Part::Block))?.into_iter().filter_map(|part| match part {
        Part::Block(block) => Some(block),
        _ => None,
    });
    Ok(blocks.collect())
}

fn typed(json: &RawValue) -> Result<(Object<'_>, String), MessageError> {
    let object = Object::parse(json).ok_or_else(|| shape("a content block must be an object"))?;
    let kind = required(&object, "type", "a content block")?;
    Ok((object, kind))
}

/// Reads one block of a message's `content`.
pub(super) fn part(json: &RawValue) -> Result<Part, MessageError> {
    let (object, kind) = typed(json)?;
    Ok(match (kind.as_str(), object.string("thinking")) {
        ("thinking", Some(text)) => Part::Reasoning { text, signed: true },
        ("redacted_thinking", _) => Part::Reasoning { text: String::new(), signed: true },
        ("tool_use", _) => Part::Call(ToolCall {
            id: required(&object, "id", "a `tool_use` block")?,
            name: required(&object, "name", "a `tool_use` block")?,
            arguments: object.get("input").map_or("{}", RawValue::get).into(),
        }),
        ("tool_result", _) => Part::Result {
            id: required(&object, "tool_use_id", "a `tool_result` block")?,
            blocks: result_blocks(&object)?,
            failed: object.get("is_error").is_some_and(|flag| flag.get() == "true"),
        },
        _ => Part::Block(plain_block(json, &object, &kind)?),
    })
}

/// Reads one block of a result's `content`.
pub(super) fn block(json: &RawValue) -> Result<Block, MessageError> {
    let (object, kind) = typed(json)?;
    plain_block(json, &object, &kind)
}

fn plain_block(json: &RawValue, object: &Object, kind: &str) -> Result<Block, MessageError> {
    let source = || Object::parse(object.get("source")?)?.string("type");
    Ok(match kind {
        "text" => Block::Text(required(object, "text", "a text block")?),
        "document" if matches!(source().as_deref(), Some("text" | "content")) => Block::Other(json.get().into()),
        "image" | "image_url" | "input_audio" | "audio_url" | "video_url" | "file" | "document" => {
            Block::Media(json.get().len())
        }
        _ => Block::Other(json.get().into()),
    })
}

fn openai_call(json: &RawValue) -> Result<ToolCall, MessageError> {
    let call = Object::parse(json).ok_or_else(|| shape("a tool call must be an object"))?;
    let (tool, key) = CALL_FIELDS
        .iter()
        .find_map(|(field, key)| Some((Object::parse(call.get(field)?)?, key)))
        .ok_or_else(|| shape("a tool call needs a `function` object"))?;
    let arguments = tool.get(key).map(|value| json::string(value).unwrap_or_else(|| value.get().into()));
    Ok(ToolCall {
        id: required(&call, "id", "a tool call")?,
        name: required(&tool, "name", "a tool call's function")?,
        arguments: arguments.unwrap_or_default(),
    })
}
