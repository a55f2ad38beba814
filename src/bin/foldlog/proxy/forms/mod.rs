//! What the proxy must know of each wire form. Nothing outside this folder asks which form a request is in.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use axum::http::{HeaderMap, StatusCode};
use foldlog::{Api, Route};
use serde_json::{Value, value::RawValue};

use super::body::{Body, Fields};

const FORMS: [&dyn Form; 4] = [&chat::Chat, &anthropic::Anthropic, &responses::Responses, &gemini::Gemini];

/// Every form's [`Rules::provider`].
pub const PROVIDERS: [&str; 3] = ["openai", "anthropic", "gemini"];
pub const ANTHROPIC: &str = "https://api.anthropic.com";
pub const OPENAI: &str = "https://api.openai.com";
pub const CHATGPT: &str = "https://chatgpt.com/backend-api/codex";
pub const GOOGLE: &str = "https://generativelanguage.googleapis.com";

/// Fields that go with each step and are not logged. They say how to deliver the reply, name the user,
/// change with every request, or may hold a key.
pub const UNLOGGED: [&str; 7] =
    ["stream", "stream_options", "metadata", "client_metadata", "user", "safety_identifier", "mcp_servers"];

/// The names of the tools whose calls the proxy answers itself.
pub type OwnTools = Vec<&'static str>;

pub struct Rules {
    pub api: Api,
    /// The provider's name in routes, by which `modelPolicies` finds it.
    pub provider: &'static str,
    /// The vendor's origin.
    pub origin: &'static str,
    /// The field that lists the messages.
    pub list: &'static str,
    /// The further fields that the library writes from a session's header.
    pub written: &'static [&'static str],
    /// Whether a reply is a run of entries in the list.
    pub splits_replies: bool,
}

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// The model's next reply.
    Step,
    /// Something else about a history, such as its size.
    Query,
}

/// A path that takes a conversation.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub form: &'static dyn Form,
    pub purpose: Purpose,
}

pub trait Form: Sync {
    fn rules(&self) -> &'static Rules;

    fn purpose(&self, path: &str) -> Option<Purpose>;

    fn model(&self, _path: &str, fields: &Fields) -> Option<String> {
        fields.read("model")
    }

    /// The JSON of a message with the system prompt, if that stands apart from the list.
    fn system(&self, fields: &Fields) -> Option<String>;

    /// Whether the request leans on state that the provider keeps, or asks for more than one reply.
    fn must_pass(&self, body: &Body) -> bool;

    /// Whether the client offers tools that it runs itself.
    fn has_functions(&self, body: &Body) -> bool;

    /// Whether an entry of the list stands for history that the provider has compacted.
    fn is_compaction(&self, _entry: &RawValue) -> bool {
        false
    }

    /// Whether the model must call one tool that the request names.
    fn forces_one_tool(&self, fields: &Fields) -> bool {
        let choice: Value = fields.read("tool_choice").unwrap_or_default();
        choice["name"].is_string() || choice["function"]["name"].is_string()
    }

    /// The cap's field, if some servers refuse every request that has it.
    fn refusable_cap(&self) -> Option<&'static str> {
        None
    }

    /// The cap on the reply.
    fn cap(&self, fields: &Fields) -> Option<u64>;

    /// Sets the cap in a body that the library wrote for `route`, or takes it out.
    fn set_cap(&self, fields: &mut Fields, route: &Route, cap: Option<u64>);

    /// Brings the route and the client's fields in line with each other.
    fn reconcile(&self, _route: &mut Route, _fields: &mut Fields) {}

    /// The field in which a query may wrap a whole request.
    fn wrapper(&self) -> Option<&'static str> {
        None
    }

    fn splice(&self, own: OwnTools) -> Box<dyn Splice>;

    /// Takes the proxy's own calls out of a reply that was not streamed, and says whether it had any.
    fn remove_calls(&self, reply: &mut Value, own: &OwnTools) -> bool;

    /// The body of an error that is the proxy's own.
    fn error(&self, status: StatusCode, message: &str) -> Value;

    /// The event that ends a stream with this error.
    fn error_event(&self, error: Value) -> String {
        format!("data: {error}\n\n")
    }
}

/// Makes one stream for the client out of the streams of several calls, without the proxy's own tool calls.
pub trait Splice: Send + Sync {
    fn edit(&mut self, event: &mut Value) -> Edit;

    /// Whether the event comes before any of the reply.
    fn is_preamble(&self, _event: &Value) -> bool {
        false
    }

    /// Whether the reply's end begins with this event.
    fn is_ending(&self, event: &Value) -> bool;

    /// The events from now on are those of another call.
    fn next_call(&mut self);
}

/// What became of an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    Kept,
    Changed,
    Dropped,
}

pub fn endpoint(path: &str) -> Option<Endpoint> {
    FORMS.into_iter().find_map(|form| Some(Endpoint { form, purpose: form.purpose(path)? }))
}

/// The form that a request to any path is most likely in.
pub fn guess(path: &str, headers: &HeaderMap) -> &'static dyn Form {
    if let Some(endpoint) = endpoint(path) {
        endpoint.form
    } else if headers.contains_key("anthropic-version")
        || headers.contains_key("x-api-key")
        || path.starts_with("/api/")
    {
        &anthropic::Anthropic
    } else if headers.contains_key("x-goog-api-key") || path.contains("/v1beta/") {
        &gemini::Gemini
    } else {
        &chat::Chat
    }
}

/// Where a request goes if no upstream was given.
pub fn vendor(path: &str, headers: &HeaderMap) -> &'static str {
    // Google offers the chat form too, under its own paths.
    if path.starts_with("/v1beta/") { GOOGLE } else { guess(path, headers).rules().origin }
}

fn is_own(name: &Value, own: &OwnTools) -> bool {
    name.as_str().is_some_and(|name| own.contains(&name))
}

/// Removes the entries of the array at `pointer` that `unwanted` picks, and says whether there were any.
fn remove_from(value: &mut Value, pointer: &str, unwanted: impl Fn(&Value) -> bool) -> bool {
    let Some(Value::Array(entries)) = value.pointer_mut(pointer) else { return false };
    let before = entries.len();
    entries.retain(|entry| !unwanted(entry));
    entries.len() < before
}

fn system_message(content: &RawValue) -> String {
    format!(r#"{{"role":"system","content":{content}}}"#)
}

/// Numbers the parts of the client's reply without gaps, across calls.
#[derive(Default)]
struct Numbering {
    /// How many parts the client got from earlier calls.
    earlier: u64,
    /// How many it has got in all.
    total: u64,
    /// The upstream's numbers of this call's hidden parts.
    hidden: std::collections::BTreeSet<u64>,
}

impl Numbering {
    fn hide(&mut self, part: &Value, key: &str) {
        self.hidden.insert(part[key].as_u64().unwrap_or_default());
    }

    /// Gives `part` the client's number in its field `key`.
    fn renumber(&mut self, part: &mut Value, key: &str) -> Edit {
        let Some(theirs) = part[key].as_u64() else { return Edit::Kept };
        if self.hidden.contains(&theirs) {
            return Edit::Dropped;
        }
        let ours = (theirs - self.hidden.range(..theirs).count() as u64).saturating_add(self.earlier);
        self.total = self.total.max(ours.saturating_add(1));
        part[key] = ours.into();
        if ours == theirs { Edit::Kept } else { Edit::Changed }
    }

    fn next_call(&mut self) {
        self.earlier = self.total;
        self.hidden.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_goes_to_the_vendor_of_its_form() {
        for (path, header, origin) in [
            ("/v1/messages", "authorization", ANTHROPIC),
            ("/v1/messages/count_tokens", "x-api-key", ANTHROPIC),
            ("/v1/models", "x-api-key", ANTHROPIC),
            ("/api/hello", "accept", ANTHROPIC),
            ("/v1/chat/completions", "authorization", OPENAI),
            ("/v1/responses", "authorization", OPENAI),
            ("/v1/models", "authorization", OPENAI),
            ("/v1/threads/1/messages", "authorization", OPENAI),
            ("/v1beta/models/m:streamGenerateContent", "x-goog-api-key", GOOGLE),
            ("/v1beta/models", "accept", GOOGLE),
            ("/v1beta/openai/chat/completions", "authorization", GOOGLE),
        ] {
            let headers = HeaderMap::from_iter([(header.parse().unwrap(), "x".parse().unwrap())]);
            assert_eq!(vendor(path, &headers), origin, "{path}");
        }
    }
}
