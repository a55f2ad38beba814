//! Anthropic's messages, as a server sees them.

use serde_json::{Value, json};

use super::{
    Anthropic,
    clouds::{COUNTER, CloudPath, VERSION_FIELD},
    splice::AnthropicSplicer,
};
use crate::{
    model::{
        Route, ThinkingRule, catalogue,
        json::{self, Object, Raw},
    },
    wire::{
        Asks, Message, PassReason, Pieces, Splice,
        served::{LateTools, Served, is_server_error},
    },
};

/// Anthropic refuses a smaller budget for thinking.
const LEAST_BUDGET: u64 = 1024;
const TOO_LARGE: u16 = 413;
const TOO_MANY_REQUESTS: u16 = 429;
const LATE_TOOLS_BETA: &str = "mid-conversation-tool-changes";

impl Served for Anthropic {
    fn origin(&self) -> &'static str {
        "https://api.anthropic.com"
    }

    /// OpenAI's threads have messages too.
    fn asks(&self, path: &str) -> Option<Asks> {
        if let Some(cloud) = CloudPath::parse(path) {
            return Some(if cloud.model? == COUNTER { Asks::Count } else { Asks::Step });
        }
        if path.ends_with("/messages/count_tokens") {
            return Some(Asks::Count);
        }
        (path.ends_with("/messages") && !path.contains("/threads/")).then_some(Asks::Step)
    }

    /// Bedrock serves other vendors' models at the same paths, in forms of their own.
    fn model(&self, path: &str, fields: &Object) -> Option<String> {
        match CloudPath::parse(path).and_then(|cloud| cloud.model) {
            Some(model) if model != COUNTER => fields.get(VERSION_FIELD).and(Some(model)),
            _ => fields.string("model"),
        }
    }

    /// In a thread, the provider has the earlier messages. If it compacts them itself, it reads only those since.
    fn must_pass(&self, body: &Pieces) -> Option<PassReason> {
        let compacts = body.fields.get("context_management").is_some_and(|edits| edits.get().contains("\"compact_"));
        body.fields.get("thread").map(|_| PassReason::Thread).or(compacts.then_some(PassReason::ProviderCompaction))
    }

    /// Of Anthropic's own tools, which have no schema, the client runs those for a shell, files and a screen.
    fn has_functions(&self, body: &Pieces) -> bool {
        let signs = ["\"input_schema\"", "\"bash_", "\"text_editor_", "\"computer_", "\"memory_"];
        body.tools.iter().any(|tool| signs.iter().any(|sign| tool.get().contains(sign)))
    }

    fn asks_for_summary(&self, body: &Pieces) -> bool {
        body.fields.get("compaction").is_some()
    }

    /// Old thinking is kept across an edit for the sake of a model that thinks on. Otherwise it can only be refused.
    fn adapt(&self, route: &mut Route, fields: &Object) {
        let thinking = fields.value("thinking");
        // A name that the catalogue does not know, such as a deployment's or an ARN, has the same rule by default.
        let is_claude = catalogue::find(&route.model).is_some_and(|found| found.model.name.starts_with("claude"));
        if is_claude && (thinking.is_null() || thinking["type"] == "disabled") {
            route.thinking = Some(ThinkingRule::Bound);
        }
    }

    fn has_output_format(&self, fields: &Object) -> bool {
        fields.get("output_format").is_some() || fields.value("output_config")["format"].is_object()
    }

    /// A budget for thinking must be under the cap, so it is lowered with it.
    fn with_cap<'a>(&self, fields: Object<'a>, cap: u64) -> Object<'a> {
        let mut thinking = fields.value("thinking");
        if thinking["budget_tokens"].as_u64() < Some(cap) {
            return fields.with("max_tokens", &cap);
        }
        let budget = (cap / 2).max(LEAST_BUDGET);
        thinking["budget_tokens"] = budget.into();
        fields.with("thinking", &thinking).with("max_tokens", &cap.max(budget + 1))
    }

    fn takes_late_tools(&self, _body: &Pieces, betas: &str) -> bool {
        betas.contains(LATE_TOOLS_BETA)
    }

    /// A deferred tool is no part of the cached prefix.
    fn late_tools(&self, definitions: &[Raw]) -> Option<LateTools> {
        let tools = || definitions.iter().filter_map(|definition| Object::parse(definition));
        let addition = |name| json!({ "type": "tool_addition", "tool": { "type": "tool_reference", "name": name } });
        let additions: Vec<_> = tools().map(|tool| addition(tool.string("name"))).collect();
        Some(LateTools {
            listed: tools().map(|tool| json::raw(&tool.with("defer_loading", &true))).collect(),
            message: Message::built(&json!({ "role": "system", "content": additions })),
        })
    }

    fn splice(&self) -> Box<dyn Splice> {
        Box::<AnthropicSplicer>::default()
    }

    fn output_counts(&self) -> &'static [&'static str] {
        &["/usage/output_tokens"]
    }

    fn error(&self, status: u16, message: &str) -> Value {
        let kind = match status {
            TOO_LARGE => "request_too_large",
            TOO_MANY_REQUESTS => "rate_limit_error",
            _ if is_server_error(status) => "api_error",
            _ => "invalid_request_error",
        };
        json!({ "type": "error", "error": { "type": kind, "message": message } })
    }
}
