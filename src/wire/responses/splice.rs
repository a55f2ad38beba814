//! Several responses as one.

use serde_json::{Value, json};

use crate::wire::splice::{Edit, Hidden, Numbering, Splice, Stage, put_first, remove_from};

#[derive(Default)]
pub(super) struct ResponsesSplicer {
    items: Numbering,
    /// The items that the client got from earlier calls, which the last event must list too.
    earlier: Vec<Value>,
    done: Vec<Value>,
    /// The id under which the client knows the response.
    id: Option<Value>,
    has_started: bool,
    is_continued: bool,
    next_sequence: u64,
}

impl ResponsesSplicer {
    fn edit_ending(&mut self, event: &mut Value, hidden: &Hidden) {
        remove_from(event, "/response/output", |item| is_hidden(item, hidden));
        if let Some(Value::Array(output)) = event.pointer_mut("/response/output") {
            // A server that leaves this list empty means the items that it has sent.
            if output.is_empty() {
                output.clone_from(&self.done);
            }
            output.splice(..0, self.earlier.iter().cloned());
        }
    }
}

impl Splice for ResponsesSplicer {
    fn edit(&mut self, event: &mut Value, hidden: &Hidden) -> Edit {
        let stage = self.stage(event);
        if stage == Stage::Preamble && self.is_continued {
            return Edit::Dropped;
        }
        self.has_started = true;
        if let Some(id) = event.pointer_mut("/response/id") {
            let first = self.id.get_or_insert_with(|| id.clone());
            id.clone_from(first);
        }
        if is_hidden(&event["item"], hidden) {
            self.items.hide(event, "output_index");
        }
        if self.items.renumber(event, "output_index") == Edit::Dropped || is_hidden(&event["item"], hidden) {
            return Edit::Dropped;
        }
        if event["type"] == "response.output_item.done" {
            self.done.push(event["item"].clone());
        }
        let is_spliced = self.is_continued || !self.items.hidden.is_empty();
        if is_spliced && let Some(sequence) = event.get_mut("sequence_number") {
            *sequence = self.next_sequence.into();
        }
        self.next_sequence = event["sequence_number"].as_u64().unwrap_or(self.next_sequence).saturating_add(1);
        if is_spliced && stage == Stage::Ending {
            self.edit_ending(event, hidden);
        }
        Edit::changed_if(is_spliced)
    }

    fn edit_whole(&mut self, reply: &mut Value, hidden: &Hidden) -> Edit {
        let had_hidden = remove_from(reply, "/output", |item| is_hidden(item, hidden));
        Edit::changed_if(put_first(&mut self.earlier, reply, "/output") || had_hidden)
    }

    fn stage(&self, event: &Value) -> Stage {
        match event["type"].as_str() {
            Some("response.created" | "response.queued" | "response.in_progress") => Stage::Preamble,
            Some("response.completed" | "response.incomplete") => Stage::Ending,
            _ if is_call(&event["item"]) => Stage::Call,
            _ => Stage::Content,
        }
    }

    /// Clients tell errors apart by their code here, and by their type in a refusal.
    fn error_event(&self, error: &Value) -> String {
        let mut error = error["error"].as_object().cloned().unwrap_or_default();
        let code = ["code", "type"].into_iter().find_map(|key| error.get(key)?.as_str()).unwrap_or("server_error");
        error.insert("code".into(), code.into());
        let response = json!({ "id": self.id, "object": "response", "status": "failed", "output": [], "error": error });
        let event = json!({ "type": "response.failed", "sequence_number": self.next_sequence, "response": response });
        format!("event: response.failed\ndata: {event}\n\n")
    }

    fn next_call(&mut self) {
        self.items.next_call();
        self.earlier.append(&mut self.done);
        self.is_continued = self.has_started;
    }
}

/// Whether it is a call that the client would answer.
fn is_call(item: &Value) -> bool {
    item["call_id"].is_string() && item["type"].as_str().is_some_and(|kind| kind.ends_with("_call"))
}

fn is_hidden(item: &Value, hidden: &Hidden) -> bool {
    is_call(item) && (hidden.all || hidden.has(&item["name"]))
}
