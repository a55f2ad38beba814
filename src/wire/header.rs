//! What every request of a session opens with, and where it goes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Api, MessageError, Role, Route,
        json::{self, Object, Text},
    },
    wire::{Message, ModelTool},
};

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
