//! Puts a Gemini reply together from its events, each of which is a whole response with a few parts.

use serde_json::{Value, json};

use super::content::SIGNATURE;
use crate::{
    model::json::{self, Raw},
    wire::stream::{Delta, Gather, Progress, string_bytes},
};

#[derive(Default)]
pub(super) struct GeminiAssembler {
    progress: Progress,
    parts: Vec<Value>,
    /// Why the prompt was blocked, if it was.
    blocked: Value,
}

impl Gather for GeminiAssembler {
    fn add(&mut self, event: Value) {
        self.progress.count(&event["usageMetadata"]);
        if let Some(reason) = event.pointer("/promptFeedback/blockReason") {
            self.progress.stop(reason);
            self.blocked = reason.clone();
        }
        let candidates = event["candidates"].as_array().into_iter().flatten();
        for candidate in candidates.filter(|candidate| candidate["index"].as_u64().unwrap_or(0) == 0) {
            for part in candidate["content"]["parts"].as_array().into_iter().flatten() {
                self.progress.bytes += string_bytes(part);
                self.add_part(part);
            }
            self.progress.stop(&candidate["finishReason"]);
        }
    }

    fn deltas(&self, event: &Value) -> Vec<Delta> {
        let parts = event["candidates"][0]["content"]["parts"].as_array().into_iter().flatten();
        let delta = |part: &Value| {
            Delta::of(if part["thought"] == true { Delta::Thinking } else { Delta::Text }, &part["text"])
        };
        parts.filter_map(delta).collect()
    }

    fn ends_with_reason(&self) -> bool {
        true
    }

    fn progress(&self) -> &Progress {
        &self.progress
    }

    fn into_body(self: Box<Self>) -> Raw {
        let content = json!({ "role": "model", "parts": self.parts });
        json::raw(&json!({
            "candidates": [{ "content": content, "finishReason": self.progress.finish_reason }],
            "promptFeedback": { "blockReason": self.blocked },
            "usageMetadata": self.progress.usage,
        }))
    }
}

impl GeminiAssembler {
    /// Text goes on in the last part. A signature must go back on the part that brought it, so a part
    /// with one is never joined to another.
    fn add_part(&mut self, part: &Value) {
        let is_open_text = |part: &Value| part["text"].is_string() && part[SIGNATURE].is_null();
        if is_open_text(part) {
            let more = part["text"].as_str().unwrap_or_default();
            let last = self.parts.last_mut().filter(|last| is_open_text(last) && last["thought"] == part["thought"]);
            if let Some(Value::String(text)) = last.map(|last| &mut last["text"]) {
                return text.push_str(more);
            }
            if more.is_empty() {
                return;
            }
        }
        self.parts.push(part.clone());
    }
}
