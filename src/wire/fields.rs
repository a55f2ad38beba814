//! A header's further body fields and HTTP headers, and which of them a summary call has.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Header, Message, form, part::shape};
use crate::model::{
    Api, MessageError, Route,
    json::{self, Object, Raw, Text},
    known,
};

/// Words that show a header or a query parameter to carry a credential.
const CREDENTIAL_WORDS: [&str; 8] = ["auth", "key", "token", "secret", "cookie", "password", "credential", "assertion"];
/// This names one request, and lets nobody in.
const NO_CREDENTIAL: &str = "idempotency-key";
/// Headers that describe one connection or one body, and so cannot hold for a whole session.
const TRANSPORT_HEADERS: [&str; 6] =
    ["host", "connection", "content-length", "content-encoding", "transfer-encoding", "accept-encoding"];
/// Whether the provider keeps the request. It is the host's wish for every call, whatever the model.
const STORE_FIELD: &str = "store";
/// How the block of Claude Code's system prompt begins by which Anthropic knows a subscriber's calls.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    /// The form that it was given in.
    api: Api,
    name: String,
    value: Text,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HttpHeader {
    /// The form that it was given in.
    api: Api,
    name: String,
    value: String,
}

/// Whether a header or a query parameter of this name may carry a credential.
pub(crate) fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word)) && !name.ends_with(NO_CREDENTIAL)
}

impl Header {
    /// Sets a field in the route's form, keeping its JSON as it is.
    pub(crate) fn set_field(&mut self, name: &str, value: Raw) -> Result<(), MessageError> {
        if self.form().rules().own_fields.contains(&name) {
            return Err(shape(format!("the field `{name}` is written by foldlog, and cannot be set")));
        }
        let api = self.route.api;
        self.fields.retain(|field| field.api != api || field.name != name);
        if value.get() != "null" {
            self.fields.push(Field { api, name: name.into(), value: Text(value) });
        }
        Ok(())
    }

    pub(super) fn set_http_header(&mut self, name: &str, value: &str) -> Result<(), MessageError> {
        let name = name.trim().to_ascii_lowercase();
        // A whole header line given as the name could have a key in it, so this error does not quote it.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Err(shape("an HTTP header's name may have only letters, digits, `-`, `_` and `.`"));
        }
        if is_credential(&name) {
            return Err(shape(format!("the header `{name}` may carry a credential, which the log must not hold")));
        }
        if TRANSPORT_HEADERS.contains(&name.as_str()) {
            return Err(shape(format!("the header `{name}` is set by the HTTP client")));
        }
        let value = value.trim();
        if value.chars().any(char::is_control) {
            return Err(shape(format!("the value of the header `{name}` has a control character")));
        }
        let api = self.route.api;
        self.http_headers.retain(|header| header.api != api || header.name != name);
        self.http_headers.push(HttpHeader { api, name, value: value.into() });
        Ok(())
    }

    /// The header of a summary call that repeats this session's requests by `route`.
    pub(crate) fn for_summary(&self, route: Route) -> Self {
        let translating = self.translating || route.api != self.route.api;
        let Self { fields, http_headers, .. } = self.summary_fields(&route, &[]);
        Self { route, translating, fields, http_headers, ..self.clone() }
    }

    /// The header of a summary call that sends text by `route`, with no system prompt or tools.
    pub(crate) fn for_text_summary(&self, route: &Route) -> Self {
        let mut header = self.summary_fields(route, form(route.api).rules().tool_fields);
        if route.api == self.route.api {
            let blocks = self.system.iter().flat_map(Message::parts).map(|part| part.to_plain_text());
            header.system.extend(blocks.filter(|text| text.starts_with(BILLING_LINE)).map(Message::system));
        }
        header
    }

    /// The tokens that its fields set aside for thinking, which Anthropic requires the cap to exceed.
    pub(crate) fn thinking_budget(&self) -> Option<u64> {
        let (_, thinking) = self.sent_fields().find(|(name, _)| *name == "thinking")?;
        Object::parse(thinking)?.get("budget_tokens")?.get().parse().ok()
    }

    /// How long its fields ask the provider to keep the prompt in the cache, as OpenAI's can: `30m`, or `24h`.
    pub(crate) fn cache_lifetime(&self) -> Option<Duration> {
        let asked = self.sent_fields().filter_map(|(name, value)| match name {
            "prompt_cache_retention" => json::string(value),
            "prompt_cache_options" => Object::parse(value)?.string("ttl"),
            _ => None,
        });
        let lifetime = |text: String| {
            let number = |unit| text.strip_suffix(unit)?.parse::<u32>().ok().map(u64::from);
            let in_memory = known::OPENAI.cache_lifetime.filter(|_| text == "in_memory");
            number('h').map(Duration::from_hours).or(number('m').map(Duration::from_mins)).or(in_memory)
        };
        asked.filter_map(lifetime).max()
    }

    /// The fields that are sent in the route's form.
    pub(super) fn sent_fields(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        let sent = self.fields.iter().filter(|field| field.api == self.route.api);
        sent.map(|field| (&*field.name, &*field.value.0))
    }

    /// The HTTP headers that are sent in the route's form.
    pub(super) fn sent_http_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let sent = self.http_headers.iter().filter(|header| header.api == self.route.api);
        sent.map(|header| (&*header.name, &*header.value))
    }

    pub(super) fn field_bytes(&self) -> usize {
        let fields = self.fields.iter().map(|field| field.name.len() + field.value.0.get().len());
        fields.chain(self.http_headers.iter().map(|header| header.name.len() + header.value.len())).sum()
    }

    /// A header with only `route` and what a summary call by it can use, less the fields `left_out`.
    fn summary_fields(&self, route: &Route, left_out: &[&str]) -> Self {
        let mut header = Self::new(route.clone());
        if route.api != self.route.api {
            return header;
        }
        // Another model may not know these settings, and does not share the cache that they are for.
        let same_model = route.model == self.route.model;
        let form = self.form();
        for (name, value) in self.sent_fields() {
            let applies = same_model || (name == STORE_FIELD && value.get() == "false");
            if applies && !left_out.contains(&name) && !form.forces_call(name, value) {
                let value = without_paths(name, value, form.rules().not_for_summaries);
                header.fields.extend(value.map(|value| Field {
                    api: route.api,
                    name: name.into(),
                    value: Text(value),
                }));
            }
        }
        if same_model {
            header.http_headers.clone_from(&self.http_headers);
        }
        header
    }
}

/// The value of the field `name` without what the paths name, or `None` if nothing is left of it.
fn without_paths(name: &str, value: &RawValue, paths: &[&[&str]]) -> Option<Raw> {
    let mut value = value.to_owned();
    for path in paths.iter().filter(|path| path[0] == name) {
        let inner = path.get(1)?;
        if let Some(object) = Object::parse(&value).map(|object| object.without(inner)) {
            object.keys().next()?;
            value = json::raw(&object);
        }
    }
    Some(value)
}
