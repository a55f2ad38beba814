//! The seam between foldlog and whatever answers requests.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{TryStreamExt, stream::BoxStream};

use super::{IN_STREAM, SummaryCall, answer};
use crate::{
    limits::{self, Limit},
    model::{Api, ProviderError, Purpose, Summary, SummaryError},
    wire::{Request, StreamFault, StreamReader},
};

/// The body of a reply, as it arrives: server-sent events, or the JSON of a whole reply.
pub type ReplyBytes = BoxStream<'static, Result<Bytes, SendError>>;

/// Answers requests, for an [`Agent`](crate::Agent)'s steps and for its summaries. With the feature `http`,
/// `provider::Client` is one.
///
/// ```
/// use foldlog::{Api, Purpose, Request, async_trait, provider::{Model, ReplyBytes, SendError}};
///
/// struct Polite;
///
/// #[async_trait]
/// impl Model for Polite {
///     fn api(&self) -> Api {
///         Api::OpenAi
///     }
///
///     async fn stream(&self, _: &Request, _: Purpose) -> Result<ReplyBytes, SendError> {
///         let body = r#"{"choices": [{"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}]}"#;
///         Ok(Box::pin(futures_util::stream::iter([Ok(body.into())])))
///     }
/// }
/// ```
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// The wire form that it takes.
    fn api(&self) -> Api;

    /// Sends a request once, asking for usage, and returns when the reply begins. Dropping the future or the
    /// stream must end the call. A refusal is [`SendError::Provider`], from [`ProviderError::classify`].
    async fn stream(&self, request: &Request, purpose: Purpose) -> Result<ReplyBytes, SendError>;

    /// Reads an error that came inside a stream. Override it to hide a key that the provider may quote.
    fn read_error(&self, event: &str) -> ProviderError {
        ProviderError::classify(IN_STREAM, event)
    }
}

/// Why a client cannot be set up. It never holds a key or a URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The base URL cannot be used.
    #[error("the base URL is not valid: {0}")]
    Url(String),
    /// A header's name or value, which may be the key, has a character that HTTP does not allow.
    #[error("the header {0:?} has a character in its name or value that HTTP does not allow")]
    Header(String),
    /// TLS could not be set up, as when the system has no certificates.
    #[error("TLS could not be set up: {0}")]
    Tls(String),
    /// A request is in another wire form than the client's.
    #[error("the request is in {0:?} form, which this client does not send")]
    WrongApi(Api),
}

/// Why a request got no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The provider answered with an error. Hand it to `Turn::request_error`.
    #[error(transparent)]
    Provider(#[from] ProviderError),
    /// The connection could not be made, or broke.
    #[error("the connection to the provider failed: {0}")]
    Broken(String),
    /// The reply did not arrive in time.
    #[error("the provider did not answer within {0:?}")]
    TimedOut(Duration),
    /// The answer is not a reply of this API.
    #[error("the provider's answer cannot be read: {0}")]
    Malformed(String),
    /// The answer is too large.
    #[error(transparent)]
    Limit(#[from] Limit),
    /// The request could not be put together.
    #[error(transparent)]
    Config(#[from] ConfigError),
}

impl SendError {
    /// A few words for its kind, which hold nothing of the request.
    pub(crate) fn kind(&self) -> String {
        match self {
            Self::Provider(error) => error.status.to_string(),
            Self::Broken(_) => "broken".into(),
            Self::TimedOut(_) => "timeout".into(),
            Self::Malformed(_) | Self::Limit(_) | Self::Config(_) => "_OTHER".into(),
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Provider(error) => error.retryable,
            Self::Broken(_) | Self::TimedOut(_) => true,
            Self::Malformed(_) | Self::Limit(_) | Self::Config(_) => false,
        }
    }

    /// The error for a stream of `model` that gave no reply.
    pub(crate) fn of_stream(model: &dyn Model, fault: StreamFault) -> Self {
        match fault {
            StreamFault::Provider(error) => model.read_error(&error).into(),
            StreamFault::Cut(cause) => Self::Broken(cause),
            StreamFault::Malformed(cause) => Self::Malformed(cause),
            StreamFault::Limit(limit) => limit.into(),
        }
    }
}

/// One attempt at a summary. The runtime retries, backs off and times out on silence.
pub(crate) async fn summarize(model: &dyn Model, call: &SummaryCall) -> Result<Summary, SummaryError> {
    let reply = call.cancel.run_until_cancelled(read_summary(model, call)).await;
    match reply.ok_or_else(|| SummaryError::Failed("the call was cancelled".into()))? {
        Ok(reply) => answer::summary_in(&reply),
        Err(SendError::Provider(error)) => Err(error.into()),
        Err(SendError::Broken(cause)) => Err(SummaryError::Broken(cause)),
        Err(SendError::Malformed(cause)) => Err(SummaryError::Failed(cause)),
        Err(error) => Err(SummaryError::Failed(error.to_string())),
    }
}

async fn read_summary(model: &dyn Model, call: &SummaryCall) -> Result<crate::wire::Reply, SendError> {
    let mut body = model.stream(&call.request, Purpose::Compaction).await?;
    call.heartbeat();
    let mut reader = StreamReader::new(model.api());
    while !reader.is_over()
        && let Some(bytes) = body.try_next().await?
    {
        call.heartbeat();
        let pushed = reader.push(&bytes);
        reader.usage().into_iter().for_each(|usage| call.report_usage(usage));
        pushed.map_err(|fault| SendError::of_stream(model, fault))?;
        limits::SUMMARY_BYTES.check(reader.message_bytes())?;
    }
    let reply = reader.finish().map_err(|fault| SendError::of_stream(model, fault))?;
    reply.usage.into_iter().for_each(|usage| call.report_usage(usage));
    Ok(reply)
}
