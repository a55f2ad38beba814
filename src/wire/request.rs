//! A request to a model, and its body.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    model::{
        Api, Route,
        json::{self, Object, Raw},
    },
    wire::{Header, Message},
};

/// What to send to a model. It shares the session's messages and copies no text.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub(crate) header: Arc<Header>,
    pub(crate) messages: Arc<Vec<Message>>,
    pub(crate) max_output: Option<u64>,
    pub(crate) tokens: u64,
    pub(crate) over: bool,
}

impl Request {
    /// Where it goes.
    pub fn route(&self) -> &Route {
        &self.header.route
    }

    /// The system prompt.
    pub fn system(&self) -> &[Message] {
        &self.header.system
    }

    /// The JSON of each tool definition.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.header.all_tools().map(|tool| tool.0.get())
    }

    /// The messages after the system prompt.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The cap on the reply.
    pub fn max_output(&self) -> Option<u64> {
        self.max_output
    }

    /// The prompt's size, by the calibrated count.
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Whether prompt and cap exceed the window. A step's request is over only with `auto` off, under
    /// the `reference` preset, or with a backend of the host's own.
    pub fn is_over(&self) -> bool {
        self.over
    }

    /// The same request with other messages, for a summarizer that wraps another to redact or add
    /// to its calls. The size is not counted again.
    #[must_use]
    pub fn with_messages(self, messages: Vec<Message>) -> Self {
        Self { messages: messages.into(), ..self }
    }

    /// The request body: the model, the system prompt, the messages, the tools and the output cap.
    pub fn to_json(&self) -> String {
        self.to_json_with(&Map::new())
    }

    /// The request body with further fields, such as `stream`. They replace fields of the same
    /// name, and a null removes one.
    pub fn to_json_with(&self, fields: &Map<String, Value>) -> String {
        let body = fields.iter().fold(self.body(), |body, (key, value)| match value {
            Value::Null => body.without(key),
            value => body.with(key, value),
        });
        Box::<str>::from(json::raw(&body)).into()
    }

    fn body(&self) -> Object<'static> {
        let Header { route, system, .. } = &*self.header;
        let mut body = Object::default().with("model", &route.model);
        if let Some(cap) = self.max_output {
            body = body.with(route.cap_field.name(), &cap);
        }
        body = match route.api {
            Api::OpenAi => body.with("messages", &system.iter().chain(self.messages()).collect::<Vec<_>>()),
            Api::Anthropic if system.is_empty() => body.with("messages", self.messages()),
            Api::Anthropic => body.with("system", &system_field(system)).with("messages", self.messages()),
        };
        let tools: Vec<_> = self.header.all_tools().collect();
        if tools.is_empty() { body } else { body.with("tools", &tools) }
    }
}

/// One system message's `content` as it was written, or the blocks of several.
fn system_field(system: &[Message]) -> Raw {
    let content = |message: &Message| Some(Object::parse(message.raw())?.get("content")?.to_owned());
    let single = if let [only] = system { content(only) } else { None };
    single.unwrap_or_else(|| {
        json::raw(&system.iter().flat_map(Message::content_blocks).map(|(block, _)| block).collect::<Vec<_>>())
    })
}

impl Serialize for Request {
    /// Writes the request body. Only `serde_json` can embed the messages' JSON.
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.body().serialize(serializer)
    }
}
