//! The seam between the runtime and whatever writes summaries.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{ProviderError, Usage};
use crate::{Api, CapField, Request, SessionId};

/// Makes one summary call. The runtime builds the request, queues, retries and judges the result.
///
/// To intercept calls, wrap another summarizer and pass them on.
#[async_trait]
pub trait Summarizer: Send + Sync + 'static {
    /// Who it calls. This is read once, when the runtime starts.
    fn profile(&self) -> Profile;

    /// Sends `call.request` and returns the reply's text, but only if the reply is complete.
    ///
    /// The future is dropped on cancellation, and when it has not finished or called
    /// [`SummaryCall::heartbeat`] within the runtime's summary timeout. A panic restarts its actor.
    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError>;
}

/// Who a summarizer calls, and how hard it may be driven.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// The provider's name, as routes and `summarizationProvider` give it.
    pub provider: String,
    /// The model to call when neither the settings nor the route name one of this provider's.
    pub model: String,
    /// The wire form that it takes, if only one. A session in the other is sent as text.
    pub api: Option<Api>,
    /// That model's window. If unset, the route's is assumed until an overflow says otherwise.
    pub window: Option<u64>,
    /// The field that carries the output cap. If unset, it is the route's or chosen by the model's name.
    pub cap_field: Option<CapField>,
    /// The most calls in flight at once, over all sessions. The default is 16.
    pub concurrency: usize,
}

impl Profile {
    /// A profile that takes both wire forms and has the route's window.
    pub fn new(provider: impl Into<String>, model: impl Into<String>) -> Self {
        Self {
            provider: provider.into(),
            model: model.into(),
            api: None,
            window: None,
            cap_field: None,
            concurrency: 16,
        }
    }
}

/// One request for a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SummaryCall {
    /// The session that it is for.
    pub session: SessionId,
    /// What to send, with the model and cap to use. Its last message is the instruction.
    pub request: Request,
    /// Whether all before the instruction repeats the session's own requests, and so may be cached.
    pub repeats_prefix: bool,
    /// Cancelled when the summary is no longer wanted, for work that outlives the future.
    pub cancel: CancellationToken,
    pub(crate) pulse: Arc<Notify>,
}

impl SummaryCall {
    /// A call made outside a runtime, as when trying a summarizer out.
    pub fn new(session: SessionId, request: Request) -> Self {
        Self { session, request, repeats_prefix: true, cancel: CancellationToken::new(), pulse: Arc::default() }
    }

    /// Says that the model is still answering, which restarts the timeout.
    pub fn heartbeat(&self) {
        self.pulse.notify_one();
    }
}

/// A complete reply to a summary call.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Its text blocks, without reasoning or tool calls.
    pub blocks: Vec<String>,
    /// What the call used, if the provider said.
    pub usage: Option<Usage>,
}

impl Summary {
    /// A reply of one text.
    pub fn new(text: impl Into<String>) -> Self {
        Self::from_blocks(vec![text.into()])
    }

    /// A reply of several text blocks.
    pub fn from_blocks(blocks: Vec<String>) -> Self {
        Self { blocks, usage: None }
    }

    /// Adds the call's usage.
    #[must_use]
    pub fn with_usage(self, usage: Option<Usage>) -> Self {
        Self { usage, ..self }
    }
}

impl std::fmt::Debug for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Summary").field("blocks", &self.blocks.len()).field("usage", &self.usage).finish()
    }
}

/// Why no usable summary was made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SummaryError {
    /// The reply has no text but white space. It may have had reasoning.
    #[error("the summary is empty")]
    Empty,
    /// The reply stopped at the output cap.
    #[error("the summary was cut off by the output cap")]
    Truncated,
    /// The model refused, a filter stopped it, or the reply is too short to be a summary.
    #[error("the model did not summarize: {0}")]
    Refused(String),
    /// The model called a tool.
    #[error("the model called a tool instead of summarizing")]
    ToolCall,
    /// The checkpoint would be no smaller than what it replaces.
    #[error("the summary is no smaller than what it replaces")]
    NotSmaller,
    /// The connection failed, or the stream ended with no finish reason.
    #[error("the summary call broke off: {0}")]
    Broken(String),
    /// Nothing arrived for too long.
    #[error("the summarizer went silent")]
    Silent,
    /// The summarizer panicked, or its actor was killed.
    #[error("the summarizer crashed")]
    Crashed,
    /// Too many summaries are already waiting for this summarizer.
    #[error("the summarizer's queue is full")]
    QueueFull,
    /// The provider answered with an error.
    #[error(transparent)]
    Provider(#[from] ProviderError),
    /// Any other failure, which is not retried.
    #[error("the summarizer failed: {0}")]
    Failed(String),
}

impl SummaryError {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Broken(_) | Self::Silent | Self::Crashed => true,
            Self::Provider(error) => error.retryable,
            _ => false,
        }
    }
}
