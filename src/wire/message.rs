//! Messages in a provider's own JSON.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::{
    Block, Fingerprint, Form, Load, Part,
    anthropic::Bonds,
    blocks, form, gemini, mend,
    part::{Parsed, shape},
    responses,
};
use crate::model::{
    Api, MessageError, Role, ToolCall,
    json::{self, Object, Raw, Text},
};

/// One message, in any wire form.
///
/// It keeps the provider's JSON text, less the white space between tokens, so unknown fields,
/// signatures and key order survive. Clones share that text, and `Debug` does not show it.
///
/// | Form | One message is |
/// |---|---|
/// | OpenAI chat, Anthropic | An entry of `messages` |
/// | Responses | An item of `input`, or an array of items. A reply is the whole `output` array. |
/// | Gemini | An entry of `contents` |
#[derive(Clone)]
pub struct Message(Arc<Inner>);

struct Inner {
    json: Text,
    view: View,
    load: OnceLock<Box<Load>>,
    fingerprint: OnceLock<Box<Fingerprint>>,
}

/// The little that pairing and repair need to know, so that they never parse.
struct View {
    role: Role,
    written_in: Option<Api>,
    plain: bool,
    /// The ids of an assistant message's calls, or of the calls that a tool message answers.
    ids: Box<[Box<str>]>,
    /// The function's name for each of `ids`, in a form that may pair by name. Otherwise it is empty.
    names: Box<[Box<str>]>,
    /// Whether it has content other than reasoning, calls and results.
    has_text: bool,
    /// Whether it has a block of an unknown type, such as a call that the server ran.
    has_opaque: bool,
    /// Whether it has an image, a recording or a file.
    has_media: bool,
    /// Whether it has reasoning that is bound to all that precedes it.
    signed: bool,
    /// Whether it may have a flaw that a provider refuses.
    suspect: bool,
    bonds: Option<Box<Bonds>>,
}

impl View {
    fn of(json: &RawValue, parsed: Parsed) -> Self {
        let Parsed { role, written_in, plain, parts, names } = parsed;
        let suspect = mend::is_suspect(json.get(), &parts);
        let bonds = Bonds::of(json, role, written_in, &parts).map(Box::new);
        let has_opaque = parts.iter().any(|part| matches!(part, Part::Block(Block::Other(_))));
        let has_media = parts.iter().flat_map(Part::blocks).any(Block::is_media);
        let mut ids = Vec::new();
        let mut has_text = false;
        let mut has_signed = false;
        for part in parts {
            match part {
                Part::Call(ToolCall { id, .. }) | Part::Result { id, .. } => ids.push(id.into()),
                Part::Block(block) => has_text |= !block.to_plain_text().trim().is_empty(),
                Part::Reasoning { signed, .. } => has_signed |= signed,
            }
        }
        Self {
            role,
            written_in,
            plain,
            ids: ids.into(),
            names: names.into(),
            has_text,
            has_opaque,
            has_media,
            signed: has_signed,
            suspect,
            bonds,
        }
    }
}

/// Reads a message of any form. No message says which form it is in, so its shape decides.
fn read(json: &RawValue) -> Result<Parsed, MessageError> {
    match Object::parse(json) {
        Some(object) if gemini::is_content(&object) => form(Api::Gemini).read(json),
        Some(object) if !responses::is_item(&object) => blocks::read_object(&object),
        None if !json.get().starts_with("[{") => Err(shape("a message must be a JSON object, or an array of items")),
        _ => form(Api::Responses).read(json),
    }
}

impl Message {
    /// Reads a message in any form.
    pub fn parse(json: &str) -> Result<Self, MessageError> {
        Self::from_raw(json::compact(json)?)
    }

    /// Reads a message in any form from a JSON value.
    pub fn from_value(value: &serde_json::Value) -> Result<Self, MessageError> {
        Self::parse(&value.to_string())
    }

    /// A user message, for a session in any form.
    pub fn user(text: impl AsRef<str>) -> Self {
        Self::plain("user", text.as_ref())
    }

    /// An assistant message with only text, for a session in any form.
    pub fn assistant(text: impl AsRef<str>) -> Self {
        Self::plain("assistant", text.as_ref())
    }

    /// A system message.
    pub fn system(text: impl AsRef<str>) -> Self {
        Self::plain("system", text.as_ref())
    }

    /// The result of a tool call. What else the form needs, such as the function's name or the kind
    /// of output, is taken from the call when a request is made.
    pub fn tool_result(api: Api, call_id: &str, text: impl AsRef<str>) -> Self {
        form(api).write_result(call_id, &[Block::Text(text.as_ref().into())], false)
    }

    /// The result of a tool call that failed. Only the Anthropic and Gemini forms have a mark for that.
    pub fn tool_error(api: Api, call_id: &str, text: impl AsRef<str>) -> Self {
        form(api).write_result(call_id, &[Block::Text(text.as_ref().into())], true)
    }

    /// The JSON text.
    pub fn json(&self) -> &str {
        self.raw().get()
    }

    /// What it is on the surface.
    pub fn role(&self) -> Role {
        self.0.view.role
    }

    /// The form that its calls or results are in. A message with neither can join a session in any
    /// form, and is translated if need be.
    pub fn api(&self) -> Option<Api> {
        if self.0.view.ids.is_empty() { None } else { self.written_in() }
    }

    /// Its text and that of its tool results, a block to a line. Reasoning and calls are left out.
    pub fn text(&self) -> String {
        let parts = self.parts();
        parts.iter().flat_map(Part::blocks).filter_map(Block::text).collect::<Vec<_>>().join("\n")
    }

    /// The tools that it calls. A Gemini call that has no id has the function's name for one.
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
        lines_of(self.parts())
    }

    /// The parts that a model may be given as text: all but signed thinking, which a provider takes only as it gave it.
    pub(crate) fn parts_for_model(&self) -> Vec<Part> {
        self.parts().into_iter().filter(|part| !matches!(part, Part::Reasoning { signed: true, .. })).collect()
    }

    /// The plain text of those parts.
    pub(crate) fn text_for_model(&self) -> String {
        lines_of(self.parts_for_model())
    }

    /// What it says, by which [`Session::sync`](crate::Session::sync) compares it. The first call reads it.
    pub fn fingerprint(&self) -> Fingerprint {
        **self.0.fingerprint.get_or_init(|| Fingerprint::of(self).into())
    }

    pub(crate) fn raw(&self) -> &RawValue {
        &self.0.json.0
    }

    /// The form that it is written in. It is `None` if chat and Anthropic write it alike.
    pub(crate) fn written_in(&self) -> Option<Api> {
        self.0.view.written_in
    }

    pub(crate) fn parts(&self) -> Vec<Part> {
        self.form().read(self.raw()).expect("checked when the message was made").parts
    }

    /// What it weighs besides its tokens. The first call parses it.
    pub(crate) fn load(&self) -> Load {
        **self.0.load.get_or_init(|| Load::of_message(self).into())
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

    /// The function's name for its nth call or result, in a form that may pair them by name.
    pub(crate) fn function_name(&self, index: usize) -> Option<&str> {
        self.0.view.names.get(index).map(|name| &**name)
    }

    /// Whether its nth call or result has no id, so that the function's name stands for one.
    pub(crate) fn lacks_id(&self, index: usize) -> bool {
        self.function_name(index).is_some_and(|name| *self.0.view.ids[index] == *name)
    }

    /// Whether it has content other than reasoning, calls and results.
    pub(crate) fn has_text(&self) -> bool {
        self.0.view.has_text
    }

    /// Whether it has a block of an unknown type, such as a call that the server ran.
    pub(crate) fn has_opaque(&self) -> bool {
        self.0.view.has_opaque
    }

    /// Whether it has an image, a recording or a file.
    pub(crate) fn has_media(&self) -> bool {
        self.0.view.has_media
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.0.view.signed
    }

    /// What ties it to other messages, or to one place in a request.
    pub(crate) fn bonds(&self) -> Option<&Bonds> {
        self.0.view.bonds.as_deref()
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.0.view.suspect
    }

    /// Whether it has nothing for a provider to read, reasoning apart.
    pub(crate) fn is_blank(&self) -> bool {
        !self.0.view.has_text && self.0.view.ids.is_empty()
    }

    /// A message from JSON that this crate put together out of valid pieces.
    pub(crate) fn built(value: &impl Serialize) -> Self {
        Self::from_raw(json::raw(value)).expect("built from valid pieces")
    }

    /// Whether it is only a role and a string.
    pub(super) fn is_plain(&self) -> bool {
        self.0.view.plain
    }

    /// The form that reads and edits it.
    pub(super) fn form(&self) -> &'static dyn Form {
        form(self.written_in().unwrap_or_default())
    }

    pub(super) fn object(&self) -> Object<'_> {
        Object::parse(self.raw()).unwrap_or_default()
    }

    pub(super) fn from_raw(json: Raw) -> Result<Self, MessageError> {
        let view = View::of(&json, read(&json)?);
        Ok(Self(Arc::new(Inner { json: Text(json), view, load: OnceLock::new(), fingerprint: OnceLock::new() })))
    }

    fn plain(role: &str, text: &str) -> Self {
        Self::built(&json!({ "role": role, "content": text }))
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

fn lines_of(parts: Vec<Part>) -> String {
    let texts = parts.into_iter().map(Part::into_plain_text).filter(|text| !text.is_empty());
    texts.reduce(|lines, text| lines + "\n" + &text).unwrap_or_default()
}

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
