//! A provider's whole reply, and what its reason to stop means.

use serde_json::{Value, value::RawValue};

use super::{Message, form, part::shape};
use crate::model::{Api, MessageError, Usage, json::Object};

/// A model's reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The assistant message as the provider wrote it, ready to append.
    pub message: Message,
    /// What the call used, if the provider said.
    pub usage: Option<Usage>,
    /// Why the model stopped, in the provider's word, such as `stop`, `length` or `tool_use`.
    pub finish_reason: Option<String>,
    /// Whether the message is marked as a refusal.
    pub(crate) refused: bool,
}

/// How a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Complete,
    /// It reached the cap, or filled the window.
    Truncated,
    ToolCall,
    /// The model declined, or a filter stopped it.
    Refused,
    /// The server gave up part of the way through, and may do better next time.
    Broken,
    /// The set of reasons keeps growing.
    Unknown,
}

impl Reply {
    /// Reads the body of a response that was not streamed. The message is taken out of its envelope,
    /// which a provider would refuse in a later request.
    pub fn parse(api: Api, body: &str) -> Result<Self, MessageError> {
        let body: &RawValue = serde_json::from_str(body)?;
        form(api).read_reply(&Object::parse(body).unwrap_or_default())
    }

    pub(super) fn new(
        message: Option<&RawValue>,
        usage: Option<&RawValue>,
        finish_reason: Option<String>,
    ) -> Result<Self, MessageError> {
        let message = Message::parse(message.ok_or_else(|| shape("it holds no message"))?.get())?;
        let usage = usage.and_then(|usage| Usage::from_json(&serde_json::from_str(usage.get()).ok()?));
        Ok(Self { message, usage, finish_reason, refused: false })
    }

    /// Whether the provider has only paused, as Anthropic does in long work with its own tools. Log the reply, and
    /// take another step.
    pub fn is_paused(&self) -> bool {
        self.finish_reason.as_deref() == Some("pause_turn")
    }

    /// Whether it reached the cap or filled the window. Its calls may be incomplete then, and must not be run.
    pub fn is_cut_off(&self) -> bool {
        self.ending() == Ending::Truncated
    }

    /// What the finish reason means. Gateways pass one form's words on in another, so there is one list.
    pub(crate) fn ending(&self) -> Ending {
        match self.finish_reason.as_deref().unwrap_or_default().to_lowercase().as_str() {
            "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "completed" => Ending::Complete,
            "length" | "model_length" | "max_tokens" | "max_output_tokens" | "model_context_window_exceeded" => {
                Ending::Truncated
            }
            "tool_calls" | "function_call" | "tool_use" | "pause_turn" => Ending::ToolCall,
            "malformed_function_call" | "unexpected_tool_call" => Ending::ToolCall,
            "refusal" | "content_filter" | "content_filtered" | "guardrail_intervened" | "sensitive" => Ending::Refused,
            "safety" | "recitation" | "blocklist" | "prohibited_content" | "spii" => Ending::Refused,
            "error" | "abort" | "aborted" | "cancelled" | "network_error" => Ending::Broken,
            "insufficient_system_resource" | "server_timeout" => Ending::Broken,
            _ => Ending::Unknown,
        }
    }
}

/// Whether an event, or a whole body sent with status 200, is an error.
pub(crate) fn is_error(api: Api, json: &Value) -> bool {
    // Servers that offer several forms report errors in the same way in each.
    has_error_at(json, "/error")
        || has_error_at(json, "/0/error")
        || json["type"] == "error"
        || json["object"] == "error"
        || json["base_resp"]["status_code"].as_u64().is_some_and(|code| code != 0)
        || form(api).is_error(json)
}

pub(super) fn has_error_at(json: &Value, pointer: &str) -> bool {
    json.pointer(pointer).is_some_and(|error| !error.is_null() && error != "" && error != false)
}
