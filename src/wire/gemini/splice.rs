//! Several of Gemini's replies as one.

use serde_json::{Value, json};

use crate::wire::splice::{Edit, Hidden, Splice, Stage, put_first, remove_from};

const PARTS: &str = "/candidates/0/content/parts";

#[derive(Default)]
pub(super) struct GeminiSplicer {
    /// The parts of earlier replies that were not streamed.
    earlier: Vec<Value>,
}

impl Splice for GeminiSplicer {
    fn edit(&mut self, chunk: &mut Value, hidden: &Hidden) -> Edit {
        if !remove_calls(chunk, hidden) {
            return Edit::Kept;
        }
        if fill_if_empty(chunk) && self.stage(chunk) != Stage::Ending { Edit::Dropped } else { Edit::Changed }
    }

    /// A stream that was not asked for as events is an array of chunks.
    fn edit_whole(&mut self, reply: &mut Value, hidden: &Hidden) -> Edit {
        let chunks = match reply {
            Value::Array(chunks) => &mut chunks[..],
            whole => std::slice::from_mut(whole),
        };
        let mut is_changed = false;
        let mut has_put_earlier = false;
        for chunk in chunks {
            let had_hidden = remove_calls(chunk, hidden);
            let Some(Value::Array(parts)) = chunk.pointer(PARTS) else { continue };
            if std::mem::replace(&mut has_put_earlier, true) {
                self.earlier.extend_from_slice(parts);
            } else {
                is_changed |= put_first(&mut self.earlier, chunk, PARTS);
            }
            is_changed |= had_hidden;
            fill_if_empty(chunk);
        }
        Edit::changed_if(is_changed)
    }

    fn stage(&self, chunk: &Value) -> Stage {
        let mut parts = chunk.pointer(PARTS).and_then(Value::as_array).into_iter().flatten();
        if chunk["candidates"][0]["finishReason"].is_string() {
            Stage::Ending
        } else if parts.any(|part| part["functionCall"].is_object()) {
            Stage::Call
        } else {
            Stage::Content
        }
    }

    fn remove_ending(&self, chunk: &mut Value) -> bool {
        if let Some(Value::Object(candidate)) = chunk.pointer_mut("/candidates/0") {
            candidate.shift_remove("finishReason");
        }
        chunk.pointer(PARTS).and_then(Value::as_array).into_iter().flatten().any(|part| part["text"] != "")
    }

    /// Gemini CLI drops a reply that has a comment in it.
    fn keep_alive(&self) -> &'static str {
        ""
    }

    fn next_call(&mut self) {}
}

fn remove_calls(chunk: &mut Value, hidden: &Hidden) -> bool {
    remove_from(chunk, PARTS, |part| hidden.has(&part["functionCall"]["name"]))
}

/// Clients take a reply with no parts for a broken one. Says whether it had none.
fn fill_if_empty(chunk: &mut Value) -> bool {
    let empty = chunk.pointer_mut(PARTS).filter(|parts| parts[0].is_null());
    empty.map(|parts| *parts = json!([{ "text": "" }])).is_some()
}
