//! Puts a Responses reply together from its events.
//!
//! Each item comes whole in `response.output_item.done`, so the deltas before it are only counted.

use serde_json::{Value, json};

use crate::{
    model::json::{self, Raw},
    wire::stream::{Delta, Gather, Progress, list, string_bytes},
};

#[derive(Default)]
pub(super) struct ResponsesAssembler {
    progress: Progress,
    /// The items that are done, each with its `output_index`.
    done: Vec<(Option<u64>, Value)>,
    /// How many items the server has begun.
    begun: usize,
    /// The items that the last event lists.
    listed: Vec<Value>,
    delta_bytes: usize,
    done_bytes: usize,
}

impl Gather for ResponsesAssembler {
    fn add(&mut self, mut event: Value) {
        let kind = event["type"].as_str().unwrap_or_default().to_owned();
        match kind.as_str() {
            "response.output_item.added" => self.begun += 1,
            "response.output_item.done" => {
                self.done_bytes += string_bytes(&event["item"]);
                self.done.push((event["output_index"].as_u64(), event["item"].take()));
            }
            "response.completed" | "response.incomplete" => self.end(&kind, event["response"].take()),
            _ => self.delta_bytes += string_bytes(&event["delta"]),
        }
        self.progress.bytes = self.delta_bytes.max(self.done_bytes);
    }

    fn deltas(&self, event: &Value) -> Vec<Delta> {
        let kind = match event["type"].as_str().unwrap_or_default() {
            "response.output_text.delta" | "response.refusal.delta" => Delta::Text,
            "response.reasoning_text.delta" | "response.reasoning_summary_text.delta" => Delta::Thinking,
            _ => return Vec::new(),
        };
        Vec::from_iter(Delta::of(kind, &event["delta"]))
    }

    fn progress(&self) -> &Progress {
        &self.progress
    }

    fn into_body(mut self: Box<Self>) -> Raw {
        self.done.sort_by_key(|(index, _)| *index);
        let mut output: Vec<_> = self.done.into_iter().map(|(_, item)| item).collect();
        // Only the copy that came when an item was done is sure to have all its encrypted content.
        // The last event fills in for an item that had no such copy.
        if self.listed.len() > output.len() {
            let whole = |item: Value| {
                output.iter().find(|done| item["id"].is_string() && done["id"] == item["id"]).cloned().unwrap_or(item)
            };
            output = self.listed.into_iter().map(whole).collect();
        }
        json::raw(&json!({ "output": output, "status": self.progress.finish_reason, "usage": self.progress.usage }))
    }
}

impl ResponsesAssembler {
    fn end(&mut self, kind: &str, mut response: Value) {
        self.listed = response.get_mut("output").map(Value::take).map(list).unwrap_or_default();
        self.progress.count(&response["usage"]);
        self.progress.is_over = true;
        let is_whole = self.begun <= self.done.len().max(self.listed.len());
        if kind == "response.incomplete" {
            self.progress.stop(&response["incomplete_details"]["reason"]);
            self.progress.stop(&"incomplete".into());
        } else if is_whole {
            self.progress.stop(&"completed".into());
        }
    }
}
