//! The command line.

use std::path::PathBuf;

use foldlog::{
    Agent, Api, Header, ModelTool, Route, Settings,
    provider::{Client, ConfigError},
};
use serde_json::{Map, Value};

use crate::tools;

/// A client waits for the whole turn, so it is kept shorter than the library would allow.
const MOST_STEPS: usize = 100;

/// An agent server on loopback. The model's key, if it needs one, is read from FOLDLOG_API_KEY.
#[derive(Clone, clap::Parser)]
#[command(name = "agent_server")]
pub struct Options {
    /// An OpenAI-compatible API, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    base_url: String,
    /// The model, for steps and for summaries
    #[arg(long, value_name = "NAME")]
    model: String,
    /// The model's context window [default: by its name, or learnt from the first overflow]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    window: Option<u64>,
    /// The cap on a reply [default: by the model's name, or a sixteenth of the window]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    max_output: Option<u64>,
    /// Further fields of every request, such as '{"temperature": 0}'
    #[arg(long, value_name = "JSON", default_value = "{}")]
    fields: Map<String, Value>,
    /// The system prompt
    #[arg(long, value_name = "TEXT", default_value = "You are a helpful assistant.")]
    system: String,
    /// Standing instructions, which every request carries
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Compaction settings, in TOML, YAML or JSON
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A SQLite file, or a postgres:// URL that several servers may share
    #[arg(long, value_name = "PATH|URL", default_value = "agent.db", env = "FOLDLOG_STORE", hide_env_values = true)]
    pub store: String,
    /// How long an idle session stays in memory, and so stays this server's
    #[arg(long, value_name = "N", default_value_t = 300)]
    pub idle_seconds: u64,
    /// The port on 127.0.0.1; 0 takes a free one
    #[arg(long, default_value_t = 3000)]
    pub port: u16,
}

impl Options {
    pub fn agent(&self, key: &str) -> Result<Agent, ConfigError> {
        let client = Client::new(Api::OpenAi, &self.base_url)?.key(key)?;
        let client = self.fields.iter().fold(client, |client, (name, value)| client.field(name, value.clone()));
        let mut route = Route::new(Api::OpenAi, "openai", &self.model);
        (route.window, route.max_output) = (self.window, self.max_output);
        let header =
            Header::new(route).system(&self.system).instructions(self.instructions.as_deref().unwrap_or_default());
        let agent = Agent::with_header(client, header.model_tools(ModelTool::ALL)).most_steps(MOST_STEPS);
        Ok(tools::all().into_iter().fold(agent, Agent::tool))
    }

    pub fn settings(&self) -> anyhow::Result<Settings> {
        Ok(self.config.as_ref().map(Settings::from_file).transpose()?.unwrap_or_default())
    }
}
