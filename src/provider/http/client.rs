//! One provider's endpoint.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use http::{
    Method, Response,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};
use reqwest::Url;
use serde_json::{Map, Value};

use super::{
    ByteStream, Network, Transport, credentials::Credentials, endpoint, event_stream::unframed, transport::read_whole,
};
use crate::{
    limits,
    lock::lock,
    model::{Api, ProviderError, Purpose},
    provider::{ConfigError, IN_STREAM, Model, ReplyBytes, SendError},
    wire::{Reply, Request, form, is_error},
};

/// Lets a gateway tell summary calls from steps. In the body it would break the prefix cache.
pub(crate) const PURPOSE: (&str, &str) = ("x-foldlog-purpose", "compaction");
const DEEPSEEK_PURPOSE: (&str, &str) = ("x-deepseek-harness-compact", "1");
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// How many are in a second.
const MILLISECONDS: f64 = 1e3;
const USER_AGENT: &str = concat!("foldlog/", env!("CARGO_PKG_VERSION"));

/// A provider's endpoint, in one wire form. Clones share connections, and `Debug` shows no key.
///
/// It is a [`Model`], which streams. [`send`](Self::send) waits for a whole reply.
///
/// ```no_run
/// # async fn step(request: foldlog::Request) -> Result<(), Box<dyn std::error::Error>> {
/// use foldlog::{Api, provider::Client};
///
/// let client = Client::new(Api::OpenAi, "https://api.openai.com/v1")?.key(&std::env::var("OPENAI_API_KEY")?)?;
/// let reply = client.send(&request, &[]).await?;
/// println!("{}", reply.message.text());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(super) api: Api,
    pub(super) url: Url,
    pub(super) fields: Map<String, Value>,
    transport: Arc<dyn Transport>,
    headers: HeaderMap,
    timeout: Duration,
    /// For each model, the fields that its server has refused, and that are therefore no longer sent.
    refused: Arc<Mutex<HashMap<String, Vec<&'static str>>>>,
}

impl Client {
    /// A client for a base URL such as `https://api.openai.com/v1`, `https://api.anthropic.com` or
    /// `https://generativelanguage.googleapis.com`. The endpoint's whole URL works too, and a query is kept.
    ///
    /// For Claude on Vertex the URL ends with `/publishers/anthropic/models`, and for Bedrock's InvokeModel with
    /// `/model`. Each request's own model is added to it.
    pub fn new(api: Api, base_url: &str) -> Result<Self, ConfigError> {
        let url = endpoint::base(base_url)?;
        let network = Network::default();
        network.pool(&url).map_err(|error| ConfigError::Tls(error.to_string()))?;
        let client = Self::over(Arc::new(network), api, url, HeaderMap::new());
        let mut headers = form(api).rules().http_headers.iter();
        headers.try_fold(client.header("user-agent", USER_AGENT)?, |client, (name, value)| client.header(name, value))
    }

    /// A client that sends these headers by `transport`.
    pub(crate) fn over(transport: Arc<dyn Transport>, api: Api, url: Url, mut headers: HeaderMap) -> Self {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self { api, url, fields: Map::new(), transport, headers, timeout: DEFAULT_TIMEOUT, refused: Arc::default() }
    }

    /// Sends by this transport, which may sign each request or give it a token that is renewed.
    #[must_use]
    pub fn transport(self, transport: impl Transport) -> Self {
        Self { transport: Arc::new(transport), ..self }
    }

    /// Sets the API key. White space around it is dropped, and an empty key is not sent.
    pub fn key(self, key: &str) -> Result<Self, ConfigError> {
        let (name, scheme) = form(self.api).key_header(endpoint::path(&self.url));
        match key.trim() {
            "" => Ok(self),
            key => self.header(name, &format!("{scheme}{key}")),
        }
    }

    /// Sets a header of every request, such as Azure's `api-key`. A session's own
    /// [`http_header`](crate::Header::http_header) of the same name replaces it.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, ConfigError> {
        insert(&mut self.headers, name, value)?;
        Ok(self)
    }

    /// Sets a field of every request body, such as `temperature`. A null leaves the field out.
    #[must_use]
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    /// Sets how long [`send`](Self::send) waits for a whole reply. The default is ten minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends a request with further headers, and waits for the whole reply. It does not retry, and
    /// dropping the future closes the connection.
    pub async fn send(&self, request: &Request, headers: &[(&str, &str)]) -> Result<Reply, SendError> {
        let exchange = async {
            let body = whole_body(self.post(request, headers, false).await?).await?;
            self.read_reply(&body)
        };
        tokio::time::timeout(self.timeout, exchange).await.map_err(|_| SendError::TimedOut(self.timeout))?
    }

    /// Posts a request, again in another spelling if the server does not know one of its fields.
    pub(super) async fn post(
        &self,
        request: &Request,
        extra: &[(&str, &str)],
        stream: bool,
    ) -> Result<Response<ByteStream>, SendError> {
        let route = request.route();
        if route.api != self.api {
            return Err(ConfigError::WrongApi(route.api).into());
        }
        let mut headers = self.headers.clone();
        for (name, value) in request.http_headers().chain(extra.iter().copied()) {
            insert(&mut headers, name, value)?;
        }
        let uri: http::Uri = (endpoint::url(&self.url, route, stream).as_str().parse())
            .map_err(|error: http::uri::InvalidUri| ConfigError::Url(error.to_string()))?;
        let mut refused = lock(&self.refused).get(&route.model).cloned().unwrap_or_default();
        let known = refused.len();
        loop {
            let body = request.to_json_with(&self.fields_for(request, stream, &refused));
            let mut post = http::Request::new(body.into());
            (*post.method_mut(), *post.uri_mut(), *post.headers_mut()) = (Method::POST, uri.clone(), headers.clone());
            let response = self.transport.send(post).await?;
            let status = response.status();
            if status.is_success() {
                if refused.len() > known {
                    lock(&self.refused).insert(route.model.clone(), refused);
                }
                return Ok(unframed(response));
            }
            let answered = response.headers().clone();
            // The status is worth having even if the body is lost.
            let body = whole_body(response).await.unwrap_or_default();
            let error = with_headers(self.classify(status.as_u16(), &body), &answered);
            let mut refusable = form(self.api).refusable_fields(route, stream).into_iter();
            let Some(field) = refusable.find(|field| !refused.contains(field) && refuses_field(&error, &body, field))
            else {
                return Err(error.into());
            };
            tracing::info!(field, model = route.model, "the server does not know a field; sending again without it");
            refused.push(field);
        }
    }

    /// Classifies an error that may quote the key.
    pub(super) fn classify(&self, status: u16, body: &str) -> ProviderError {
        ProviderError::classify(status, &Credentials::of(&self.headers, &self.url).hide(body))
    }

    fn fields_for(&self, request: &Request, stream: bool, refused: &[&str]) -> Map<String, Value> {
        let mut fields = form(self.api).transport_fields(request, stream, refused);
        fields.extend(form(self.api).cloud_fields(endpoint::path(&self.url)));
        // The host's own fields win, except that they cannot say whether to stream.
        let streams = fields.shift_remove("stream").unwrap_or_default();
        fields.extend(self.fields.clone());
        fields.insert("stream".into(), streams);
        fields
    }

    fn read_reply(&self, body: &str) -> Result<Reply, SendError> {
        if serde_json::from_str(body).is_ok_and(|whole| is_error(self.api, &whole)) {
            return Err(self.classify(IN_STREAM, body).into());
        }
        Reply::parse(self.api, body).map_err(|error| SendError::Malformed(error.to_string()))
    }
}

impl From<super::TransportError> for SendError {
    fn from(error: super::TransportError) -> Self {
        Self::Broken(error.to_string())
    }
}

#[async_trait]
impl Model for Client {
    fn api(&self) -> Api {
        self.api
    }

    async fn stream(&self, request: &Request, purpose: Purpose) -> Result<ReplyBytes, SendError> {
        let route = request.route();
        let names = [self.url.host_str().unwrap_or_default(), &route.provider, &route.model];
        let is_deepseek = names.iter().any(|name| name.to_ascii_lowercase().contains("deepseek"));
        let headers: &[_] = match purpose {
            Purpose::Compaction if is_deepseek => &[PURPOSE, DEEPSEEK_PURPOSE],
            Purpose::Compaction => &[PURPOSE],
            _ => &[],
        };
        Ok(self.post(request, headers, true).await?.into_body().err_into().boxed())
    }

    fn read_error(&self, event: &str) -> ProviderError {
        self.classify(IN_STREAM, event)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let origin = self.url.origin().ascii_serialization();
        f.debug_struct("Client").field("api", &self.api).field("origin", &origin).finish_non_exhaustive()
    }
}

fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), ConfigError> {
    let (Ok(parsed), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
        // A whole header line given as the name would have the key in it.
        return Err(ConfigError::Header(name.split([':', ' ']).next().unwrap_or_default().into()));
    };
    value.set_sensitive(true);
    headers.insert(parsed, value);
    Ok(())
}

async fn whole_body(response: Response<ByteStream>) -> Result<String, SendError> {
    let body = read_whole(response.into_body(), limits::STREAM_EVENT_BYTES).await?;
    Ok(String::from_utf8_lossy(&body).trim_start_matches('\u{feff}').into())
}

/// Adds what the headers say, as OpenAI's and Anthropic's own clients read them.
fn with_headers(mut error: ProviderError, headers: &HeaderMap) -> ProviderError {
    let text = |name| headers.get(name)?.to_str().ok();
    let span = |name, per_second: f64| Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? / per_second).ok();
    let date = || httpdate::parse_http_date(text("retry-after")?).ok();
    let until_date = || Some(date()?.duration_since(SystemTime::now()).unwrap_or_default());
    error.retry_after =
        span("retry-after-ms", MILLISECONDS).or(span("retry-after", 1.0)).or(until_date()).or(error.retry_after);
    if let Some(retry) = text("x-should-retry").and_then(|text| text.parse().ok()) {
        error.retryable = retry && !error.overflow;
    }
    error
}

/// Whether the server does not know this field, as opposed to disliking its value.
fn refuses_field(error: &ProviderError, body: &str, field: &str) -> bool {
    let said = error.message.to_lowercase();
    let words =
        ["unsupported", "not supported", "unknown", "unrecognized", "unexpected", "not permitted", "additional"];
    matches!(error.status, 400 | 422)
        && !error.overflow
        && body.contains(field)
        && words.iter().any(|word| said.contains(word))
}
