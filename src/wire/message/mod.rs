//! Messages in a provider's own JSON.

mod edit;
mod parts;

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

pub(crate) use self::{
    edit::{Change, Piece, text_block},
    parts::{Block, Part},
};
use crate::model::{
    Api, MessageError, Role, ToolCall,
    json::{self, Raw, Text},
};

/// One message, in OpenAI chat or Anthropic form.
///
/// It keeps the provider's JSON text, less the white space between tokens, so unknown fields,
/// signatures and key order survive. Clones share that text, and `Debug` does not show it.
#[derive(Clone)]
pub struct Message(Arc<Inner>);

struct Inner {
    json: Text,
    view: View,
}

/// The little that pairing and repair need to know, so that they never parse.
struct View {
    role: Role,
    api: Option<Api>,
    /// The ids of an assistant message's calls, or of the calls that a tool message answers.
    ids: Box<[Box<str>]>,
    /// Whether it has content other than reasoning, calls and results.
    has_text: bool,
    /// Whether it has Anthropic thinking blocks, which are bound to all that precedes them.
    signed: bool,
    /// Whether it has `reasoning_content`.
    reasons: bool,
}

impl Message {
    /// Reads a message in either form.
    pub fn parse(json: &str) -> Result<Self, MessageError> {
        Self::from_raw(json::compact(json)?)
    }

    /// Reads a message in either form from a JSON value.
    pub fn from_value(value: &serde_json::Value) -> Result<Self, MessageError> {
        Self::parse(&value.to_string())
    }

    /// A user message, the same in both forms.
    pub fn user(text: impl AsRef<str>) -> Self {
        Self::plain("user", text.as_ref())
    }

    /// An assistant message with only text, the same in both forms.
    pub fn assistant(text: impl AsRef<str>) -> Self {
        Self::plain("assistant", text.as_ref())
    }

    /// A system message.
    pub fn system(text: impl AsRef<str>) -> Self {
        Self::plain("system", text.as_ref())
    }

    /// The result of a tool call.
    pub fn tool_result(api: Api, call_id: &str, text: impl AsRef<str>) -> Self {
        Self::result(api, call_id, text.as_ref(), false)
    }

    /// The result of a tool call that failed. Only the Anthropic form has a mark for that.
    pub fn tool_error(api: Api, call_id: &str, text: impl AsRef<str>) -> Self {
        Self::result(api, call_id, text.as_ref(), true)
    }

    /// The JSON text.
    pub fn json(&self) -> &str {
        self.raw().get()
    }

    /// What it is on the surface.
    pub fn role(&self) -> Role {
        self.0.view.role
    }

    /// The form that its calls or results are in. A message with neither suits both forms.
    pub fn api(&self) -> Option<Api> {
        self.0.view.api
    }

    /// Its text and that of its tool results, a block to a line. Reasoning and calls are left out.
    pub fn text(&self) -> String {
        let parts = self.parts();
        parts.iter().flat_map(Part::blocks).filter_map(Block::text).collect::<Vec<_>>().join("\n")
    }

    /// The tools that it calls.
    pub fn calls(&self) -> Vec<ToolCall> {
        if self.call_ids().is_empty() {
            return Vec::new();
        }
        let calls = self.parts().into_iter().filter_map(|part| match part {
            Part::Call(call) => Some(call),
            _ => None,
        });
        calls.collect()
    }

    /// The ids of the calls that it answers.
    pub fn answers(&self) -> impl Iterator<Item = &str> {
        self.result_ids().iter().map(|id| &**id)
    }

    /// All that a reader could want from it as plain text: reasoning, text, calls and results.
    pub fn to_plain_text(&self) -> String {
        self.parts().iter().map(Part::to_plain_text).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn raw(&self) -> &RawValue {
        &self.0.json.0
    }

    pub(crate) fn parts(&self) -> Vec<Part> {
        parts::read(self.raw()).expect("checked when the message was made").parts
    }

    /// Its calls or its results.
    pub(crate) fn tool_parts(&self) -> impl Iterator<Item = Part> {
        self.parts().into_iter().filter(Part::is_tool)
    }

    pub(crate) fn call_ids(&self) -> &[Box<str>] {
        if self.role() == Role::Assistant { &self.0.view.ids } else { &[] }
    }

    pub(crate) fn result_ids(&self) -> &[Box<str>] {
        if self.role() == Role::Tool { &self.0.view.ids } else { &[] }
    }

    pub(crate) fn has_text(&self) -> bool {
        self.0.view.has_text
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.0.view.signed
    }

    pub(crate) fn has_reasoning_content(&self) -> bool {
        self.0.view.reasons
    }

    /// Whether it has nothing for a provider to read, reasoning apart.
    pub(crate) fn is_blank(&self) -> bool {
        !self.has_text() && self.0.view.ids.is_empty()
    }

    /// A message from JSON that this crate put together out of valid pieces.
    pub(crate) fn built(value: &impl Serialize) -> Self {
        Self::from_raw(json::raw(value)).expect("built from valid pieces")
    }

    fn from_raw(json: Raw) -> Result<Self, MessageError> {
        let view = parts::read(&json)?.view();
        Ok(Self(Arc::new(Inner { json: Text(json), view })))
    }

    fn plain(role: &str, text: &str) -> Self {
        Self::built(&json!({ "role": role, "content": text }))
    }

    fn result(api: Api, id: &str, text: &str, failed: bool) -> Self {
        Self::built(&match api {
            Api::OpenAi => json!({ "role": "tool", "tool_call_id": id, "content": text }),
            Api::Anthropic => {
                let mut block = json!({ "type": "tool_result", "tool_use_id": id, "content": text });
                if failed {
                    block["is_error"] = true.into();
                }
                json!({ "role": "user", "content": [block] })
            }
        })
    }
}

impl From<&str> for Message {
    /// A user message.
    fn from(text: &str) -> Self {
        Self::user(text)
    }
}

impl From<String> for Message {
    /// A user message.
    fn from(text: String) -> Self {
        Self::user(text)
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.json == other.0.json
    }
}

impl Eq for Message {}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Message({:?}, {} bytes)", self.role(), self.json().len())
    }
}

impl Serialize for Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(Text::deserialize(deserializer)?.0).map_err(serde::de::Error::custom)
    }
}
