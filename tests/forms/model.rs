//! What a model and a host write in each form.

use foldlog::{Api, Header, Message, ModelTool, Route};
use serde_json::{Value, json};

use crate::strict;

pub fn message(json: Value) -> Message {
    Message::from_value(&json).unwrap()
}

/// Whether a provider of this form accepts the request.
pub fn judge(api: Api, body: &Value) -> Result<(), String> {
    strict::check(api, body, true).and_then(|()| strict::check_vocabulary(api, body))
}

pub fn route(api: Api, window: u64) -> Route {
    Route::new(api, "mock", "model").window(window)
}

/// A translating header, with a system prompt and tools that are written in the route's form.
pub fn header(api: Api, window: u64) -> Header {
    let schema = json!({ "type": "object", "properties": { "path": { "type": "string" } } });
    let tools = match api {
        Api::OpenAi => vec![json!({ "type": "function", "function": { "name": "read_file", "parameters": schema } })],
        Api::Anthropic => vec![json!({ "name": "read_file", "input_schema": schema })],
        Api::Responses => vec![
            json!({ "type": "function", "name": "read_file", "parameters": schema, "strict": false }),
            json!({ "type": "custom", "name": "exec", "description": "Runs a script." }),
        ],
        _ => {
            let schema = json!({ "type": "OBJECT", "properties": { "path": { "type": "STRING" } } });
            vec![json!({ "functionDeclarations": [{ "name": "read_file", "parameters": schema }] })]
        }
    };
    let header = Header::new(route(api, window)).translating().system("Be brief.");
    tools.iter().fold(header, |header, tool| header.tool(&tool.to_string()).unwrap()).model_tools(ModelTool::RECALL)
}

/// An image, or a PDF.
pub fn media(api: Api, is_image: bool) -> Value {
    let mime = if is_image { "image/png" } else { "application/pdf" };
    let url = format!("data:{mime};base64,QUJD");
    match (api, is_image) {
        (Api::OpenAi, true) => json!({ "type": "image_url", "image_url": { "url": url } }),
        (Api::OpenAi, false) => json!({ "type": "file", "file": { "filename": "document.pdf", "file_data": url } }),
        (Api::Anthropic, _) => {
            let source = json!({ "type": "base64", "media_type": mime, "data": "QUJD" });
            json!({ "type": if is_image { "image" } else { "document" }, "source": source })
        }
        (Api::Responses, true) => json!({ "type": "input_image", "image_url": url, "detail": "auto" }),
        (Api::Responses, false) => json!({ "type": "input_file", "filename": "document.pdf", "file_data": url }),
        _ => json!({ "inlineData": { "mimeType": mime, "data": "QUJD" } }),
    }
}

pub fn user_with(api: Api, text: &str, media: Value) -> Message {
    message(match api {
        Api::Responses => json!({ "role": "user", "content": [{ "type": "input_text", "text": text }, media] }),
        Api::Gemini => json!({ "role": "user", "parts": [{ "text": text }, media] }),
        _ => json!({ "role": "user", "content": [{ "type": "text", "text": text }, media] }),
    })
}

/// A result that has an image, if the form allows that.
pub fn result_with_image(api: Api, id: &str, name: &str, text: &str) -> Message {
    let image = media(api, true);
    message(match api {
        Api::OpenAi => return Message::tool_result(api, id, text),
        Api::Anthropic => {
            let content = json!([{ "type": "text", "text": text }, image]);
            json!({ "role": "user", "content": [{ "type": "tool_result", "tool_use_id": id, "content": content }] })
        }
        Api::Responses => {
            let output = json!([{ "type": "input_text", "text": text }, image]);
            json!({ "type": "function_call_output", "call_id": id, "output": output })
        }
        // With no id, as the SDK's helper writes it.
        _ => {
            let response = json!({ "name": name, "response": { "output": text }, "parts": [image] });
            json!({ "role": "user", "parts": [{ "functionResponse": response }] })
        }
    })
}

/// The reasoning of a model of this form.
pub fn thought(api: Api) -> String {
    format!("thought-of-{api:?}")
}

pub struct Says {
    /// Makes its ids unique.
    pub serial: usize,
    pub reasons: bool,
    pub text: Option<String>,
    /// The content that each call writes.
    pub calls: Vec<String>,
    /// Chooses among the kinds of call and of id that the form has.
    pub variant: usize,
}

impl Says {
    /// The reply to the request `body`.
    pub fn reply(&self, api: Api, body: &Value) -> Message {
        message(match api {
            Api::OpenAi => self.chat(),
            Api::Anthropic => self.anthropic(body),
            Api::Responses => self.responses(),
            _ => self.gemini(),
        })
    }

    fn arguments(&self) -> impl Iterator<Item = (usize, Value)> {
        self.calls.iter().map(|content| json!({ "path": "src/a.rs", "content": content })).enumerate()
    }

    fn chat(&self) -> Value {
        let mut reply = json!({ "role": "assistant", "content": self.text });
        // Some servers number the calls of each reply afresh, and with characters that Anthropic refuses.
        let id = |n| match self.variant % 3 {
            0 => format!("chat_{}_{n}", self.serial),
            1 => format!("chat_{n}"),
            _ => format!("functions.read_file:{n}"),
        };
        let call = |(n, arguments): (usize, Value)| {
            let function = json!({ "name": "read_file", "arguments": arguments.to_string() });
            json!({ "id": id(n), "type": "function", "function": function })
        };
        if !self.calls.is_empty() {
            reply["tool_calls"] = self.arguments().map(call).collect();
        }
        if self.reasons {
            reply["reasoning_content"] = thought(Api::OpenAi).into();
        }
        reply
    }

    fn anthropic(&self, body: &Value) -> Value {
        let mut content = Vec::new();
        if self.reasons {
            let signature = strict::signature_after(body, &thought(Api::Anthropic));
            content.push(json!({ "type": "thinking", "thinking": thought(Api::Anthropic), "signature": signature }));
        }
        content.extend(self.text.iter().map(|text| json!({ "type": "text", "text": text })));
        for (n, input) in self.arguments() {
            let id = format!("toolu_{}_{n}", self.serial);
            content.push(json!({ "type": "tool_use", "id": id, "name": "read_file", "input": input }));
        }
        json!({ "role": "assistant", "content": content })
    }

    fn responses(&self) -> Value {
        let id = |prefix, n| strict::item_id(prefix, self.serial, self.reasons, n);
        let mut items = Vec::new();
        if self.reasons {
            let summary = json!([{ "type": "summary_text", "text": thought(Api::Responses) }]);
            let sealed = strict::sealed(&id("rs", 0));
            items.push(
                json!({ "type": "reasoning", "id": id("rs", 0), "summary": summary, "encrypted_content": sealed }),
            );
        }
        if self.variant.is_multiple_of(7) {
            let action = json!({ "type": "search", "query": "weather" });
            items
                .push(json!({ "type": "web_search_call", "id": id("ws", 0), "status": "completed", "action": action }));
        }
        if let Some(text) = &self.text {
            let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
            let id = id("msg", 0);
            items.push(
                json!({ "type": "message", "id": id, "role": "assistant", "status": "completed", "content": content }),
            );
        }
        for (n, arguments) in self.arguments() {
            let content = &arguments["content"];
            let mut call = match (self.variant + n) % 4 {
                0 => json!({ "type": "function_call", "name": "read_file", "arguments": arguments.to_string() }),
                1 => json!({ "type": "custom_tool_call", "name": "exec", "input": content }),
                2 => json!({ "type": "shell_call", "action": { "commands": [content] } }),
                _ => {
                    let operation = json!({ "type": "create_file", "path": "src/a.rs", "diff": content });
                    json!({ "type": "apply_patch_call", "status": "completed", "operation": operation })
                }
            };
            call["id"] = id("fc", n).into();
            call["call_id"] = format!("call_{}_{n}", self.serial).into();
            items.push(call);
        }
        items.into()
    }

    fn gemini(&self) -> Value {
        let mut parts = Vec::new();
        if self.reasons {
            parts.push(json!({ "text": thought(Api::Gemini), "thought": true }));
        }
        parts.extend(self.text.iter().map(|text| json!({ "text": text })));
        for (n, args) in self.arguments() {
            let mut part = json!({ "functionCall": { "name": "read_file", "args": args } });
            if self.variant.is_multiple_of(2) {
                part["functionCall"]["id"] = format!("g{}x{n}", self.serial).into();
            }
            if n == 0 {
                part["thoughtSignature"] = "c2ln".into();
            }
            parts.push(part);
        }
        json!({ "role": "model", "parts": parts })
    }
}
