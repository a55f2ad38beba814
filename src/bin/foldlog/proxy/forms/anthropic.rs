//! Anthropic's messages.

use axum::http::StatusCode;
use foldlog::{Api, Route, ThinkingRule};
use serde_json::{Map, Value, json};

use super::{
    ANTHROPIC, Body, Edit, Fields, Form, Numbering, OwnTools, Purpose, Rules, Splice, is_own, remove_from,
    system_message,
};

const CAP: &str = "max_tokens";
/// Anthropic refuses a smaller budget for thinking.
const LEAST_BUDGET: u64 = 1024;

pub struct Anthropic;

impl Form for Anthropic {
    fn rules(&self) -> &'static Rules {
        &Rules {
            api: Api::Anthropic,
            provider: "anthropic",
            origin: ANTHROPIC,
            list: "messages",
            written: &["model", "system", "tools", CAP],
            splits_replies: false,
        }
    }

    /// OpenAI's threads have messages too.
    fn purpose(&self, path: &str) -> Option<Purpose> {
        if path.ends_with("/messages/count_tokens") {
            return Some(Purpose::Query);
        }
        (path.ends_with("/messages") && !path.contains("/threads/")).then_some(Purpose::Step)
    }

    fn system(&self, fields: &Fields) -> Option<String> {
        fields.get("system").map(system_message)
    }

    fn must_pass(&self, _body: &Body) -> bool {
        false
    }

    /// Of Anthropic's own tools, which have no schema, the client runs those for a shell, files and a screen.
    fn has_functions(&self, body: &Body) -> bool {
        let signs = ["\"input_schema\"", "\"bash_", "\"text_editor_", "\"computer_", "\"memory_"];
        body.fields.get("tools").is_some_and(|tools| signs.iter().any(|sign| tools.get().contains(sign)))
    }

    fn cap(&self, fields: &Fields) -> Option<u64> {
        fields.read(CAP)
    }

    fn set_cap(&self, fields: &mut Fields, _route: &Route, cap: Option<u64>) {
        fields.set(CAP, cap);
    }

    /// A budget for thinking must be under the cap, so it is lowered with it.
    fn reconcile(&self, route: &mut Route, fields: &mut Fields) {
        let mut thinking: Value = fields.read("thinking").unwrap_or_default();
        // Old thinking is kept across an edit for the sake of a model that thinks on. Otherwise it can only be refused.
        if route.model.contains("claude") && (thinking.is_null() || thinking["type"] == "disabled") {
            route.thinking = Some(ThinkingRule::Bound);
        }
        let Some(cap) = route.max_output.filter(|cap| Some(*cap) < self.cap(fields)) else { return };
        if thinking["budget_tokens"].as_u64() >= Some(cap) {
            let budget = (cap / 2).max(LEAST_BUDGET);
            thinking["budget_tokens"] = budget.into();
            route.max_output = Some(cap.max(budget + 1));
            fields.set("thinking", Some(thinking));
        }
    }

    fn splice(&self, own: OwnTools) -> Box<dyn Splice> {
        Box::new(Events { own, ..Events::default() })
    }

    fn remove_calls(&self, reply: &mut Value, own: &OwnTools) -> bool {
        if !remove_from(reply, "/content", |block| is_own_call(block, own)) {
            return false;
        }
        if !reply["content"].as_array().into_iter().flatten().any(is_call) {
            end_without_calls(reply);
        }
        true
    }

    fn error(&self, status: StatusCode, message: &str) -> Value {
        let kind = match status {
            StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
            _ if status.is_server_error() => "api_error",
            _ => "invalid_request_error",
        };
        json!({ "type": "error", "error": { "type": kind, "message": message } })
    }

    fn error_event(&self, error: Value) -> String {
        format!("event: error\ndata: {error}\n\n")
    }
}

#[derive(Default)]
struct Events {
    own: OwnTools,
    blocks: Numbering,
    has_started: bool,
    has_clients_call: bool,
    /// The usage in a `message_start` that the client did not get.
    usage: Option<Map<String, Value>>,
}

impl Events {
    /// The client is told of the last call's prompt, by which it decides whether to compact.
    fn edit_ending(&mut self, event: &mut Value) -> Edit {
        let mut edit = Edit::Kept;
        if let Some(mut usage) = self.usage.clone() {
            let latest = event["usage"].as_object().cloned().unwrap_or_default();
            usage.extend(latest.into_iter().filter(|(_, count)| !count.is_null()));
            event["usage"] = usage.into();
            edit = Edit::Changed;
        }
        if !self.blocks.hidden.is_empty() && !self.has_clients_call {
            end_without_calls(&mut event["delta"]);
            edit = Edit::Changed;
        }
        edit
    }
}

impl Splice for Events {
    fn edit(&mut self, event: &mut Value) -> Edit {
        match event["type"].as_str() {
            Some("message_start") if self.has_started => {
                self.usage = event["message"]["usage"].as_object().cloned();
                return Edit::Dropped;
            }
            Some("message_start") => self.has_started = true,
            Some("message_delta") => return self.edit_ending(event),
            _ if is_own_call(&event["content_block"], &self.own) => self.blocks.hide(event, "index"),
            _ => self.has_clients_call |= is_call(&event["content_block"]),
        }
        self.blocks.renumber(event, "index")
    }

    fn is_preamble(&self, event: &Value) -> bool {
        event["type"] == "message_start" || event["type"] == "ping"
    }

    fn is_ending(&self, event: &Value) -> bool {
        event["delta"]["stop_reason"].is_string() || event["type"] == "message_stop"
    }

    fn next_call(&mut self) {
        self.blocks.next_call();
    }
}

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

fn is_own_call(block: &Value, own: &OwnTools) -> bool {
    is_call(block) && is_own(&block["name"], own)
}

fn end_without_calls(holder: &mut Value) {
    if holder["stop_reason"] == "tool_use" {
        holder["stop_reason"] = "end_turn".into();
    }
}
