//! A stateless client in any form, with one tool, `read`.

use foldlog::{
    Api,
    provider::{Reply, StreamAssembler},
};
use serde_json::{Value, json};

use crate::{
    model::Model,
    support::{Proxy, http},
};

pub const APIS: [Api; 4] = [Api::OpenAi, Api::Anthropic, Api::Responses, Api::Gemini];
pub const KEY: &str = "made-up-key-1";

pub fn long_file() -> String {
    "the river runs under the quiet stone bridge\n".repeat(100)
}

#[derive(Clone)]
pub struct Agent {
    pub api: Api,
    pub streams: bool,
    pub has_tools: bool,
    /// The output cap, in the Responses form.
    pub cap: Option<u64>,
    pub key: &'static str,
    /// Its own id for the conversation.
    pub conversation: Option<&'static str>,
    pub system: String,
    pub history: Vec<Value>,
    /// What `read` gives.
    pub file: String,
    /// The body of the last response.
    pub received: String,
}

impl Agent {
    pub fn new(api: Api, streams: bool) -> Self {
        let mut agent = Self {
            api,
            streams,
            has_tools: true,
            cap: None,
            key: KEY,
            conversation: None,
            system: "Be brief.".into(),
            history: vec![],
            file: "a needle in hay".into(),
            received: String::new(),
        };
        agent.ask("Read the files.");
        agent
    }

    /// One in each form, streamed and not.
    pub fn all() -> impl Iterator<Item = Self> {
        APIS.into_iter().flat_map(|api| [Self::new(api, true), Self::new(api, false)])
    }

    pub fn with_long_files(self) -> Self {
        Self { file: long_file(), ..self }
    }

    pub fn ask(&mut self, text: &str) {
        self.history.push(match self.api {
            Api::Gemini => json!({ "role": "user", "parts": [{ "text": text }] }),
            _ => json!({ "role": "user", "content": text }),
        });
    }

    pub fn path(&self) -> &'static str {
        match self.api {
            Api::OpenAi => "/v1/chat/completions",
            Api::Anthropic => "/v1/messages",
            Api::Responses => "/v1/responses",
            _ if self.streams => "/v1beta/models/m:streamGenerateContent?alt=sse",
            _ => "/v1beta/models/m:generateContent",
        }
    }

    pub fn body(&self) -> Value {
        let read = json!({ "name": "read", "parameters": { "type": "object" } });
        let mut body = match self.api {
            Api::OpenAi => {
                let messages = [&[json!({ "role": "system", "content": self.system })], &self.history[..]].concat();
                json!({ "messages": messages, "tools": [{ "type": "function", "function": read }] })
            }
            Api::Anthropic => {
                let tools = json!([{ "name": "read", "input_schema": { "type": "object" } }]);
                json!({ "system": self.system, "max_tokens": 500, "messages": self.history, "tools": tools })
            }
            Api::Responses => {
                json!({ "instructions": self.system, "input": self.history, "tools": [{ "type": "function", "name": "read" }] })
            }
            _ => {
                let system = json!({ "parts": [{ "text": self.system }] });
                json!({ "systemInstruction": system, "contents": self.history, "tools": [{ "functionDeclarations": [read] }] })
            }
        };
        if self.api != Api::Gemini {
            body["model"] = "m".into();
            body["stream"] = self.streams.into();
        }
        if let Some(cap) = self.cap {
            body["max_output_tokens"] = cap.into();
        }
        if !self.has_tools {
            body.as_object_mut().unwrap().shift_remove("tools");
        }
        body
    }

    pub fn request(&self, proxy: &Proxy, body: &Value) -> reqwest::RequestBuilder {
        let request = http().post(format!("{}{}", proxy.url, self.path())).bearer_auth(self.key).body(body.to_string());
        self.conversation.into_iter().fold(request, |request, id| request.header("x-conversation-id", id))
    }

    /// Sends the history, and adds the reply and the results of its calls.
    pub async fn step(&mut self, proxy: &Proxy) -> Reply {
        let response = self.request(proxy, &self.body()).send().await.unwrap();
        let status = response.status();
        self.received = response.text().await.unwrap();
        assert_eq!(status, 200, "{:?}: {}", self.api, self.received);
        self.take_reply()
    }

    /// Adds the reply that was last received, and the results of its calls.
    pub fn take_reply(&mut self) -> Reply {
        let mut assembler = StreamAssembler::new(self.api);
        let reply = assembler.push(self.received.as_bytes()).and_then(|()| assembler.finish());
        let reply = reply.unwrap_or_else(|error| panic!("{error}: {}", self.received));
        match serde_json::from_str(reply.message.json()).unwrap() {
            Value::Array(items) => self.history.extend(items),
            message => self.history.push(message),
        }
        for call in reply.message.calls() {
            let result = foldlog::Message::tool_result(self.api, &call.id, &self.file);
            self.history.push(serde_json::from_str(result.json()).unwrap());
        }
        reply
    }

    pub async fn steps(&mut self, proxy: &Proxy, count: usize) {
        for _ in 0..count {
            self.step(proxy).await;
        }
    }

    /// Takes steps with long results until the proxy folds, which needs a window of about 8,000 tokens.
    pub async fn fold(&mut self, proxy: &Proxy, model: &Model) {
        self.step(proxy).await;
        let short = std::mem::replace(&mut self.file, long_file());
        while !model.last().text.contains("recall_search") {
            assert!(self.history.len() < 100, "nothing is folded");
            self.step(proxy).await;
        }
        self.file = short;
    }

    /// The events of the last response.
    pub fn events(&self) -> Vec<Value> {
        self.received.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
    }
}
