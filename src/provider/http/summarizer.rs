//! The summarizer that streams from a provider.

use async_trait::async_trait;
use serde_json::Value;

use super::Client;
use crate::{
    model::{Api, CapField, Summary, SummaryError},
    provider::{self, ConfigError, Profile, Summarizer, SummaryCall},
    wire::{form, mark_repeated_prefix},
};

/// Streams summaries from a provider, in any wire form.
///
/// A call is one attempt. The runtime retries, backs off, times out on silence and cancels.
///
/// ```
/// use foldlog::{Api, provider::HttpSummarizer};
///
/// let summarizer = HttpSummarizer::new(Api::OpenAi, "http://127.0.0.1:8080/v1", "qwen3")?
///     .provider("local")
///     .window(32_768)
///     .concurrency(1);
/// # Ok::<(), foldlog::provider::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct HttpSummarizer {
    client: Client,
    profile: Profile,
}

impl HttpSummarizer {
    /// A summarizer that calls `model` at a base URL, which is read as by [`Client::new`].
    pub fn new(api: Api, base_url: &str, model: impl Into<String>) -> Result<Self, ConfigError> {
        Ok(Self::with_client(Client::new(api, base_url)?, model))
    }

    /// A summarizer with a client's endpoint, key, headers, fields and connections.
    pub fn with_client(client: Client, model: impl Into<String>) -> Self {
        let provider = form(client.api).rules().vendor;
        Self { profile: Profile { api: Some(client.api), ..Profile::new(provider, model) }, client }
    }

    /// Sets the API key, as [`Client::key`] does.
    pub fn key(self, key: &str) -> Result<Self, ConfigError> {
        Ok(Self { client: self.client.key(key)?, ..self })
    }

    /// Sets a header of every call.
    pub fn header(self, name: &str, value: &str) -> Result<Self, ConfigError> {
        Ok(Self { client: self.client.header(name, value)?, ..self })
    }

    /// Sets a field of every call's body. A null leaves the field out.
    #[must_use]
    pub fn field(self, name: &str, value: impl Into<Value>) -> Self {
        Self { client: self.client.field(name, value), ..self }
    }

    /// Sets the name by which routes and settings choose it. The default is `openai`, `anthropic`
    /// or `gemini`.
    #[must_use]
    pub fn provider(mut self, name: impl Into<String>) -> Self {
        self.profile.provider = name.into();
        self
    }

    /// Sets the model's window, if it is not the route's.
    #[must_use]
    pub fn window(mut self, tokens: u64) -> Self {
        self.profile.window = Some(tokens);
        self
    }

    /// Sets the field that carries the output cap. A wrong one costs one refused request, after
    /// which the other is used.
    #[must_use]
    pub fn cap_field(mut self, cap_field: CapField) -> Self {
        self.profile.cap_field = Some(cap_field);
        self
    }

    /// Sets the most calls in flight at once, which is at least 1. The default is 16.
    #[must_use]
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.profile.concurrency = calls.max(1);
        self
    }
}

#[async_trait]
impl Summarizer for HttpSummarizer {
    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    async fn summarize(&self, mut call: SummaryCall) -> Result<Summary, SummaryError> {
        if call.repeats_prefix {
            call.request = mark_repeated_prefix(&call.request, &self.client.fields);
        }
        provider::summarize(&self.client, &call).await
    }
}
