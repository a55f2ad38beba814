//! What every request of a session opens with, and where it goes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Api, Message, MessageError, ModelTool, Role,
    json::{self, Object, Text},
};

/// The provider and model of a session's requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The wire form.
    pub api: Api,
    /// The provider's name, as `modelPolicies` and summarizers give it.
    pub provider: String,
    /// The model's name, as sent.
    pub model: String,
    /// The context window in tokens. While it is unknown, only an overflow sets off a compaction.
    pub window: Option<u64>,
    /// The cap on a reply. If unset, it is a sixteenth of the window.
    pub max_output: Option<u64>,
    /// The field that carries the cap.
    pub cap_field: CapField,
}

/// The name of a request's output cap. No one name works with every provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CapField {
    /// `max_tokens`.
    MaxTokens,
    /// `max_completion_tokens`.
    MaxCompletionTokens,
}

impl CapField {
    /// OpenAI's reasoning models refuse `max_tokens`, which nearly everything else takes.
    pub(crate) fn for_model(api: Api, model: &str) -> Self {
        let series = |prefix| model.strip_prefix(prefix)?.chars().next()?.to_digit(10);
        let reasons = series("o").is_some() || series("gpt-").is_some_and(|number| number >= 5);
        if api == Api::OpenAi && reasons { Self::MaxCompletionTokens } else { Self::MaxTokens }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }
}

impl Route {
    /// A route whose window is not known yet. The cap's field is chosen by the model's name.
    pub fn new(api: Api, provider: impl Into<String>, model: impl Into<String>) -> Self {
        let model = model.into();
        let cap_field = CapField::for_model(api, &model);
        Self { api, provider: provider.into(), model, window: None, max_output: None, cap_field }
    }

    /// Sets the context window.
    #[must_use]
    pub fn window(self, tokens: u64) -> Self {
        Self { window: Some(tokens), ..self }
    }

    /// Sets the cap on a reply.
    #[must_use]
    pub fn max_output(self, tokens: u64) -> Self {
        Self { max_output: Some(tokens), ..self }
    }

    /// Sets the field that carries the cap.
    #[must_use]
    pub fn cap_field(self, cap_field: CapField) -> Self {
        Self { cap_field, ..self }
    }

    /// The cap on a reply, in a window that may have turned out smaller than the route says.
    pub(crate) fn cap(&self, window: Option<u64>) -> Option<u64> {
        self.max_output.or(window.map(|window| (window / 16).max(1)))
    }

    pub(crate) fn same_model(&self, other: &Self) -> bool {
        (&self.provider, &self.model) == (&other.provider, &other.model)
    }
}

/// A session's route, system prompt, tools and standing instructions. None of it is ever compacted.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub(crate) route: Route,
    pub(crate) system: Vec<Message>,
    pub(crate) tools: Vec<Text>,
    /// Definitions of [`ModelTool`]s, apart from the host's so that an export can leave them out.
    pub(crate) model_tools: Vec<Text>,
    pub(crate) instructions: Option<Message>,
}

impl Header {
    /// A header with only a route.
    pub fn new(route: Route) -> Self {
        Self { route, system: Vec::new(), tools: Vec::new(), model_tools: Vec::new(), instructions: None }
    }

    /// Adds to the system prompt.
    #[must_use]
    pub fn system(mut self, text: impl AsRef<str>) -> Self {
        self.system.push(Message::system(text));
        self
    }

    /// Adds a `system` or `developer` message to the system prompt, as it is. In the Anthropic form
    /// its `content` goes into the request's `system` field.
    pub fn system_message(mut self, message: Message) -> Result<Self, MessageError> {
        if message.role() != Role::System {
            return Err(MessageError::Shape("a system prompt needs the role system or developer".into()));
        }
        self.system.push(message);
        Ok(self)
    }

    /// Adds a tool, given the JSON of its definition in the route's form. One in the other form, or
    /// with the name of an earlier one, is refused, as the provider would refuse it.
    pub fn tool(mut self, definition: &str) -> Result<Self, MessageError> {
        let refuse = |problem: &str| Err(MessageError::Shape(format!("a tool definition {problem}")));
        let tool = Text(json::compact(definition)?);
        let Some(fields) = Object::parse(&tool.0) else { return refuse("must be a JSON object") };
        let foreign = if self.route.api == Api::Anthropic { "function" } else { "input_schema" };
        if fields.get(foreign).is_some() {
            return refuse(&format!("with `{foreign}` is not in the route's form"));
        }
        if let Some(name) = tool_name(&tool) {
            let is_namesake = |other: &Text| other.0.get().contains(&name) && tool_name(other).as_ref() == Some(&name);
            if self.tools.iter().any(is_namesake) {
                return refuse(&format!("repeats the name `{name}`"));
            }
            self.model_tools.retain(|other| !is_namesake(other));
        }
        self.tools.push(tool);
        Ok(self)
    }

    /// Offers the model these tools of foldlog's, after the host's own. The host hands their calls
    /// to [`Turn::dispatch`](crate::Turn::dispatch). One that the header already defines is not
    /// added, because providers refuse two tools of one name.
    #[must_use]
    pub fn model_tools(mut self, tools: &[ModelTool]) -> Self {
        let defined: Vec<_> = self.tools.iter().filter_map(tool_name).collect();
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

    /// Sends the same system prompt and tools by another route of the same wire form.
    #[must_use]
    pub fn with_route(self, route: Route) -> Self {
        Self { route, ..self }
    }

    /// Where requests go.
    pub fn route(&self) -> &Route {
        &self.route
    }

    pub(crate) fn all_tools(&self) -> impl Iterator<Item = &Text> {
        self.tools.iter().chain(&self.model_tools)
    }

    pub(crate) fn bytes(&self) -> usize {
        let messages = self.system.iter().chain(&self.instructions).map(|message| message.json().len());
        messages.chain(self.all_tools().map(|tool| tool.0.get().len())).sum()
    }
}

fn tool_name(tool: &Text) -> Option<String> {
    let tool = Object::parse(&tool.0)?;
    tool.get("function").and_then(Object::parse).as_ref().unwrap_or(&tool).string("name")
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Header")
            .field("route", &self.route)
            .field("tools", &self.all_tools().count())
            .finish_non_exhaustive()
    }
}
