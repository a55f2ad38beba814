//! Putting a summary together from a stream's events, and judging whether it is complete.

use serde_json::{Map, Value};

use crate::{
    limits,
    model::{Api, Summary, SummaryError, Usage, text},
};

/// What has arrived so far.
#[derive(Default)]
pub(super) struct Answer {
    blocks: Vec<String>,
    bytes: usize,
    called_tool: bool,
    refused: bool,
    finish_reason: Option<String>,
    /// Counts are cumulative, and a later event may leave out some that an earlier one gave.
    usage: Map<String, Value>,
}

/// Whether an event, or a whole body sent with status 200, is an error.
pub(super) fn is_error(json: &Value) -> bool {
    let set = |path| json.pointer(path).is_some_and(|error| !error.is_null() && error != "" && error != false);
    ["/error", "/0/error", "/choices/0/error", "/x_groq/error"].into_iter().any(set)
        || json["type"] == "error"
        || json["object"] == "error"
        || json["base_resp"]["status_code"].as_u64().is_some_and(|code| code != 0)
}

impl Answer {
    /// Takes in one event, or a whole reply from a server that does not stream.
    pub(super) fn add(&mut self, api: Api, event: &Value) -> Result<(), SummaryError> {
        match api {
            Api::OpenAi => self.add_chat(event),
            Api::Anthropic => self.add_messages(event),
        }
        let usage =
            [&event["message"]["usage"], &event["x_groq"]["usage"], &event["choices"][0]["usage"], &event["usage"]];
        for (name, count) in usage.into_iter().filter_map(Value::as_object).flatten() {
            if !count.is_null() && (*count != 0 || !self.usage.contains_key(name)) {
                self.usage.insert(name.clone(), count.clone());
            }
        }
        limits::SUMMARY_BYTES.check(self.bytes).map_err(|limit| SummaryError::Failed(limit.to_string()))
    }

    /// The set of finish reasons keeps growing, so only those known to mean a complete reply pass.
    pub(super) fn finish(mut self) -> Result<Summary, SummaryError> {
        let Some(reason) = self.finish_reason else {
            return Err(SummaryError::Broken("the stream ended with no finish reason".into()));
        };
        let ended = format!("it finished with {reason:?}");
        match reason.as_str() {
            _ if self.refused => return Err(SummaryError::Refused("it answered with a refusal".into())),
            "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" => {}
            "length" | "model_length" | "max_tokens" | "model_context_window_exceeded" => {
                return Err(SummaryError::Truncated);
            }
            "tool_calls" | "function_call" | "tool_use" | "pause_turn" => return Err(SummaryError::ToolCall),
            "refusal"
            | "content_filter"
            | "content_filtered"
            | "guardrail_intervened"
            | "safety"
            | "recitation"
            | "sensitive" => return Err(SummaryError::Refused(ended)),
            "error" | "abort" | "aborted" | "network_error" | "insufficient_system_resource" => {
                return Err(SummaryError::Broken(ended));
            }
            _ => return Err(SummaryError::Failed(format!("{ended}, which is not known to be a complete reply"))),
        }
        if let Some(first) = self.blocks.first_mut() {
            *first = without_inline_reasoning(first).into();
        }
        self.blocks.retain(|block| !block.trim().is_empty());
        match (self.blocks.is_empty(), self.called_tool) {
            (true, true) => Err(SummaryError::ToolCall),
            (true, false) => Err(SummaryError::Empty),
            _ => Ok(Summary::from_blocks(self.blocks).with_usage(Usage::from_json(&self.usage.into()))),
        }
    }

    fn add_chat(&mut self, event: &Value) {
        let choices = event["choices"].as_array().into_iter().flatten();
        for choice in choices.filter(|choice| choice["index"].as_u64().unwrap_or(0) == 0) {
            let delta = choice.get("delta").unwrap_or(&choice["message"]);
            match &delta["content"] {
                // Mistral's reasoning models send blocks.
                Value::Array(blocks) => {
                    blocks.iter().filter(|block| block["type"] == "text").for_each(|block| self.push(&block["text"]));
                }
                content => self.push(content),
            }
            self.called_tool |= !delta["tool_calls"][0].is_null() || !delta["function_call"].is_null();
            self.refused |= delta["refusal"].as_str().is_some_and(|refusal| !refusal.is_empty());
            self.stop(&choice["finish_reason"]);
        }
    }

    fn add_messages(&mut self, event: &Value) {
        for block in event["content"].as_array().into_iter().flatten().chain(event.get("content_block")) {
            self.called_tool |= block["type"] == "tool_use";
            if block["type"] == "text" {
                if self.blocks.last().is_some_and(|last| !last.is_empty()) {
                    self.blocks.push(String::new());
                }
                self.push(&block["text"]);
            }
        }
        if event["delta"]["type"] == "text_delta" {
            self.push(&event["delta"]["text"]);
        }
        self.stop(&event["delta"]["stop_reason"]);
        self.stop(&event["stop_reason"]);
    }

    fn push(&mut self, text: &Value) {
        let text = text.as_str().unwrap_or_default();
        self.bytes += text.len();
        match self.blocks.last_mut() {
            Some(block) => block.push_str(text),
            None => self.blocks.push(text.into()),
        }
    }

    /// The first reason counts: some gateways close every stream with a `stop` of their own.
    fn stop(&mut self, reason: &Value) {
        if let Some(reason) = reason.as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason.get_or_insert_with(|| text::brief(reason, 60).to_lowercase());
        }
    }
}

/// Servers with no reasoning parser leave a model's reasoning at the start of its text.
fn without_inline_reasoning(text: &str) -> &str {
    match text.trim_start().strip_prefix("<think>") {
        Some(rest) => rest.split_once("</think>").map_or("", |(_, text)| text.trim_start()),
        None => text,
    }
}
