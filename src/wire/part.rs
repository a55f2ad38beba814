//! The parts that a message of any form is read into.

use serde_json::value::RawValue;

use crate::model::{
    Api, MessageError, Role, ToolCall,
    json::{self, Object},
};

pub(crate) enum Part {
    Block(Block),
    /// `signed` reasoning is bound to all that precedes it, and cannot be sent after an edit there.
    Reasoning {
        text: String,
        signed: bool,
    },
    Call(ToolCall),
    Result {
        id: String,
        blocks: Vec<Block>,
        failed: bool,
    },
}

/// Content that a message or a result can hold.
pub(crate) enum Block {
    Text(String),
    /// The JSON of an image, a recording or a file.
    Media(Box<RawValue>),
    /// The JSON of a block of an unknown type.
    Other(String),
}

impl Part {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self::Block(Block::Text(text.into()))
    }

    /// Whether it is a call or a result.
    pub(crate) fn is_tool(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Result { .. })
    }

    pub(crate) fn is_result(&self) -> bool {
        matches!(self, Self::Result { .. })
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        match self {
            Self::Block(block) => std::slice::from_ref(block),
            Self::Result { blocks, .. } => blocks,
            Self::Reasoning { .. } | Self::Call(_) => &[],
        }
    }

    /// As [`to_plain_text`](Self::to_plain_text), with no copy of a text that is all of the part.
    pub(crate) fn into_plain_text(mut self) -> String {
        let blocks = match &mut self {
            Self::Block(block) => std::slice::from_mut(block),
            Self::Result { blocks, .. } => blocks,
            Self::Reasoning { .. } | Self::Call(_) => &mut [],
        };
        if let [Block::Text(text)] = blocks { std::mem::take(text) } else { self.to_plain_text() }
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

    pub(crate) fn is_media(&self) -> bool {
        matches!(self, Self::Media(_))
    }

    pub(crate) fn to_plain_text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Other(text) => text,
            Self::Media(_) => "[image or file]",
        }
    }

    /// Its JSON, with `write_text` for a text.
    pub(super) fn to_json(&self, write_text: impl Fn(&str) -> json::Raw) -> json::Raw {
        match self {
            Self::Text(text) => write_text(text),
            Self::Media(json) => json.clone(),
            Self::Other(json) => RawValue::from_string(json.clone()).unwrap_or_else(|_| write_text(json)),
        }
    }
}

/// The blocks as one string, if they are one text or nothing.
pub(super) fn lone_text<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Option<&'a str> {
    let mut blocks = blocks.into_iter();
    match (blocks.next(), blocks.next()) {
        (None, _) => Some(""),
        (Some(only), None) => only.text(),
        _ => None,
    }
}

impl ToolCall {
    /// Whether its arguments are JSON that ends too soon.
    pub(crate) fn is_cut_off(&self) -> bool {
        let ends_early = || serde_json::from_str::<&RawValue>(&self.arguments).is_err_and(|error| error.is_eof());
        !self.free_text && !self.arguments.trim().is_empty() && ends_early()
    }

    /// The arguments a field to a line, with strings unescaped so that they read and match as text.
    pub(crate) fn readable_arguments(&self) -> String {
        let Some(fields) = json::fields(&self.arguments) else { return self.arguments.clone() };
        let lines = fields.iter().map(|(key, value)| match json::string(value) {
            Some(text) => format!("{key}: {text}"),
            None => format!("{key}: {}", json::without_spaces(value.get())),
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

/// Arguments as a JSON object, for the forms that take nothing else.
pub(super) fn arguments_object(arguments: &str) -> json::Raw {
    if arguments.trim().is_empty() {
        return json::raw(&Object::default());
    }
    let object = json::compact_to_embed(arguments).ok().filter(|json| json.get().starts_with('{'));
    object.unwrap_or_else(|| json::raw(&Object::default().with("arguments", arguments)))
}

/// A message as its form has read it.
pub(crate) struct Parsed {
    pub(super) role: Role,
    /// The form that it is written in. It is `None` if chat and Anthropic write it alike.
    pub(super) written_in: Option<Api>,
    /// Whether it is only a role and a string, which all forms but Gemini's write alike.
    pub(super) plain: bool,
    pub(super) parts: Vec<Part>,
    /// The function's name for each call or result, in a form that may pair them by name.
    pub(super) names: Vec<Box<str>>,
}

impl Parsed {
    pub(super) fn new(role: Role, api: Api, parts: Vec<Part>) -> Self {
        Self { role, written_in: Some(api), plain: false, parts, names: Vec::new() }
    }
}

pub(super) fn shape(problem: impl Into<String>) -> MessageError {
    MessageError::Shape(problem.into())
}

pub(super) fn required(object: &Object, key: &str, owner: &str) -> Result<String, MessageError> {
    object.string(key).ok_or_else(|| shape(format!("{owner} needs a string `{key}`")))
}

/// The role of a message that holds these parts, or why it cannot hold them.
pub(super) fn role_with(role: Role, parts: &[Part]) -> Result<Role, MessageError> {
    let answers = parts.iter().any(Part::is_result);
    if answers && role != Role::User {
        return Err(shape("only a user message can hold a tool's result"));
    }
    if role != Role::Assistant && parts.iter().any(|part| matches!(part, Part::Call(_) | Part::Reasoning { .. })) {
        return Err(shape("only an assistant message can call a tool or hold thinking"));
    }
    Ok(if answers { Role::Tool } else { role })
}
