//! Several chat completions as one.

use std::collections::HashSet;

use serde_json::Value;

use crate::wire::splice::{Edit, Hidden, Numbering, Splice, Stage, remove_from};

const FINISH_REASON: &str = "/choices/0/finish_reason";
const DELTA: &str = "/choices/0/delta";
/// The fields of a message that hold text.
const TEXTS: [&str; 3] = ["content", "reasoning_content", "reasoning"];
/// Goes between the words of two calls, which a client gets as one string.
const GAP: &str = "\n\n";

#[derive(Default)]
pub(super) struct ChatSplicer {
    calls: Numbering,
    /// The `index` of each call whose latest piece was hidden. Some servers give every call the same.
    hidden_calls: HashSet<Option<u64>>,
    has_hidden_call: bool,
    has_clients_call: bool,
    /// The id of the first chunk, which clients expect of all.
    id: Option<Value>,
    has_started: bool,
    is_continued: bool,
    has_words: bool,
    needs_gap: bool,
    /// Each of `TEXTS` in the earlier replies that were not streamed.
    earlier: [String; TEXTS.len()],
}

impl ChatSplicer {
    /// Whether the client is to get this piece of a call.
    fn keeps(&mut self, piece: &mut Value, hidden: &Hidden) -> bool {
        let index = piece["index"].as_u64();
        let name = name_of(piece);
        if name.as_str().is_some_and(|name| !name.is_empty()) {
            if hidden.has(name) {
                self.hidden_calls.insert(index);
                self.calls.hide(piece, "index");
                self.has_hidden_call = true;
            } else if self.hidden_calls.remove(&index) {
                self.calls.hidden.remove(&index.unwrap_or_default());
            }
        }
        if hidden.all || self.hidden_calls.contains(&index) {
            return false;
        }
        self.has_clients_call = true;
        self.calls.renumber(piece, "index");
        true
    }
}

impl Splice for ChatSplicer {
    fn edit(&mut self, chunk: &mut Value, hidden: &Hidden) -> Edit {
        self.has_started |= chunk["choices"][0].is_object();
        if let Some(id) = chunk.get_mut("id").filter(|id| **id != "") {
            let first = self.id.get_or_insert_with(|| id.clone());
            if self.is_continued {
                id.clone_from(first);
            }
        }
        if let Some(Value::Object(delta)) = chunk.pointer_mut(DELTA) {
            // Some clients join every string of the deltas, the role too.
            if self.is_continued {
                delta.shift_remove("role");
            }
            if let Some(Value::String(words)) = delta.get_mut("content").filter(|words| **words != "") {
                self.has_words = true;
                if std::mem::take(&mut self.needs_gap) {
                    words.insert_str(0, GAP);
                }
            }
            if let Some(Value::Array(pieces)) = delta.get_mut("tool_calls") {
                pieces.retain_mut(|piece| self.keeps(piece, hidden));
            }
        }
        if self.has_hidden_call {
            chunk.pointer_mut(DELTA).map(remove_empty_calls);
            if !self.has_clients_call {
                end_without_calls(chunk);
            }
        }
        Edit::changed_if(self.is_continued || self.has_hidden_call)
    }

    fn edit_whole(&mut self, reply: &mut Value, hidden: &Hidden) -> Edit {
        let mut is_changed = remove_from(reply, "/choices/0/message/tool_calls", |call| hidden.has(name_of(call)));
        if is_changed && reply.pointer_mut("/choices/0/message").is_some_and(remove_empty_calls) {
            end_without_calls(reply);
        }
        let Some(Value::Object(message)) = reply.pointer_mut("/choices/0/message") else { return Edit::Kept };
        for (key, earlier) in TEXTS.into_iter().zip(&mut self.earlier) {
            let own = match message.get(key).unwrap_or(&Value::Null) {
                Value::String(text) => text.as_str(),
                Value::Null => "",
                _ => continue,
            };
            let had_any = !earlier.is_empty();
            earlier.extend([if had_any && !own.is_empty() { GAP } else { "" }, own]);
            if had_any {
                message.insert(key.into(), earlier.as_str().into());
                is_changed = true;
            }
        }
        Edit::changed_if(is_changed)
    }

    fn stage(&self, chunk: &Value) -> Stage {
        let delta = &chunk["choices"][0]["delta"];
        if chunk.pointer(FINISH_REASON).and_then(Value::as_str).is_some_and(|reason| !reason.is_empty()) {
            Stage::Ending
        } else if delta["tool_calls"][0].is_object() {
            Stage::Call
        } else if has_content(delta) {
            Stage::Content
        } else {
            Stage::Preamble
        }
    }

    fn remove_ending(&self, chunk: &mut Value) -> bool {
        chunk.pointer_mut(FINISH_REASON).map(Value::take);
        chunk.get_mut("usage").map(Value::take);
        has_content(&chunk["choices"][0]["delta"])
    }

    fn next_call(&mut self) {
        self.calls.next_call();
        self.hidden_calls.clear();
        self.has_hidden_call = false;
        self.is_continued = self.has_started;
        self.needs_gap = self.has_words;
    }
}

/// A call is of a function, or of a tool that takes free text.
fn name_of(call: &Value) -> &Value {
    call.pointer("/custom/name").unwrap_or(&call["function"]["name"])
}

fn has_content(delta: &Value) -> bool {
    delta.as_object().into_iter().flatten().any(|(name, value)| name != "role" && !value.is_null() && value != "")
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
