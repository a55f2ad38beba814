//! The summarizer that streams from a provider.

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::{Client, ConfigError, SendError, cache, client, stream};
use crate::{
    model::{Api, CapField, Summary, SummaryError},
    provider::{Profile, Summarizer, SummaryCall},
};

/// Lets a gateway tell summary calls from steps. In the body it would break the prefix cache.
const PURPOSE: (&str, &str) = ("x-foldlog-purpose", "compaction");
const DEEPSEEK_PURPOSE: (&str, &str) = ("x-deepseek-harness-compact", "1");

/// Streams summaries from an OpenAI-compatible or Anthropic endpoint.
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
        let provider = match client.api {
            Api::OpenAi => "openai",
            Api::Anthropic => "anthropic",
        };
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

    /// Sets the name by which routes and settings choose it. The default is `openai` or `anthropic`.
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

    fn purpose(&self, call: &SummaryCall) -> &'static [(&'static str, &'static str)] {
        let route = call.request.route();
        let names = [self.client.url.host_str().unwrap_or_default(), &route.provider, &route.model];
        match names.iter().any(|name| name.to_ascii_lowercase().contains("deepseek")) {
            true => &[PURPOSE, DEEPSEEK_PURPOSE],
            false => &[PURPOSE],
        }
    }

    async fn stream(&self, call: &SummaryCall) -> Result<Summary, SummaryError> {
        let Self { client, .. } = self;
        let request = match client.api {
            Api::Anthropic if call.repeats_prefix => {
                cache::marked(&call.request, client.fields.get("cache_control").filter(|mark| !mark.is_null()))
            }
            _ => call.request.clone(),
        };
        let response = client.post(&request, self.purpose(call), true).await.map_err(|error| match error {
            SendError::Provider(error) => SummaryError::Provider(error),
            SendError::Broken(cause) => SummaryError::Broken(cause),
            error => SummaryError::Failed(error.to_string()),
        })?;
        call.heartbeat();
        let body = response.bytes_stream().inspect(|_| call.heartbeat());
        let body = body.map_err(|error| SummaryError::Broken(client::cause(error)));
        stream::read(client.api, body, |error| client.classify(200, error)).await
    }
}

#[async_trait]
impl Summarizer for HttpSummarizer {
    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        let outcome = call.cancel.run_until_cancelled(self.stream(&call)).await;
        outcome.unwrap_or_else(|| Err(SummaryError::Failed("the call was cancelled".into())))
    }
}
