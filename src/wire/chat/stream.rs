//! Puts a chat reply together from its chunks.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::{
    model::json::{self, Raw},
    wire::stream::{Delta, Gather, Progress, list, string_bytes},
};

/// The fields whose strings arrive a piece at a time. Any other string arrives whole, perhaps again and again.
const STREAMED_FIELDS: [&str; 11] = [
    "arguments",
    "content",
    "data",
    "input",
    "reasoning",
    "reasoning_content",
    "refusal",
    "summary",
    "text",
    "thinking",
    "transcript",
];

#[derive(Default)]
pub(super) struct ChatAssembler {
    progress: Progress,
    /// All of the message but its content and calls.
    fields: Map<String, Value>,
    content: Vec<Value>,
    calls: Vec<Map<String, Value>>,
    /// For each `index` that the server has used, the latest of `calls` that had it.
    call_at: HashMap<u64, usize>,
}

impl Gather for ChatAssembler {
    fn add(&mut self, mut event: Value) {
        for usage in [&event["x_groq"]["usage"], &event["choices"][0]["usage"], &event["usage"]] {
            self.progress.count(usage);
        }
        let choices = event.get_mut("choices").map(Value::take).map(list).unwrap_or_default();
        for mut choice in choices.into_iter().filter(|choice| choice["index"].as_u64().unwrap_or(0) == 0) {
            self.progress.stop(&choice["finish_reason"]);
            let key = if choice.get("delta").is_some() { "delta" } else { "message" };
            if let Some(delta) = choice.get_mut(key).map(Value::take) {
                self.progress.bytes += string_bytes(&delta);
                self.add_delta(delta);
            }
        }
    }

    fn deltas(&self, event: &Value) -> Vec<Delta> {
        let delta = &event["choices"][0]["delta"];
        let thinking =
            ["reasoning_content", "reasoning"].iter().find_map(|key| Delta::of(Delta::Thinking, &delta[key]));
        let blocks = delta["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
        let texts = [&delta["content"], &delta["refusal"]].into_iter().chain(blocks);
        thinking.into_iter().chain(texts.filter_map(|text| Delta::of(Delta::Text, text))).collect()
    }

    fn progress(&self) -> &Progress {
        &self.progress
    }

    fn into_body(self: Box<Self>) -> Raw {
        let content = match &self.content[..] {
            [] if self.calls.is_empty() => "".into(),
            [] => Value::Null,
            [only] if only["type"] == "text" => only["text"].clone(),
            _ => self.content.into(),
        };
        let mut message = json!({ "role": "assistant", "content": content });
        for (key, value) in self.fields {
            message[key] = value;
        }
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.into_iter().map(completed_call).collect();
        }
        let choice = json!({ "message": message, "finish_reason": self.progress.finish_reason });
        json::raw(&json!({ "choices": [choice], "usage": self.progress.usage }))
    }
}

impl ChatAssembler {
    fn add_delta(&mut self, delta: Value) {
        let Value::Object(mut delta) = delta else { return };
        delta.shift_remove("role");
        match delta.shift_remove("content") {
            Some(Value::String(text)) if !text.is_empty() => {
                append(&mut self.content, json!({ "type": "text", "text": text }));
            }
            // Mistral's reasoning models send blocks.
            Some(Value::Array(blocks)) => blocks.into_iter().for_each(|block| append(&mut self.content, block)),
            _ => {}
        }
        for call in delta.shift_remove("tool_calls").map(list).unwrap_or_default() {
            if let Value::Object(call) = call {
                self.add_call(call);
            }
        }
        merge(&mut self.fields, delta);
    }

    /// Some servers give no `index`, and some give the same one to every call, so a new id starts a new call.
    fn add_call(&mut self, mut piece: Map<String, Value>) {
        let index = piece.shift_remove("index").and_then(|index| index.as_u64()).unwrap_or(0);
        let id_of = |call: &Map<String, Value>| call.get("id").filter(|id| id.is_string() && *id != "").cloned();
        let continues = |at: &usize| id_of(&piece).zip(id_of(&self.calls[*at])).is_none_or(|(new, old)| new == old);
        let at = self.call_at.get(&index).copied().filter(continues).unwrap_or(self.calls.len());
        if at == self.calls.len() {
            self.calls.push(Map::new());
            self.call_at.insert(index, at);
        }
        merge(&mut self.calls[at], piece);
    }
}

/// A call with the fields that some servers leave out of a stream.
fn completed_call(mut call: Map<String, Value>) -> Value {
    call.entry("id").or_insert("".into());
    let kind = if call.contains_key("custom") { "custom" } else { "function" };
    call.entry("type").or_insert(kind.into());
    if let Some(Value::Object(function)) = call.get_mut("function") {
        function.entry("arguments").or_insert("{}".into());
    }
    call.into()
}

fn merge(whole: &mut Map<String, Value>, delta: Map<String, Value>) {
    for (key, piece) in delta {
        match (whole.get_mut(&key), piece) {
            (_, Value::Null) => {}
            (Some(Value::String(text)), Value::String(more)) if STREAMED_FIELDS.contains(&key.as_str()) => {
                text.push_str(&more);
            }
            (Some(Value::String(_)), Value::String(again)) if again.is_empty() => {}
            (Some(Value::Object(fields)), Value::Object(more)) => merge(fields, more),
            (Some(Value::Array(entries)), Value::Array(more)) => {
                more.into_iter().for_each(|entry| append(entries, entry))
            }
            (_, piece) => {
                whole.insert(key, piece);
            }
        }
    }
}

/// Adds an entry to a list of blocks or of reasoning details. Text goes on in the last entry, until that is signed.
fn append(entries: &mut Vec<Value>, entry: Value) {
    let holds_text = |entry: &Value| ["text", "thinking", "summary"].iter().any(|key| entry.get(key).is_some());
    let is_signed = |entry: &Value| entry["signature"].as_str().is_some_and(|signature| !signature.is_empty());
    let continues = entries.last().is_some_and(|last| {
        last["type"] == entry["type"] && last["index"] == entry["index"] && holds_text(last) && !is_signed(last)
    });
    match (entries.last_mut(), entry) {
        (Some(Value::Object(last)), Value::Object(more)) if continues => merge(last, more),
        (_, entry) => entries.push(entry),
    }
}
