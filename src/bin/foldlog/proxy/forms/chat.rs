//! OpenAI's chat completions.

use std::collections::HashSet;

use axum::http::StatusCode;
use foldlog::{Api, CapField, Route};
use serde_json::{Value, json};

use super::{Body, Edit, Fields, Form, Numbering, OPENAI, OwnTools, Purpose, Rules, Splice, is_own, remove_from};

const OLD_CAP: &str = "max_tokens";
const NEW_CAP: &str = "max_completion_tokens";
const FINISH_REASON: &str = "/choices/0/finish_reason";

pub struct Chat;

impl Form for Chat {
    fn rules(&self) -> &'static Rules {
        &Rules {
            api: Api::OpenAi,
            provider: "openai",
            origin: OPENAI,
            list: "messages",
            written: &["model", "tools", OLD_CAP, NEW_CAP],
            splits_replies: false,
        }
    }

    fn purpose(&self, path: &str) -> Option<Purpose> {
        path.ends_with("/chat/completions").then_some(Purpose::Step)
    }

    fn system(&self, _fields: &Fields) -> Option<String> {
        None
    }

    /// `functions` is the form that came before `tools`, and cannot be mixed with it.
    fn must_pass(&self, body: &Body) -> bool {
        body.fields.read::<u64>("n") > Some(1) || body.fields.get("functions").is_some()
    }

    fn has_functions(&self, body: &Body) -> bool {
        !body.tools().is_empty()
    }

    fn cap(&self, fields: &Fields) -> Option<u64> {
        fields.read(NEW_CAP).or(fields.read(OLD_CAP))
    }

    fn set_cap(&self, fields: &mut Fields, route: &Route, cap: Option<u64>) {
        fields.set(if route.cap_field == CapField::MaxTokens { OLD_CAP } else { NEW_CAP }, cap);
    }

    fn reconcile(&self, route: &mut Route, fields: &mut Fields) {
        if fields.get(NEW_CAP).is_some() {
            route.cap_field = CapField::MaxCompletionTokens;
        } else if fields.get(OLD_CAP).is_some() {
            route.cap_field = CapField::MaxTokens;
        }
    }

    fn splice(&self, own: OwnTools) -> Box<dyn Splice> {
        Box::new(Chunks { own, ..Chunks::default() })
    }

    fn remove_calls(&self, reply: &mut Value, own: &OwnTools) -> bool {
        if !remove_from(reply, "/choices/0/message/tool_calls", |call| is_own(&call["function"]["name"], own)) {
            return false;
        }
        if reply.pointer_mut("/choices/0/message").is_some_and(remove_empty_calls) {
            end_without_calls(reply);
        }
        true
    }

    fn error(&self, status: StatusCode, message: &str) -> Value {
        let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({ "error": { "message": message, "type": kind, "param": null, "code": null } })
    }
}

#[derive(Default)]
struct Chunks {
    own: OwnTools,
    calls: Numbering,
    /// The `index` of each call whose latest piece was the proxy's. Some servers give every call the same.
    own_calls: HashSet<Option<u64>>,
    has_hidden_call: bool,
    has_clients_call: bool,
    /// The id of the first chunk, which clients expect of all.
    id: Option<Value>,
    has_started: bool,
    is_continued: bool,
}

impl Chunks {
    /// Whether the client is to get this piece of a call.
    fn keeps(&mut self, piece: &mut Value) -> bool {
        let index = piece["index"].as_u64();
        let name = &piece["function"]["name"];
        if is_own(name, &self.own) {
            self.own_calls.insert(index);
            self.calls.hide(piece, "index");
            self.has_hidden_call = true;
        } else if name.as_str().is_some_and(|name| !name.is_empty()) && self.own_calls.remove(&index) {
            self.calls.hidden.remove(&index.unwrap_or_default());
        }
        if self.own_calls.contains(&index) {
            return false;
        }
        self.has_clients_call = true;
        self.calls.renumber(piece, "index");
        true
    }
}

impl Splice for Chunks {
    fn edit(&mut self, chunk: &mut Value) -> Edit {
        self.has_started |= chunk["choices"][0].is_object();
        if let Some(id) = chunk.get_mut("id").filter(|id| **id != "") {
            let first = self.id.get_or_insert_with(|| id.clone());
            if self.is_continued {
                id.clone_from(first);
            }
        }
        if let Some(Value::Object(delta)) = chunk.pointer_mut("/choices/0/delta") {
            // Some clients join every string of the deltas, the role too.
            if self.is_continued {
                delta.shift_remove("role");
            }
            if let Some(Value::Array(pieces)) = delta.get_mut("tool_calls") {
                pieces.retain_mut(|piece| self.keeps(piece));
            }
        }
        if self.has_hidden_call {
            chunk.pointer_mut("/choices/0/delta").map(remove_empty_calls);
            if !self.has_clients_call {
                end_without_calls(chunk);
            }
        }
        if self.is_continued || self.has_hidden_call { Edit::Changed } else { Edit::Kept }
    }

    fn is_preamble(&self, chunk: &Value) -> bool {
        let mut delta = chunk["choices"][0]["delta"].as_object().into_iter().flatten();
        !self.is_ending(chunk) && delta.all(|(name, value)| name == "role" || value.is_null() || value == "")
    }

    fn is_ending(&self, chunk: &Value) -> bool {
        chunk.pointer(FINISH_REASON).and_then(Value::as_str).is_some_and(|reason| !reason.is_empty())
    }

    fn next_call(&mut self) {
        self.calls.next_call();
        self.own_calls.clear();
        self.has_hidden_call = false;
        self.is_continued = self.has_started;
    }
}

/// Removes a list of calls that has none, and says whether it did.
fn remove_empty_calls(message: &mut Value) -> bool {
    let is_empty = message["tool_calls"].as_array().is_some_and(Vec::is_empty);
    is_empty && message.as_object_mut().and_then(|fields| fields.shift_remove("tool_calls")).is_some()
}

fn end_without_calls(reply: &mut Value) {
    if let Some(reason) = reply.pointer_mut(FINISH_REASON).filter(|reason| **reason == "tool_calls") {
        *reason = "stop".into();
    }
}
