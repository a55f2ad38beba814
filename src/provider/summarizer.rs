//! The seam between the runtime and whatever writes summaries.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    lock::lock,
    model::{Api, CapField, SessionId, Summary, SummaryError, Usage},
    wire::Request,
};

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
    /// The wire form that it takes, if only one. A session in another is sent as text.
    pub api: Option<Api>,
    /// That model's window. If unset, the route's is assumed until an overflow says otherwise.
    pub window: Option<u64>,
    /// The field that carries the output cap. If unset, it is the route's or chosen by the model's name.
    pub cap_field: Option<CapField>,
    /// The most calls in flight at once, over all sessions. The default is 16.
    pub concurrency: usize,
}

impl Profile {
    /// A profile that takes every wire form and has the route's window.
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
    /// That session's tenant, if it has one.
    pub tenant: Option<String>,
    /// What to send, with the model and cap to use. Its last message is the instruction.
    pub request: Request,
    /// Whether all before the instruction repeats the session's own requests, and so may be cached.
    pub repeats_prefix: bool,
    /// Cancelled when the summary is no longer wanted, for work that outlives the future.
    pub cancel: CancellationToken,
    pub(crate) pulse: Arc<Notify>,
    pub(crate) reported: Reported,
}

/// What the provider has said so far of one call's usage. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reported(Arc<Mutex<Option<Usage>>>);

impl Reported {
    pub(crate) fn get(&self) -> Option<Usage> {
        *lock(&self.0)
    }

    pub(crate) fn set(&self, usage: Usage) {
        *lock(&self.0) = Some(usage);
    }
}

impl SummaryCall {
    /// A call made outside a runtime, as when trying a summarizer out.
    pub fn new(session: SessionId, request: Request) -> Self {
        Self {
            session,
            tenant: None,
            request,
            repeats_prefix: true,
            cancel: CancellationToken::new(),
            pulse: Arc::default(),
            reported: Reported::default(),
        }
    }

    /// Says what the call has used so far, in place of any earlier report. It is then on the session's bill
    /// even if the call fails or is called off. The usage of a [`Summary`] is the last report.
    pub fn report_usage(&self, usage: Usage) {
        self.reported.set(usage);
    }

    /// The latest such report, for a summarizer that wraps another.
    pub fn reported_usage(&self) -> Option<Usage> {
        self.reported.get()
    }

    /// Says that the model is still answering, which restarts the timeout.
    pub fn heartbeat(&self) {
        self.pulse.notify_one();
    }
}
