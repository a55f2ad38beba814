//! Says a message again in another form. The log keeps what was said; only requests are translated.
//!
//! Reasoning is never carried over: it is signed for one provider, and as text it would be taken
//! for something that the model said aloud.

use serde_json::{Value, value::RawValue};

use super::{Block, Form, Header, Message, Part, form, media::Media};
use crate::model::{
    Role, ToolCall,
    json::{self, Object},
};

/// The fields of an unknown block that hold words for a reader, and not ids or encrypted data.
const READABLE_FIELDS: [&str; 14] = [
    "code",
    "content",
    "data",
    "description",
    "name",
    "output",
    "query",
    "refusal",
    "stderr",
    "stdout",
    "text",
    "title",
    "tool_name",
    "url",
];

impl Message {
    /// The message as the header's form takes it, or `None` if nothing of it carries over.
    /// Results are not carried over: the renderer places each with its call.
    pub(crate) fn in_form_of(&self, header: &Header) -> Option<Self> {
        let to = header.form();
        if to.takes(self, header) {
            return Some(self.clone());
        }
        self.translate(to, self.role(), &[])
    }

    /// Its blocks and calls as a message of this role in another form, or `None` if there are none.
    /// Its calls get these `ids`, in order.
    pub(crate) fn translate(&self, to: &dyn Form, role: Role, ids: &[String]) -> Option<Self> {
        let mut parts = Vec::new();
        let mut ids = ids.iter();
        for part in self.parts() {
            match part {
                Part::Block(block) => parts.extend(self.carry(&block, to, role).map(Part::Block)),
                Part::Call(call) => {
                    let id = ids.next().unwrap_or(&call.id);
                    parts.push(Part::Call(ToolCall::new(id, &call.name, function_arguments(&call))));
                }
                Part::Reasoning { .. } | Part::Result { .. } => {}
            }
        }
        (!parts.is_empty()).then(|| to.write(role, &parts))
    }

    /// The words in its own blocks, those of unknown types included.
    pub(crate) fn readable_text(&self) -> String {
        let text = |block: &Block| match block {
            Block::Other(json) => readable_text(json),
            _ => block.to_plain_text().into(),
        };
        self.parts().iter().flat_map(Part::blocks).map(text).collect::<Vec<_>>().join("\n")
    }

    /// One of its blocks, fit for a message of this role in another form. A blank one is `None`.
    pub(crate) fn carry(&self, block: &Block, to: &dyn Form, role: Role) -> Option<Block> {
        let rules = to.rules();
        let is_own_form = self.written_in().is_none_or(|api| api == rules.api);
        let carried = match block {
            Block::Text(text) => Block::Text(text.clone()),
            Block::Media(json) => carry_media(json, to, role),
            Block::Other(json) if is_own_form && rules.moves_unknown_blocks => Block::Other(json.clone()),
            Block::Other(json) => Block::Text(readable_text(json)),
        };
        Some(carried).filter(|block| !block.to_plain_text().trim().is_empty())
    }
}

/// A call's arguments as the text of a JSON object, which is all that every form takes.
fn function_arguments(call: &ToolCall) -> String {
    let object = if call.free_text {
        json::raw(&Object::default().with("input", &call.arguments))
    } else {
        super::part::arguments_object(&call.arguments)
    };
    object.get().into()
}

fn carry_media(json: &RawValue, to: &dyn Form, role: Role) -> Block {
    let block = Object::parse(json).unwrap_or_default();
    let is_input = matches!(role, Role::User | Role::Tool);
    if is_input && to.read_media(&block).is_some() {
        return Block::Media(json.to_owned());
    }
    let media = form::all().find_map(|form| form.read_media(&block)).unwrap_or_else(Media::private);
    to.write_media(&media, role).map_or_else(|| Block::Text(media.as_text()), Block::Media)
}

/// The words in a block that only its own form knows, such as a search that the server ran.
pub(crate) fn readable_text(json: &str) -> String {
    let block: Value = serde_json::from_str(json).unwrap_or_default();
    let kind = block["type"].as_str().unwrap_or("content");
    // Its tools are sent as tools.
    if kind == "additional_tools" {
        return String::new();
    }
    let mut words = Vec::new();
    collect_words(&block, &mut words);
    if words.is_empty() { String::new() } else { format!("[{kind}]\n{}", words.join("\n")) }
}

fn collect_words<'a>(value: &'a Value, words: &mut Vec<&'a str>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_words(item, words)),
        Value::Object(fields) => {
            for (key, field) in fields {
                // Only in a text document is `data` not base64.
                let is_readable = READABLE_FIELDS.contains(&key.as_str()) && (key != "data" || value["type"] == "text");
                match field {
                    Value::String(text) if is_readable => words.push(text),
                    _ => collect_words(field, words),
                }
            }
        }
        _ => {}
    }
}
