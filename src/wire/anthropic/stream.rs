//! Puts an Anthropic reply together from its events.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::{
    model::json::{self, Object, Raw},
    wire::{
        part::arguments_object,
        stream::{Delta, Gather, Progress, string_bytes},
    },
};

#[derive(Default)]
pub(super) struct AnthropicAssembler {
    progress: Progress,
    blocks: Vec<OpenBlock>,
    /// For each `index` that the server has used, the latest of `blocks` that had it.
    block_at: HashMap<Option<u64>, usize>,
}

struct OpenBlock {
    fields: Map<String, Value>,
    /// The JSON of a call's input, so far.
    input: String,
}

impl Gather for AnthropicAssembler {
    fn add(&mut self, event: Value) {
        self.progress.count(&event["message"]["usage"]);
        self.progress.count(&event["usage"]);
        self.progress.stop(&event["delta"]["stop_reason"]);
        self.progress.stop(&event["stop_reason"]);
        self.progress.is_over |= event["type"] == "message_stop";

        let index = event["index"].as_u64();
        // A block that is whole from the start can come with the message.
        let whole = [&event["message"]["content"], &event["content"]].into_iter().filter_map(Value::as_array).flatten();
        for block in whole.chain(event.get("content_block")) {
            self.progress.bytes += string_bytes(block);
            self.block_at.insert(index, self.blocks.len());
            self.blocks
                .push(OpenBlock { fields: block.as_object().cloned().unwrap_or_default(), input: String::new() });
        }
        if event["type"] == "content_block_delta" {
            self.add_delta(index, &event["delta"]);
        }
    }

    fn deltas(&self, event: &Value) -> Vec<Delta> {
        let part = event.get("delta").unwrap_or(&event["content_block"]);
        [Delta::of(Delta::Thinking, &part["thinking"]), Delta::of(Delta::Text, &part["text"])]
            .into_iter()
            .flatten()
            .collect()
    }

    fn progress(&self) -> &Progress {
        &self.progress
    }

    fn into_body(self: Box<Self>) -> Raw {
        let content: Vec<_> = self.blocks.iter().map(OpenBlock::to_json).collect();
        let body = Object::default().with("content", &content).with("stop_reason", &self.progress.finish_reason);
        json::raw(&body.with("usage", &self.progress.usage))
    }
}

impl AnthropicAssembler {
    fn add_delta(&mut self, index: Option<u64>, delta: &Value) {
        // Some servers send text with no event to start its block.
        let at = *self.block_at.entry(index).or_insert_with(|| {
            let kind = if delta["type"] == "thinking_delta" { "thinking" } else { "text" };
            let fields = Map::from_iter([("type".into(), kind.into()), (kind.into(), "".into())]);
            self.blocks.push(OpenBlock { fields, input: String::new() });
            self.blocks.len() - 1
        });
        let block = &mut self.blocks[at];
        for (key, piece) in delta.as_object().into_iter().flatten().filter(|(key, _)| *key != "type") {
            self.progress.bytes += string_bytes(piece);
            match (key.as_str(), block.fields.get_mut(key), piece) {
                (_, _, Value::Null) => {}
                ("partial_json", _, Value::String(more)) => block.input.push_str(more),
                ("citation", _, citation) => match block.fields.entry("citations").or_insert(Value::Null) {
                    Value::Array(citations) => citations.push(citation.clone()),
                    none => *none = vec![citation.clone()].into(),
                },
                (_, Some(Value::String(text)), Value::String(more)) => text.push_str(more),
                _ => {
                    block.fields.insert(key.clone(), piece.clone());
                }
            }
        }
    }
}

impl OpenBlock {
    fn to_json(&self) -> Raw {
        let json = json::raw(&self.fields);
        if self.input.is_empty() {
            return json;
        }
        json::raw(&Object::parse(&json).unwrap_or_default().with("input", &arguments_object(&self.input)))
    }
}
