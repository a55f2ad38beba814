//! Copies of a message with one piece changed. Every other byte stays as it was.

use serde_json::{Value, json, value::RawValue};

use super::{
    Api, Block, Message, Part, Role,
    parts::{self, CALL_FIELDS, REASONING_FIELDS},
};
use crate::model::json::{self, Object, Raw};

/// A piece of a message that can be changed by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    /// Its own text and media.
    Body,
    Reasoning,
    /// The arguments of its nth call, or the content of its nth result.
    Tool(usize),
}

/// What becomes of one block.
pub(crate) enum Change {
    Keep,
    Drop,
    Text(String),
}

pub(crate) fn text_block(text: &str) -> Raw {
    json::raw(&json!({ "type": "text", "text": text }))
}

impl Message {
    /// A user message of these content blocks.
    pub(crate) fn of_blocks(blocks: &[Raw]) -> Self {
        Self::built(&Object::default().with("role", "user").with("content", blocks))
    }

    /// The blocks of its `content`, with a string as one text block.
    pub(crate) fn content_blocks(&self) -> Vec<(Raw, Part)> {
        let object = self.object();
        let Some(content) = object.get("content") else { return Vec::new() };
        let blocks = match json::array(content) {
            Some(blocks) => blocks.into_iter().map(ToOwned::to_owned).collect(),
            None => vec![json::raw(&Object::default().with("type", "text").with("text", content))],
        };
        blocks.into_iter().filter_map(|block| parts::part(&block).ok().map(|part| (block, part))).collect()
    }

    /// Changes the blocks of its body or of one result.
    pub(crate) fn edit_blocks(&self, piece: Piece, mut change: impl FnMut(&Block) -> Change) -> Self {
        match (piece, self.api()) {
            (Piece::Tool(index), Some(Api::Anthropic)) => {
                self.edit_tool_block(index, |result| edit_content(result, true, &mut change))
            }
            _ => Self::built(&edit_content(self.object(), piece != Piece::Body, &mut change)),
        }
    }

    /// Replaces the arguments of one call.
    pub(crate) fn with_arguments(&self, index: usize, arguments: &Value) -> Self {
        if self.api() == Some(Api::Anthropic) {
            return self.edit_tool_block(index, |call| call.with("input", arguments));
        }
        let text = arguments.as_str().map_or_else(|| arguments.to_string(), String::from);
        let message = self.object();
        let calls = message.get("tool_calls").and_then(json::array).unwrap_or_default();
        let edit = |call: &RawValue| {
            let call = Object::parse(call)?;
            CALL_FIELDS.iter().find_map(|(field, key)| {
                let tool = Object::parse(call.get(field)?)?.with(key, &text);
                Some(json::raw(&call.clone().with(field, &tool)))
            })
        };
        let calls = calls
            .into_iter()
            .enumerate()
            .map(|(at, call)| (at == index).then(|| edit(call)).flatten().unwrap_or_else(|| call.to_owned()));
        Self::built(&self.object().with("tool_calls", &calls.collect::<Vec<_>>()))
    }

    /// Leaves out its thinking blocks, which are signed and so cannot be edited.
    pub(crate) fn without_thinking(&self) -> Self {
        let blocks = self.content_blocks().into_iter().filter(|(_, part)| !matches!(part, Part::Reasoning { .. }));
        Self::built(&self.object().with("content", &blocks.map(|(block, _)| block).collect::<Vec<_>>()))
    }

    /// Replaces unsigned reasoning. The field stays, because DeepSeek requires it.
    pub(crate) fn with_reasoning(&self, text: &str) -> Self {
        let present = REASONING_FIELDS.iter().filter(|key| self.object().string(key).is_some());
        Self::built(&present.fold(self.object(), |message, key| message.with(key, text)))
    }

    /// Its text and media as a user message, whatever its role.
    pub(crate) fn quoted(&self, label: &str) -> Self {
        let mut media = Vec::new();
        let mut collect = |blocks: Vec<&RawValue>| {
            media.extend(
                blocks
                    .into_iter()
                    .filter(|block| matches!(parts::block(block), Ok(Block::Media(_))))
                    .map(ToOwned::to_owned),
            );
        };
        for (block, _) in self.content_blocks() {
            let object = Object::parse(&block).unwrap_or_default();
            collect(object.get("content").and_then(json::array).unwrap_or_else(|| vec![&block]));
        }
        let parts = self.parts();
        let shown = parts.iter().filter(|part| !matches!(part, Part::Reasoning { .. } | Part::Block(Block::Media(_))));
        let text = shown.fold(label.to_owned(), |text, part| text + "\n" + &part.to_plain_text());
        match media.is_empty() {
            true => Self::user(text),
            false => Self::of_blocks(&[vec![text_block(&text)], media].concat()),
        }
    }

    /// Whether no other block comes before one of its results, as Anthropic requires.
    pub(crate) fn results_lead(&self) -> bool {
        self.role() == Role::Tool
            && (!self.has_text() || self.parts().is_sorted_by_key(|part| !matches!(part, Part::Result { .. })))
    }

    fn object(&self) -> Object<'_> {
        Object::parse(self.raw()).unwrap_or_default()
    }

    fn edit_tool_block(&self, index: usize, edit: impl FnOnce(Object) -> Object) -> Self {
        let mut blocks = self.content_blocks();
        let mut tools = blocks.iter_mut().filter(|(_, part)| part.is_tool());
        if let Some((block, _)) = tools.nth(index) {
            *block = json::raw(&edit(Object::parse(block).unwrap_or_default()));
        }
        Self::built(&self.object().with("content", &blocks.into_iter().map(|(block, _)| block).collect::<Vec<_>>()))
    }
}

fn edit_content<'a>(owner: Object<'a>, in_result: bool, change: &mut impl FnMut(&Block) -> Change) -> Object<'a> {
    let Some(content) = owner.get("content") else { return owner };
    if let Some(text) = json::string(content) {
        return match change(&Block::Text(text)) {
            Change::Keep => owner,
            Change::Drop => owner.with("content", ""),
            Change::Text(text) => owner.with("content", &text),
        };
    }
    let mut edited = Vec::new();
    for json in json::array(content).unwrap_or_default() {
        let part = if in_result { parts::block(json).map(Part::Block) } else { parts::part(json) };
        let Ok(Part::Block(block)) = part else {
            edited.push(json.to_owned());
            continue;
        };
        edited.extend(match (change(&block), Object::parse(json)) {
            (Change::Keep, _) => Some(json.to_owned()),
            (Change::Drop, _) => None,
            // Citations point into the text that was there.
            (Change::Text(text), Some(object)) if block.text().is_some() => {
                Some(json::raw(&object.without("citations").with("text", &text)))
            }
            (Change::Text(text), _) => Some(text_block(&text)),
        });
    }
    owner.with("content", &edited)
}
