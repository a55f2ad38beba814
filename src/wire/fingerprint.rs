//! What a message means, as a number.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{Block, Message, Part};
use crate::model::Role;

/// The low bits hold the role, so that two histories can be lined up without their messages.
const ROLE_BITS: u64 = 0b11;
/// The key of a cache mark, which clients move from message to message.
const CACHE_MARK: &str = "cache_control";

/// Stands for a message's meaning: it is the same however a client writes that message.
///
/// It leaves out the order of keys, null and unknown fields, cache marks, and whether a text is a
/// string or a block. Of a reply it also leaves out reasoning, signatures, white space and blocks of
/// unknown types. It is the same in every process, and is not a cryptographic hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// Of a reply with nothing but reasoning. Some clients send such a reply back, and others do not.
    pub(crate) const BLANK_REPLY: Self = Self::new(Role::Assistant, 0);

    const fn new(role: Role, hash: u64) -> Self {
        let role = match role {
            Role::System => 0,
            Role::User => 1,
            Role::Assistant => 2,
            Role::Tool => 3,
        };
        Self((hash & !ROLE_BITS) | role)
    }

    /// The role of its message.
    pub fn role(self) -> Role {
        match self.0 & ROLE_BITS {
            0 => Role::System,
            1 => Role::User,
            2 => Role::Assistant,
            _ => Role::Tool,
        }
    }
}

impl Message {
    /// Its meaning, by which [`Session::sync`](crate::Session::sync) compares it. Each call reads the message.
    pub fn fingerprint(&self) -> Fingerprint {
        let is_reply = self.role() == Role::Assistant;
        if is_reply && self.is_blank() {
            return Fingerprint::BLANK_REPLY;
        }
        let parts = self.parts();
        let mut meaning = Meaning(Vec::with_capacity(self.json().len()));
        for (index, part) in parts.iter().filter(|part| part.is_tool()).enumerate() {
            // Where results are paired with calls by name, a client makes up ids of its own.
            meaning.tool_part(part, self.function_name(index));
        }
        let blocks = parts.iter().filter(|part| !part.is_tool()).flat_map(Part::blocks);
        if is_reply {
            meaning.reply_text(blocks.clone());
        }
        if !is_reply || meaning.0.is_empty() {
            blocks.for_each(|block| meaning.block(block));
        }
        Fingerprint::new(self.role(), xxh3_64(&meaning.0))
    }
}

/// The bytes that are hashed. Each value has a tag and a length, so no two meanings run together.
struct Meaning(Vec<u8>);

impl Meaning {
    fn value(&mut self, tag: u8, bytes: &[u8]) {
        self.0.push(tag);
        self.0.extend((bytes.len() as u64).to_le_bytes());
        self.0.extend(bytes);
    }

    fn tool_part(&mut self, part: &Part, name_for_id: Option<&str>) {
        match part {
            Part::Call(call) => {
                self.value(b'c', name_for_id.unwrap_or(&call.id).as_bytes());
                self.value(b'n', call.name.as_bytes());
                let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
                self.json_text(arguments, None);
            }
            Part::Result { id, blocks, failed } => {
                self.value(if *failed { b'e' } else { b'r' }, name_for_id.unwrap_or(id).as_bytes());
                blocks.iter().for_each(|block| self.block(block));
                self.value(b'.', &[]);
            }
            Part::Block(_) | Part::Reasoning { .. } => {}
        }
    }

    /// Clients join a reply's texts, and trim them before or after.
    fn reply_text<'a>(&mut self, blocks: impl Iterator<Item = &'a Block>) {
        let text: String = blocks.filter_map(Block::text).flat_map(str::split_whitespace).collect();
        if !text.is_empty() {
            self.value(b't', text.as_bytes());
        }
    }

    fn block(&mut self, block: &Block) {
        match block {
            Block::Text(text) if text.is_empty() => {}
            Block::Text(text) => self.value(b't', text.as_bytes()),
            Block::Media(json) => self.json_text(json.get(), Some(CACHE_MARK)),
            Block::Other(json) => self.json_text(json, Some(CACHE_MARK)),
        }
    }

    /// Text that is not JSON, such as a free-form tool's input, counts as it is.
    fn json_text(&mut self, text: &str, ignored_key: Option<&str>) {
        match serde_json::from_str(text) {
            Ok(value) => self.json(&value, ignored_key),
            Err(_) => self.value(b'x', text.as_bytes()),
        }
    }

    fn json(&mut self, value: &Value, ignored_key: Option<&str>) {
        match value {
            Value::Null => self.value(b'0', &[]),
            Value::Bool(flag) => self.value(b'b', &[u8::from(*flag)]),
            // JavaScript has only floats, and writes 1.0 as 1.
            Value::Number(number) => self.value(b'f', &number.as_f64().unwrap_or_default().to_le_bytes()),
            Value::String(text) => self.value(b's', text.as_bytes()),
            Value::Array(items) => {
                self.value(b'[', &[]);
                items.iter().for_each(|item| self.json(item, ignored_key));
                self.value(b']', &[]);
            }
            Value::Object(fields) => {
                let counts = |(key, value): &(&String, &Value)| !value.is_null() && Some(key.as_str()) != ignored_key;
                let mut fields: Vec<_> = fields.iter().filter(counts).collect();
                fields.sort_unstable_by_key(|(key, _)| *key);
                self.value(b'{', &[]);
                for (key, value) in fields {
                    self.value(b'k', key.as_bytes());
                    self.json(value, ignored_key);
                }
                self.value(b'}', &[]);
            }
        }
    }
}
