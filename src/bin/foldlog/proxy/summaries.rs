//! Summaries, asked for as the client asks for its steps: at its URL, with its key and its headers.

use std::sync::Arc;

use axum::http::HeaderMap;
use foldlog::{
    Api, Summarizer, Summary, SummaryCall, SummaryError, async_trait,
    provider::{Client, ConfigError, HttpSummarizer, Profile},
};
use reqwest::Url;
use serde_json::Value;

use super::{lock, tally::Tally, tenants::Conversations};

/// How a client's request was sent. It holds the key, so it is never logged.
#[derive(Clone)]
pub struct Caller {
    pub url: Url,
    pub headers: HeaderMap,
    /// The fields that a summary call needs and the log must not hold.
    pub fields: Vec<(&'static str, Value)>,
}

pub struct AsClient {
    pub provider: &'static str,
    pub conversations: Arc<Conversations>,
    pub tally: Arc<Tally>,
}

#[async_trait]
impl Summarizer for AsClient {
    /// It needs no model of its own, since the route's is called.
    fn profile(&self) -> Profile {
        Profile::new(self.provider, "")
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        let conversation = lock(&self.conversations).get(&call.session).cloned();
        let caller = conversation.and_then(|conversation| lock(&conversation.caller).clone());
        let caller = caller.ok_or_else(|| SummaryError::Failed("the client's key is no longer in memory".into()))?;
        let summarizer = caller.summarizer(&call).map_err(|error| SummaryError::Failed(error.to_string()))?;
        let (route, prompt) = (call.request.route().clone(), call.request.tokens());
        let summary = summarizer.summarize(call).await?;
        self.tally.add_summary(&route, summary.usage.unwrap_or(foldlog::Usage::new(prompt, 0)));
        Ok(summary)
    }
}

impl Caller {
    fn summarizer(self, call: &SummaryCall) -> Result<HttpSummarizer, ConfigError> {
        let route = call.request.route();
        Ok(HttpSummarizer::with_client(self.client(route.api)?, &route.model))
    }

    pub fn client(self, api: Api) -> Result<Client, ConfigError> {
        let mut client = Client::new(api, self.url.as_str())?;
        for name in self.headers.keys() {
            let values: Vec<_> = self.headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).collect();
            client = client.header(name.as_str(), &values.join(","))?;
        }
        for (name, value) in self.fields {
            client = client.field(name, value);
        }
        Ok(client)
    }
}
