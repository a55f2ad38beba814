//! Messages for agents that log in a form of their own, whichever provider they use.
//!
//! A session with Claude becomes Anthropic messages, which keep its signed thinking. Any other becomes OpenAI
//! chat messages, which keep reasoning as plain text.

use serde_json::{Value, json, value::RawValue};

use super::{Transcript, TranscriptEntry, body, source::RecordFault};
use crate::{
    model::{
        Api,
        json::{self, Object, Raw},
    },
    wire::Message,
};

pub(super) enum LoggedBlock {
    Text(String),
    /// An image or a document, in base64.
    File {
        media_type: String,
        data: String,
    },
    Reasoning {
        text: String,
        seal: Seal,
    },
    Call {
        id: String,
        name: String,
        arguments: Raw,
    },
}

/// What a provider needs in order to take its reasoning back.
pub(super) enum Seal {
    None,
    /// Anthropic's signature.
    Signature(String),
    /// Anthropic's encrypted thinking.
    Redacted(String),
    /// Another provider's encrypted reasoning or signature.
    Other,
}

impl LoggedBlock {
    pub(super) fn call(id: String, name: String, arguments: Option<&RawValue>) -> Self {
        Self::Call { id, name, arguments: arguments.map_or_else(|| json::raw(&json!({})), ToOwned::to_owned) }
    }
}

impl Transcript {
    pub(super) fn push_input(
        &mut self,
        blocks: Vec<LoggedBlock>,
        injected: bool,
    ) -> Result<&mut TranscriptEntry, RecordFault> {
        let content: Vec<_> = blocks.into_iter().filter_map(|block| self.content(block)).collect();
        Ok(self.push(Message::from_value(&json!({ "role": "user", "content": content }))?, injected))
    }

    pub(super) fn push_reply(&mut self, blocks: Vec<LoggedBlock>) -> Result<&mut TranscriptEntry, RecordFault> {
        let reply = if self.is_anthropic() { self.anthropic_reply(blocks) } else { self.chat_reply(blocks) };
        Ok(self.push(Message::parse(json::raw(&reply).get())?, false))
    }

    pub(super) fn push_result(
        &mut self,
        id: &str,
        blocks: Vec<LoggedBlock>,
        failed: bool,
    ) -> Result<&mut TranscriptEntry, RecordFault> {
        let message = if self.is_anthropic() {
            let content: Vec<_> = blocks.into_iter().filter_map(|block| self.content(block)).collect();
            let result = json!({ "type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed });
            Message::from_value(&json!({ "role": "user", "content": [result] }))?
        } else {
            let mut texts = Vec::new();
            for block in blocks {
                if let LoggedBlock::Text(text) = block {
                    texts.push(text);
                } else {
                    self.left_out.add("images and files in results", 1);
                    texts.push("[image or file]".into());
                }
            }
            Message::from_value(&json!({ "role": "tool", "tool_call_id": id, "content": texts.join("\n") }))?
        };
        Ok(self.push(message, false))
    }

    /// Adds a tool that has a `name`, a `description` and `parameters`.
    pub(super) fn push_tool(&mut self, tool: &Object) -> Result<(), RecordFault> {
        let named = Object::default().with("name", &tool.get("name")).with_some("description", tool.get("description"));
        let definition = if self.is_anthropic() {
            named.with("input_schema", &tool.get("parameters"))
        } else {
            Object::default()
                .with("type", "function")
                .with("function", &named.with_some("parameters", tool.get("parameters")))
        };
        self.tools.push(body::tool(&json::raw(&definition))?);
        Ok(())
    }

    fn is_anthropic(&self) -> bool {
        self.api == Some(Api::Anthropic)
    }

    fn anthropic_reply(&mut self, blocks: Vec<LoggedBlock>) -> Object<'static> {
        let mut content = Vec::new();
        for block in blocks {
            match block {
                LoggedBlock::Reasoning { text, seal: Seal::Signature(signature) } => {
                    content.push(json::raw(&json!({ "type": "thinking", "thinking": text, "signature": signature })));
                }
                LoggedBlock::Reasoning { seal: Seal::Redacted(data), .. } => {
                    content.push(json::raw(&json!({ "type": "redacted_thinking", "data": data })));
                }
                LoggedBlock::Reasoning { .. } => self.left_out.add("thinking that Anthropic did not sign", 1),
                LoggedBlock::Call { id, name, arguments } => {
                    let call = Object::default().with("type", "tool_use").with("id", &id).with("name", &name);
                    content.push(json::raw(&call.with("input", &arguments)));
                }
                block => content.extend(self.content(block).as_ref().map(json::raw)),
            }
        }
        Object::default().with("role", "assistant").with("content", &content)
    }

    fn chat_reply(&mut self, blocks: Vec<LoggedBlock>) -> Object<'static> {
        let mut texts = Vec::new();
        let mut reasoning = Vec::new();
        let mut calls = Vec::new();
        for block in blocks {
            match block {
                LoggedBlock::Text(text) => texts.push(text),
                LoggedBlock::File { .. } => self.left_out.add("images and files in replies", 1),
                LoggedBlock::Reasoning { text, seal } => {
                    self.left_out
                        .add("signed or encrypted copies of reasoning", usize::from(!matches!(seal, Seal::None)));
                    reasoning.push(text);
                }
                LoggedBlock::Call { id, name, arguments } => {
                    // A log may be indented, and the model's arguments were not.
                    let arguments = json::compact(arguments.get()).unwrap_or(arguments);
                    let function = json!({ "name": name, "arguments": arguments.get() });
                    calls.push(json!({ "id": id, "type": "function", "function": function }));
                }
            }
        }
        let only_calls = texts.is_empty() && !calls.is_empty();
        let mut reply =
            Object::default().with("role", "assistant").with("content", &(!only_calls).then(|| texts.join("\n")));
        if !reasoning.is_empty() {
            reply = reply.with("reasoning_content", &reasoning.join("\n"));
        }
        if calls.is_empty() { reply } else { reply.with("tool_calls", &calls) }
    }

    /// A text or a file as a block of content. Anthropic refuses an empty text.
    fn content(&self, block: LoggedBlock) -> Option<Value> {
        match block {
            LoggedBlock::Text(text) if !text.is_empty() => Some(json!({ "type": "text", "text": text })),
            LoggedBlock::File { media_type, data } if self.is_anthropic() => {
                let kind = if media_type.starts_with("image/") { "image" } else { "document" };
                Some(json!({ "type": kind, "source": { "type": "base64", "media_type": media_type, "data": data } }))
            }
            LoggedBlock::File { media_type, data } => {
                let url = format!("data:{media_type};base64,{data}");
                Some(if media_type.starts_with("image/") {
                    json!({ "type": "image_url", "image_url": { "url": url } })
                } else {
                    json!({ "type": "file", "file": { "filename": "attachment", "file_data": url } })
                })
            }
            _ => None,
        }
    }
}
