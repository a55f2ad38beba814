//! What the chat and Anthropic forms share: a message is a `role`, and a `content` of typed blocks.

mod edit;
mod mend;
mod read;
mod thinking;

use serde_json::{json, value::RawValue};

pub(super) use self::{
    edit::edit,
    mend::{mend, with_ids},
    read::{read, read_object},
    thinking::without_fields as without_thinking_fields,
};
use super::{Block, Message, Part, part::lone_text};
use crate::model::{
    Role,
    json::{self, Object, Raw},
};

/// Where a chat call has its name and arguments, for functions and for custom tools.
const CALL_FIELDS: [(&str, &str); 2] = [("function", "arguments"), ("custom", "input")];

pub(crate) fn text_block(text: &str) -> Raw {
    json::raw(&json!({ "type": "text", "text": text }))
}

pub(super) fn role_name(role: Role) -> &'static str {
    match role {
        Role::System => "system",
        Role::User | Role::Tool => "user",
        Role::Assistant => "assistant",
    }
}

/// The JSON of a message with only these two fields.
pub(super) fn with_content(role: &str, content: &(impl serde::Serialize + ?Sized)) -> Raw {
    json::raw(&Object::default().with("role", role).with("content", content))
}

/// The value of `content` for these blocks: a string for one text, and otherwise a list.
pub(super) fn content(blocks: &[&Block]) -> Raw {
    match lone_text(blocks.iter().copied()) {
        Some(text) => json::raw(text),
        None => json::raw(&blocks.iter().map(|block| block.to_json(text_block)).collect::<Vec<_>>()),
    }
}

impl Message {
    /// A user message of these content blocks.
    pub(crate) fn of_blocks(blocks: &[Raw]) -> Self {
        Self::built(&with_content("user", blocks))
    }

    /// The blocks of its `content`, with a string as one text block.
    pub(crate) fn content_blocks(&self) -> Vec<(Raw, Part)> {
        let object = self.object();
        let Some(content) = object.get("content") else { return Vec::new() };
        let blocks = match json::array(content) {
            Some(blocks) => blocks.into_iter().map(RawValue::to_owned).collect(),
            None => vec![json::raw(&Object::default().with("type", "text").with("text", content))],
        };
        blocks.into_iter().filter_map(|block| read::part(&block).ok().map(|part| (block, part))).collect()
    }
}
