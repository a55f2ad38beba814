//! What models and hosts write in each form, sound or broken.

use fastrand::Rng;
use foldlog::{Api, Message};
use serde_json::{Value, json};

use crate::{
    provider::thinking_after,
    rig::image,
    strict::{self, items},
};

pub const ALL_FORMS: [Api; 4] = [Api::OpenAi, Api::Anthropic, Api::Responses, Api::Gemini];

pub struct Writer<'a> {
    pub api: Api,
    pub rng: &'a mut Rng,
}

/// What a reply says.
pub struct Says {
    pub thinking: Option<String>,
    pub text: Option<String>,
    /// The name and arguments of each call.
    pub calls: Vec<(&'static str, Value)>,
}

fn message(json: Value) -> Message {
    Message::from_value(&json).unwrap()
}

impl Writer<'_> {
    fn slips(&mut self) -> bool {
        self.rng.u8(..25) == 0
    }

    fn images(&self, count: usize) -> Vec<Value> {
        let image = match self.api {
            Api::Responses => json!({ "type": "input_image", "image_url": "data:image/png;base64,AAAA" }),
            Api::Gemini => json!({ "inlineData": { "mimeType": "image/png", "data": "AAAA" } }),
            api => image(api, "AAAA"),
        };
        vec![image; count]
    }

    fn text_block(&self, text: &str) -> Value {
        match self.api {
            Api::Responses => json!({ "type": "input_text", "text": text }),
            Api::Gemini => json!({ "text": text }),
            _ => json!({ "type": "text", "text": text }),
        }
    }

    pub fn user(&mut self, text: &str, images: usize) -> Message {
        let mut blocks = [vec![self.text_block(text)], self.images(images)].concat();
        if self.api == Api::Anthropic && self.rng.bool() {
            let ttl = if self.rng.bool() { "5m" } else { "1h" };
            blocks[0]["cache_control"] = json!({ "type": "ephemeral", "ttl": ttl });
        }
        if self.slips() {
            blocks.push(self.text_block(""));
        }
        message(json!({ "role": "user", if self.api == Api::Gemini { "parts" } else { "content" }: blocks }))
    }

    pub fn result(&mut self, id: &str, text: &str) -> Message {
        if self.slips() {
            let sound = Message::tool_result(self.api, id, format!("{text}HALF"));
            return Message::parse(&sound.json().replace("HALF", r"\ud83d")).unwrap();
        }
        let content = match self.rng.u8(..40) {
            0 => Value::Null,
            1 | 2 if self.api != Api::OpenAi => [vec![self.text_block(text)], self.images(1)].concat().into(),
            _ => return Message::tool_result(self.api, id, text),
        };
        message(match self.api {
            Api::OpenAi => json!({ "role": "tool", "tool_call_id": id, "content": content }),
            Api::Anthropic => {
                json!({ "role": "user", "content": [{ "type": "tool_result", "tool_use_id": id, "content": content }] })
            }
            Api::Responses => json!({ "type": "function_call_output", "call_id": id, "output": content }),
            _ => {
                let response = json!({ "id": id, "name": id, "response": content[0], "parts": self.images(1) });
                json!({ "role": "user", "parts": [{ "functionResponse": response }] })
            }
        })
    }

    /// The reply to the request `body`. `serial` makes the ids that the server gives unique.
    pub fn reply(&mut self, says: Says, body: &Value, serial: usize) -> Message {
        let Says { thinking, text, calls } = says;
        let mut blocks = Vec::new();
        let calls = calls.into_iter().enumerate().map(|(index, (name, arguments))| self.call(index, name, arguments));
        let calls: Vec<_> = calls.collect();
        match self.api {
            Api::OpenAi => {
                let mut reply = json!({ "role": "assistant", "content": text });
                if !calls.is_empty() || self.slips() {
                    reply["tool_calls"] = calls.into();
                }
                if let Some(thinking) = thinking {
                    reply["reasoning_content"] = thinking.into();
                }
                message(reply)
            }
            Api::Anthropic => {
                let latest = items(&body["messages"]).filter(|message| message["role"] == "assistant").last();
                for call in latest.into_iter().flat_map(|reply| items(&reply["content"])) {
                    if call["type"] == "server_tool_use" {
                        blocks.push(
                            json!({ "type": "web_search_tool_result", "tool_use_id": call["id"], "content": [] }),
                        );
                    }
                }
                blocks.extend(text.or_else(|| self.slips().then(String::new)).map(|text| self.text_block(&text)));
                if !calls.is_empty() && self.slips() {
                    let id = format!("srv{serial}x");
                    blocks.push(json!({ "type": "server_tool_use", "id": id, "name": "web_search", "input": {} }));
                }
                let reply = message(json!({ "role": "assistant", "content": ([blocks, calls].concat()) }));
                thinking.map_or(reply.clone(), |thinking| thinking_after(&reply, body, &thinking))
            }
            Api::Responses => {
                let said = |text| json!([{ "type": "output_text", "text": text }]);
                blocks
                    .extend(text.map(|text| json!({ "type": "message", "role": "assistant", "content": said(text) })));
                blocks.extend(calls);
                if let Some(thinking) = thinking {
                    let summary = json!([{ "type": "summary_text", "text": thinking }]);
                    blocks.insert(0, json!({ "type": "reasoning", "summary": summary, "encrypted_content": "c2ln" }));
                    for (index, item) in blocks.iter_mut().enumerate() {
                        item["id"] = strict::item_id("item", serial, true, index).into();
                    }
                }
                message(blocks.into())
            }
            _ => {
                blocks.extend(thinking.map(|thinking| json!({ "text": thinking, "thought": true })));
                blocks.extend(text.or_else(|| self.slips().then(String::new)).map(|text| self.text_block(&text)));
                message(json!({ "role": "model", "parts": ([blocks, calls].concat()) }))
            }
        }
    }

    /// Ids begin again with each reply, as some servers' do.
    fn call(&mut self, index: usize, name: &str, mut arguments: Value) -> Value {
        let id =
            if self.slips() { ["", "c0", "functions.f:0"][self.rng.usize(..3)].into() } else { format!("c{index}") };
        let mut text = arguments.to_string();
        if self.slips() {
            text.pop();
            arguments = text.clone().into();
        }
        match self.api {
            Api::OpenAi => json!({ "id": id, "type": "function", "function": { "name": name, "arguments": text } }),
            Api::Anthropic => json!({ "type": "tool_use", "id": id, "name": name, "input": arguments }),
            Api::Responses => json!({ "type": "function_call", "call_id": id, "name": name, "arguments": text }),
            _ => json!({ "functionCall": { "id": id, "name": name, "args": arguments } }),
        }
    }
}
