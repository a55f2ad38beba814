//! A whole turn in one call, built on the step-by-step handles.

mod reply;
mod run;
mod tool;
mod work;

use std::{fmt, sync::Arc};

use async_trait::async_trait;

pub use self::{
    run::{Controls, Run, RunError, Update},
    tool::Tool,
};
use crate::{
    model::{Error, Route, Summary, SummaryError, tuning::agent::*},
    provider::{self, Model, Profile, Summarizer, SummaryCall},
    settings::Settings,
    wire::{Header, ModelTool, form},
};

/// A model, its prompt and its tools, for [`Session::run`](crate::Session::run). One serves any number of sessions,
/// and clones share its model.
///
/// It is a [`Summarizer`] too. Give it to the runtime or to a tenant, or else summaries are digests.
#[derive(Clone)]
#[must_use]
pub struct Agent {
    model: Arc<dyn Model>,
    header: Header,
    tools: Vec<Tool>,
    most_steps: usize,
    runs_tools_in_turn: bool,
}

impl Agent {
    /// An agent that calls the model of this name, and offers it all of foldlog's [`ModelTool`]s.
    pub fn new(model: impl Model, name: impl Into<String>) -> Self {
        let route = Route::new(model.api(), form(model.api()).rules().vendor, name);
        let header = Header::new(route).model_tools(ModelTool::ALL);
        Self::with_header(model, header)
    }

    /// An agent whose requests open with this header, for all that a [`Header`] can say, such as a window, further
    /// fields or the provider's own tools. A window and a cap that it lacks come from the catalogue.
    pub fn with_header(model: impl Model, header: Header) -> Self {
        Self { model: Arc::new(model), header, tools: Vec::new(), most_steps: MOST_STEPS, runs_tools_in_turn: false }
    }

    /// Adds to the system prompt.
    pub fn system(self, text: impl AsRef<str>) -> Self {
        Self { header: self.header.system(text), ..self }
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Sets how many steps one run may take. The default is 200.
    pub fn most_steps(self, most_steps: usize) -> Self {
        Self { most_steps, ..self }
    }

    /// Runs the calls of one reply one after another, in order. By default they run at once.
    pub fn tools_in_turn(self) -> Self {
        Self { runs_tools_in_turn: true, ..self }
    }

    /// What its requests open with, given the settings that may override the catalogue.
    pub fn header(&self, settings: &Settings) -> Result<Header, Error> {
        let mut route = self.header.route().clone();
        if route.api != self.model.api() {
            return Err(Error::WrongApi { session: route.api, given: self.model.api() });
        }
        let facts = settings.model(&route);
        let room = route.window.or(facts.window).map(|window| (window / WINDOW_PER_CAP).max(1));
        // A model that is not known may allow less than that share.
        route.max_output = route.max_output.or(facts.max_output.map(|most| room.map_or(most, |room| room.min(most))));
        route.window = route.window.or(settings.model(&route).window);
        let api = route.api;
        let header = self.header.clone().with_route(route);
        Ok(self.tools.iter().try_fold(header, |header, tool| header.tool(&tool.definition(api)))?)
    }
}

#[async_trait]
impl Summarizer for Agent {
    fn profile(&self) -> Profile {
        let route = self.header.route();
        Profile { api: Some(route.api), ..Profile::new(&route.provider, &route.model) }
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        provider::summarize(&*self.model, &call).await
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Agent").field("header", &self.header).field("tools", &self.tools).finish_non_exhaustive()
    }
}
