//! The summarizer that streams from a provider.

use async_trait::async_trait;
use futures_util::TryStreamExt;
use serde_json::Value;

use super::{Client, ConfigError, SendError, answer};
use crate::{
    limits,
    model::{Api, CapField, Summary, SummaryError},
    provider::{IN_STREAM, Profile, Summarizer, SummaryCall},
    wire::{StreamFault, StreamReader, form, mark_repeated_prefix},
};

/// Lets a gateway tell summary calls from steps. In the body it would break the prefix cache.
pub(crate) const PURPOSE: (&str, &str) = ("x-foldlog-purpose", "compaction");
const DEEPSEEK_PURPOSE: (&str, &str) = ("x-deepseek-harness-compact", "1");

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

    fn purpose(&self, call: &SummaryCall) -> &'static [(&'static str, &'static str)] {
        let route = call.request.route();
        let names = [self.client.url.host_str().unwrap_or_default(), &route.provider, &route.model];
        let is_deepseek = names.iter().any(|name| name.to_ascii_lowercase().contains("deepseek"));
        if is_deepseek { &[PURPOSE, DEEPSEEK_PURPOSE] } else { &[PURPOSE] }
    }

    async fn stream(&self, call: &SummaryCall) -> Result<Summary, SummaryError> {
        let Self { client, .. } = self;
        let request = if call.repeats_prefix {
            mark_repeated_prefix(&call.request, &client.fields)
        } else {
            call.request.clone()
        };
        let mut response = client.post(&request, self.purpose(call), true).await.map_err(|error| match error {
            SendError::Provider(error) => SummaryError::Provider(error),
            SendError::Broken(cause) => SummaryError::Broken(cause),
            error => SummaryError::Failed(error.to_string()),
        })?;
        call.heartbeat();
        let mut reader = StreamReader::new(client.api);
        while !reader.is_over()
            && let Some(bytes) =
                response.body_mut().try_next().await.map_err(|error| SummaryError::Broken(error.to_string()))?
        {
            call.heartbeat();
            let pushed = reader.push(&bytes);
            if let Some(usage) = reader.usage() {
                call.report_usage(usage);
            }
            pushed.map_err(|fault| self.failure(fault))?;
            limits::SUMMARY_BYTES
                .check(reader.message_bytes())
                .map_err(|limit| self.failure(StreamFault::Limit(limit)))?;
        }
        let reply = reader.finish().map_err(|fault| self.failure(fault))?;
        if let Some(usage) = reply.usage {
            call.report_usage(usage);
        }
        answer::summary_in(&reply)
    }

    fn failure(&self, fault: StreamFault) -> SummaryError {
        match fault {
            StreamFault::Provider(error) => self.client.classify(IN_STREAM, &error).into(),
            StreamFault::Cut(cause) => SummaryError::Broken(cause),
            StreamFault::Malformed(cause) => SummaryError::Failed(cause),
            StreamFault::Limit(limit) => SummaryError::Failed(limit.to_string()),
        }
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
