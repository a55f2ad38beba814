//! OpenAI's Responses.

use axum::http::StatusCode;
use foldlog::{Api, Route};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Body, Edit, Fields, Form, Numbering, OPENAI, OwnTools, Purpose, Rules, Splice, chat::Chat, is_own, remove_from,
    system_message,
};

const CAP: &str = "max_output_tokens";
/// With any of these, a part of the prompt or the reply is at the provider.
const STATE_FIELDS: [&str; 3] = ["previous_response_id", "conversation", "prompt"];
/// An `item_reference` is only a type and an id, so no longer entry need be read to find one.
const LONGEST_REFERENCE: usize = 200;
/// The tools that the provider runs, by how their types begin.
const HOSTED_TOOLS: [&str; 5] = ["web_search", "file_search", "code_interpreter", "image_generation", "mcp"];

pub struct Responses;

/// What is read of an item or a tool.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline<'a> {
    r#type: &'a str,
    role: &'a str,
    #[serde(borrow)]
    authorization: Option<&'a RawValue>,
    #[serde(borrow)]
    headers: Option<&'a RawValue>,
}

fn outline(json: &RawValue) -> Outline<'_> {
    serde_json::from_str(json.get()).unwrap_or_default()
}

impl Form for Responses {
    fn rules(&self) -> &'static Rules {
        &Rules {
            api: Api::Responses,
            provider: "openai",
            origin: OPENAI,
            list: "input",
            written: &["model", "instructions", "tools", CAP],
            splits_replies: true,
        }
    }

    fn purpose(&self, path: &str) -> Option<Purpose> {
        if path.ends_with("/responses/input_tokens") || path.ends_with("/responses/compact") {
            return Some(Purpose::Query);
        }
        path.ends_with("/responses").then_some(Purpose::Step)
    }

    fn system(&self, fields: &Fields) -> Option<String> {
        fields.get("instructions").map(system_message)
    }

    /// Tool definitions are logged, so a request with a key in one passes too.
    fn must_pass(&self, body: &Body) -> bool {
        let mut short = body.entries.iter().filter(|entry| entry.get().len() <= LONGEST_REFERENCE);
        STATE_FIELDS.iter().any(|name| body.fields.get(name).is_some())
            || body.fields.read("background") == Some(true)
            || short.any(|entry| outline(entry).r#type == "item_reference")
            || body.tools().into_iter().map(outline).any(|tool| tool.authorization.or(tool.headers).is_some())
    }

    /// Tools may also be an item among those that open the input.
    fn has_functions(&self, body: &Body) -> bool {
        let is_hosted = |tool: Outline| HOSTED_TOOLS.iter().any(|kind| tool.r#type.starts_with(kind));
        let mut opening = body.entries.iter().map(|entry| outline(entry)).take_while(|item| item.role != "user");
        !body.tools().into_iter().map(outline).all(is_hosted) || opening.any(|item| item.r#type == "additional_tools")
    }

    fn is_compaction(&self, entry: &RawValue) -> bool {
        outline(entry).r#type == "compaction"
    }

    /// The server behind a ChatGPT login does.
    fn refusable_cap(&self) -> Option<&'static str> {
        Some(CAP)
    }

    fn cap(&self, fields: &Fields) -> Option<u64> {
        fields.read(CAP)
    }

    fn set_cap(&self, fields: &mut Fields, _route: &Route, cap: Option<u64>) {
        fields.set(CAP, cap);
    }

    fn splice(&self, own: OwnTools) -> Box<dyn Splice> {
        Box::new(Events { own, ..Events::default() })
    }

    fn remove_calls(&self, reply: &mut Value, own: &OwnTools) -> bool {
        remove_from(reply, "/output", |item| is_own_call(item, own))
    }

    fn error(&self, status: StatusCode, message: &str) -> Value {
        Chat.error(status, message)
    }

    fn error_event(&self, error: Value) -> String {
        let mut error = error["error"].as_object().cloned().unwrap_or_default();
        if !error.get("code").is_some_and(Value::is_string) {
            error.insert("code".into(), "server_error".into());
        }
        let response = json!({ "object": "response", "status": "failed", "output": [], "error": error });
        format!("event: response.failed\ndata: {}\n\n", json!({ "type": "response.failed", "response": response }))
    }
}

#[derive(Default)]
struct Events {
    own: OwnTools,
    items: Numbering,
    /// The items that the client got from earlier calls, which the last event must list too.
    earlier: Vec<Value>,
    done: Vec<Value>,
    has_started: bool,
    is_continued: bool,
    next_sequence: u64,
}

impl Events {
    fn edit_ending(&mut self, event: &mut Value) {
        remove_from(event, "/response/output", |item| is_own_call(item, &self.own));
        if let Some(Value::Array(output)) = event.pointer_mut("/response/output") {
            // A server that leaves this list empty means the items that it has sent.
            if output.is_empty() {
                output.clone_from(&self.done);
            }
            output.splice(..0, self.earlier.iter().cloned());
        }
    }
}

impl Splice for Events {
    fn edit(&mut self, event: &mut Value) -> Edit {
        if self.is_preamble(event) && self.is_continued {
            return Edit::Dropped;
        }
        self.has_started = true;
        if is_own_call(&event["item"], &self.own) {
            self.items.hide(event, "output_index");
        }
        if self.items.renumber(event, "output_index") == Edit::Dropped {
            return Edit::Dropped;
        }
        if event["type"] == "response.output_item.done" {
            self.done.push(event["item"].clone());
        }
        let is_spliced = self.is_continued || !self.items.hidden.is_empty();
        if is_spliced && let Some(sequence) = event.get_mut("sequence_number") {
            *sequence = self.next_sequence.into();
        }
        if !self.is_ending(event) {
            self.next_sequence = event["sequence_number"].as_u64().unwrap_or(self.next_sequence).saturating_add(1);
        } else if is_spliced {
            self.edit_ending(event);
        }
        if is_spliced { Edit::Changed } else { Edit::Kept }
    }

    fn is_preamble(&self, event: &Value) -> bool {
        matches!(event["type"].as_str(), Some("response.created" | "response.queued" | "response.in_progress"))
    }

    fn is_ending(&self, event: &Value) -> bool {
        matches!(event["type"].as_str(), Some("response.completed" | "response.incomplete"))
    }

    fn next_call(&mut self) {
        self.items.next_call();
        self.earlier.append(&mut self.done);
        self.is_continued = self.has_started;
    }
}

fn is_own_call(item: &Value, own: &OwnTools) -> bool {
    item["type"] == "function_call" && is_own(&item["name"], own)
}
