//! What every request of a session opens with, and where it goes.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{
    DryRun, Form, Message, ModelTool, Relay, cache,
    fields::{Field, HttpHeader},
    form,
    opening::{Opening, OpeningCache},
    part::shape,
    tool,
};
use crate::model::{
    MessageError, Role, Route,
    json::{self, Raw, Text},
};

/// A session's route, system prompt, tools, standing instructions and further request fields. None of
/// it is ever compacted.
///
/// ```
/// use foldlog::{Api, Header, ModelTool, Route};
///
/// let header = Header::new(Route::new(Api::Anthropic, "anthropic", "claude-haiku-4-5").window(200_000))
///     .system("Be brief.")
///     .tool(r#"{"name": "clock", "input_schema": {"type": "object"}}"#)?
///     .model_tools(ModelTool::RECALL);
/// assert!(header.tool(r#"{"type": "function", "name": "in_another_form"}"#).is_err());
/// # Ok::<(), foldlog::MessageError>(())
/// ```
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub(crate) route: Route,
    pub(crate) system: Vec<Message>,
    pub(crate) tools: Vec<Text>,
    /// Definitions of [`ModelTool`]s, apart from the host's so that an export can leave them out.
    pub(crate) model_tools: Vec<Text>,
    pub(crate) instructions: Option<Message>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) translating: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fields: Vec<Field>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) http_headers: Vec<HttpHeader>,
    /// Set if a proxy relays the session's requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) relay: Option<Relay>,
    /// Set if they are never sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dry_run: Option<DryRun>,
    #[serde(skip)]
    pub(crate) opening: OpeningCache,
}

impl Header {
    /// A header with only a route.
    pub fn new(route: Route) -> Self {
        Self {
            route,
            system: Vec::new(),
            tools: Vec::new(),
            model_tools: Vec::new(),
            instructions: None,
            translating: false,
            fields: Vec::new(),
            http_headers: Vec::new(),
            relay: None,
            dry_run: None,
            opening: OpeningCache::default(),
        }
    }

    /// Adds to the system prompt.
    #[must_use]
    pub fn system(mut self, text: impl AsRef<str>) -> Self {
        self.system.push(Message::system(text));
        self
    }

    /// Adds a `system` or `developer` message to the system prompt, as it is. In a form that keeps the
    /// system prompt apart from the messages, its content goes there.
    pub fn system_message(mut self, message: Message) -> Result<Self, MessageError> {
        if message.role() != Role::System {
            return Err(shape("a system prompt needs the role system or developer"));
        }
        self.system.push(message);
        Ok(self)
    }

    /// Adds a tool, given the JSON of one entry of a request's `tools`. One with the name of an earlier
    /// one is refused. So is one in another form than the route's, unless the header is
    /// [`translating`](Self::translating).
    pub fn tool(mut self, definition: &str) -> Result<Self, MessageError> {
        let definition = Text(json::compact(definition)?);
        if !definition.0.get().starts_with('{') {
            return Err(shape("a tool definition must be a JSON object"));
        }
        if let Some((form, functions)) = tool::read(&definition.0) {
            let api = form.rules().api;
            if api != self.route.api && !functions.is_empty() && !self.translating {
                return Err(shape(format!("a tool definition in {api:?} form is not in the route's form")));
            }
        }
        for name in tool::names(&definition.0) {
            let is_namesake = |other: &Text| other.0.get().contains(&name) && tool::names(&other.0).contains(&name);
            if self.tools.iter().any(is_namesake) {
                return Err(shape(format!("a tool definition repeats the name `{name}`")));
            }
            self.model_tools.retain(|other| !is_namesake(other));
        }
        self.tools.push(definition);
        Ok(self)
    }

    /// Offers the model these tools of foldlog's, after the host's own. The host hands their calls
    /// to [`Turn::dispatch`](crate::Turn::dispatch). One that the header already defines is not
    /// added, because providers refuse two tools of one name.
    #[must_use]
    pub fn model_tools(mut self, tools: &[ModelTool]) -> Self {
        let defined: Vec<_> = self.tools.iter().flat_map(|definition| tool::names(&definition.0)).collect();
        let new = tools.iter().filter(|tool| !defined.iter().any(|name| name == tool.name()));
        self.model_tools = new.map(|tool| Text(json::raw(&tool.definition(self.route.api)))).collect();
        self
    }

    /// Sets standing instructions, such as a project's rules. They follow the system prompt in every
    /// request, as a user message.
    #[must_use]
    pub fn instructions(self, text: impl AsRef<str>) -> Self {
        let text = text.as_ref();
        let instructions = (!text.trim().is_empty()).then(|| Message::user(format!("[Standing instructions]\n{text}")));
        Self { instructions, ..self }
    }

    /// Lets the session hold calls and results in other wire forms than the route's, and so change
    /// provider at any point. Requests are translated, and the log keeps what was said.
    ///
    /// Without this, such a header or message is refused with [`Error::WrongApi`](crate::Error::WrongApi).
    #[must_use]
    pub fn translating(self) -> Self {
        Self { translating: true, ..self }
    }

    /// Sets a field of every request body, such as `thinking`, `tool_choice` or `prompt_cache_key`.
    /// Summary calls have it too, so that they hit the same cache. A null takes it away again.
    ///
    /// It belongs to the route's wire form, and is not sent while the session is in another. Fields
    /// that foldlog writes itself, such as `messages` or `stream`, are refused.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Result<Self, MessageError> {
        self.set_field(name, json::compact(&value.into().to_string())?)?;
        Ok(self)
    }

    /// Sets an HTTP header of every request, such as `anthropic-beta`, which summary calls have too.
    ///
    /// It belongs to the route's wire form, and is not sent while the session is in another. It is
    /// stored in the log, so a name that may carry a credential is refused.
    pub fn http_header(mut self, name: &str, value: &str) -> Result<Self, MessageError> {
        self.set_http_header(name, value)?;
        Ok(self)
    }

    /// Sends the same system prompt and tools by another route, translated if it has another wire form.
    #[must_use]
    pub fn with_route(self, route: Route) -> Self {
        Self { route, ..self }
    }

    /// Where requests go.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Whether the host has a tool of its own by this name.
    pub(crate) fn defines(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.0.get().contains(name) && tool::names(&tool.0).iter().any(|own| own == name))
    }

    /// Whether the host's tool of this name is one of foldlog's, by the definition that foldlog gives for it.
    pub(crate) fn repeats_model_tool(&self, name: &str) -> bool {
        let functions = |definition: &RawValue| {
            let all = tool::read(definition).into_iter().flat_map(|(_, functions)| functions);
            all.filter(|function| function.name == name).map(|function| function.description).collect::<Vec<_>>()
        };
        let own = ModelTool::ALL.iter().find(|tool| tool.name() == name);
        let own = own.map(|tool| functions(&json::raw(&tool.definition(self.route.api))));
        self.tools.iter().any(|tool| Some(functions(&tool.0)) == own)
    }

    pub(crate) fn form(&self) -> &'static dyn Form {
        form(self.route.api)
    }

    /// Refuses a form that only a later release knows.
    pub(crate) fn check_form(&self) -> Result<(), MessageError> {
        if self.route.api != self.form().rules().api {
            return Err(shape("the session is in a wire form that this release does not know"));
        }
        Ok(())
    }

    /// The tool definitions as they were given.
    pub(crate) fn all_tools(&self) -> impl Iterator<Item = &Text> {
        self.tools.iter().chain(&self.model_tools)
    }

    /// The definitions that take room in the window. A deferred one takes none until the model finds it.
    pub(crate) fn loaded_tools(&self) -> Vec<json::Raw> {
        self.all_tools().filter_map(|definition| tool::loaded(&definition.0)).collect()
    }

    /// Whether its provider caches only at marks, and its fields ask for none.
    pub(crate) fn leaves_marks_to_foldlog(&self) -> bool {
        self.form().rules().cache_marks == cache::Marks::Needed
            && self.sent_fields().all(|(name, _)| name != cache::FIELD)
    }

    /// Whether requests open alike under both, and go to the same model. A deferred tool is no part of the opening.
    pub(crate) fn opens_like(&self, other: &Self) -> bool {
        self.route.api == other.route.api
            && self.route.same_model(&other.route)
            && self.system == other.system
            && self.instructions == other.instructions
            && (self.all_tools().eq(other.all_tools())
                || self.loaded_tools().into_iter().map(Text).eq(other.loaded_tools().into_iter().map(Text)))
    }

    pub(crate) fn bytes(&self) -> usize {
        let messages = self.system.iter().chain(&self.instructions).map(|message| message.json().len());
        let tools = self.all_tools().map(|tool| tool.0.get().len());
        messages.chain(tools).sum::<usize>() + self.field_bytes()
    }

    /// A copy that sends this system prompt and these tools, which are in the route's form.
    pub(super) fn sending(&self, system: Vec<Message>, tools: Vec<Raw>) -> Self {
        Self { opening: OpeningCache::holding(Opening { system, tools }), ..self.clone() }
    }

    /// The system prompt and tools in the route's form, if they were given in another.
    pub(super) fn translated_opening(&self) -> Option<&Opening> {
        self.opening.get(self)
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Header")
            .field("route", &self.route)
            .field("tools", &self.all_tools().count())
            .finish_non_exhaustive()
    }
}
