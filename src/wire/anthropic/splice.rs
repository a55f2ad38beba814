//! Several of Anthropic's replies as one.

use serde_json::{Map, Value};

use crate::wire::splice::{Edit, Hidden, Numbering, Splice, Stage, put_first, remove_from};

#[derive(Default)]
pub(super) struct AnthropicSplicer {
    blocks: Numbering,
    /// The blocks of earlier replies that were not streamed.
    earlier: Vec<Value>,
    has_started: bool,
    has_clients_call: bool,
    /// The usage in a `message_start` that the client did not get.
    usage: Option<Map<String, Value>>,
}

impl AnthropicSplicer {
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

impl Splice for AnthropicSplicer {
    fn edit(&mut self, event: &mut Value, hidden: &Hidden) -> Edit {
        match event["type"].as_str() {
            Some("message_start") if self.has_started => {
                self.usage = event["message"]["usage"].as_object().cloned();
                return Edit::Dropped;
            }
            Some("message_start") => self.has_started = true,
            Some("message_delta") => return self.edit_ending(event),
            _ if is_hidden(&event["content_block"], hidden) => self.blocks.hide(event, "index"),
            _ => self.has_clients_call |= is_call(&event["content_block"]),
        }
        self.blocks.renumber(event, "index")
    }

    fn edit_whole(&mut self, reply: &mut Value, hidden: &Hidden) -> Edit {
        let had_hidden = remove_from(reply, "/content", |block| is_hidden(block, hidden));
        if had_hidden && !reply["content"].as_array().into_iter().flatten().any(is_call) {
            end_without_calls(reply);
        }
        Edit::changed_if(put_first(&mut self.earlier, reply, "/content") || had_hidden)
    }

    fn stage(&self, event: &Value) -> Stage {
        match event["type"].as_str() {
            Some("message_start" | "ping") => Stage::Preamble,
            Some("message_stop") => Stage::Ending,
            _ if event["delta"]["stop_reason"].is_string() => Stage::Ending,
            _ if is_call(&event["content_block"]) => Stage::Call,
            _ => Stage::Content,
        }
    }

    fn error_event(&self, error: &Value) -> String {
        format!("event: error\ndata: {error}\n\n")
    }

    fn next_call(&mut self) {
        self.blocks.next_call();
    }
}

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

fn is_hidden(block: &Value, hidden: &Hidden) -> bool {
    is_call(block) && hidden.has(&block["name"])
}

fn end_without_calls(holder: &mut Value) {
    if holder["stop_reason"] == "tool_use" {
        holder["stop_reason"] = "end_turn".into();
    }
}
