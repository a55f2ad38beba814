//! A request to a model, and its body.

use std::{borrow::Cow, sync::Arc};

use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};

use super::{Caching, Header, Message, cache, served::LateTools};
use crate::model::{
    Role, Route,
    json::{self, Object},
};

/// What to send to a model. It shares the session's messages and copies no text.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub(crate) header: Arc<Header>,
    pub(crate) messages: Arc<Vec<Message>>,
    pub(crate) max_output: Option<u64>,
    pub(crate) tokens: u64,
    pub(crate) over: bool,
    pub(crate) caching: Caching,
}

impl Request {
    /// Where it goes.
    pub fn route(&self) -> &Route {
        &self.header.route
    }

    /// The system prompt.
    pub fn system(&self) -> &[Message] {
        self.header.translated_opening().map_or(&self.header.system, |opening| &opening.system)
    }

    /// The JSON of each tool definition.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.raw_tools().into_iter().map(RawValue::get)
    }

    /// The messages after the system prompt. Cache marks are placed only when the body is written.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The name and JSON of each field from [`Header::field`] that the body has.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.header.sent_fields().map(|(name, value)| (name, value.get()))
    }

    /// The name and value of each header from [`Header::http_header`] to send with it.
    pub fn http_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.header.sent_http_headers()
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

    /// The request body: the model, the system prompt, the messages, the tools, the output cap and the
    /// header's fields. In the Gemini form the model goes in the URL instead.
    pub fn to_json(&self) -> String {
        self.to_json_with(&Map::new())
    }

    /// The request body with further fields, such as `stream`. They replace fields of the same
    /// name, and a null removes one.
    pub fn to_json_with(&self, fields: &Map<String, Value>) -> String {
        Box::<str>::from(json::raw(&self.body(fields))).into()
    }

    /// `body` with the list of tools, if there are any.
    pub(super) fn add_tools<'a>(&self, body: Object<'a>) -> Object<'a> {
        let tools = self.raw_tools();
        if tools.is_empty() { body } else { body.with("tools", &tools) }
    }

    pub(super) fn raw_tools(&self) -> Vec<&RawValue> {
        match self.header.translated_opening() {
            Some(opening) => opening.tools.iter().map(|tool| &**tool).collect(),
            None => self.header.all_tools().map(|tool| &*tool.0).collect(),
        }
    }

    /// Foldlog's tools, if they are offered among the messages, and the position at which. That is before the first
    /// reply to any input, where every provider takes a system message.
    pub(crate) fn late_tools(&self) -> Option<(usize, LateTools)> {
        let header = &self.header;
        if !header.relay?.late_tools || header.model_tools.is_empty() || header.translating {
            return None;
        }
        let definitions: Vec<_> = header.model_tools.iter().map(|tool| tool.0.clone()).collect();
        let is_reply = |position: usize| self.messages[position].role() == Role::Assistant;
        let position = (1..self.messages.len()).find(|position| is_reply(*position) && !is_reply(position - 1));
        Some((position.unwrap_or(self.messages.len()), header.form().late_tools(&definitions)?))
    }

    fn body(&self, further: &Map<String, Value>) -> Object<'static> {
        let form = self.header.form();
        let messages = self.messages_in_form();
        let marked = cache::marked(self, &messages, further);
        let drops_cache_field = marked.as_ref().is_some_and(|marked| marked.drops_field);
        let mut body = match (marked, self.late_tools()) {
            (None, None) => form.write_body(self, &messages),
            (marked, late) => {
                let (system, mut tools, mut messages) = match marked {
                    Some(marked) => (marked.system, marked.tools, marked.messages),
                    None => (
                        self.system().into(),
                        self.raw_tools().into_iter().map(RawValue::to_owned).collect(),
                        messages.into(),
                    ),
                };
                if let Some((position, late)) = late {
                    tools.splice(tools.len().saturating_sub(self.header.model_tools.len()).., late.listed);
                    messages.insert(position, late.message);
                }
                form.write_body(&Self { header: self.header.sending(system, tools).into(), ..self.clone() }, &messages)
            }
        };
        let own = self.header.sent_fields().filter(|(name, _)| !further.contains_key(*name));
        for (name, value) in own {
            body = set_field(body, name, value);
        }
        for (name, value) in further {
            body = if value.is_null() { body.without(name) } else { set_field(body, name, &json::raw(value)) };
        }
        if drops_cache_field { body.without(cache::FIELD) } else { body }
    }

    /// The renderer's messages are in the route's form already. One that a host added may not be.
    fn messages_in_form(&self) -> Cow<'_, [Message]> {
        let header = &*self.header;
        if self.messages.iter().all(|message| header.form().takes(message, header)) {
            return Cow::Borrowed(&self.messages);
        }
        let translate = |message: &Message| match message.api() {
            None => message.in_form_of(header),
            // Calls and results can only be translated in pairs.
            Some(_) => Some(message.clone()),
        };
        self.messages.iter().filter_map(translate).collect()
    }
}

/// Sets a field. An object that the form has written, as Gemini's with the cap in it, is added to.
fn set_field(body: Object<'static>, name: &str, value: &RawValue) -> Object<'static> {
    let merged = body.object(name).zip(Object::parse(value)).map(|(written, given)| json::raw(&written.merged(given)));
    body.with(name, merged.as_deref().unwrap_or(value))
}

impl Serialize for Request {
    /// Writes the request body. Only `serde_json` can embed the messages' JSON.
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.body(&Map::new()).serialize(serializer)
    }
}
