//! What can go wrong in the proxy.

use http::StatusCode;
use serde_json::Value;

use super::tuning::SESSION_WAIT;
use crate::{
    limits::Limit,
    model::{Error, MessageError, StoreError},
    provider::TransportError,
    wire::{Form, PassReason},
};

/// Why there is no response of the provider's to give. It never holds a key or a URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProxyError {
    /// The request's URI names no upstream.
    #[error("no upstream has this path; a cloud or a local server must be named as the upstream")]
    NoUpstream,
    /// The client asked for a websocket.
    #[error("websockets are not served; use HTTP")]
    Websocket,
    /// The request is too large.
    #[error(transparent)]
    Limit(#[from] Limit),
    /// The bodies of other requests have taken all the memory that is set aside for them.
    #[error("too many large requests are under way; ask again")]
    Busy,
    /// The client did not send its body in time, or has gone.
    #[error("the request's body did not arrive in time")]
    SlowSender,
    /// The upstream could not be reached, or its answer broke off.
    #[error("the connection to the upstream failed: {0}")]
    Upstream(#[from] TransportError),
    /// The model did nothing but call tools that the proxy answers, even once it had none.
    #[error("the model kept looking up earlier messages, and gave no answer; ask again")]
    EndlessRecall,
    /// The model kept putting a placeholder into a tool call, in place of the text that it stands for.
    #[error("the model copied a placeholder into a tool call, which must not be run; ask again")]
    CopiedPlaceholder,
    /// A reply had begun, and could not be finished.
    #[error("the reply was broken off; ask again")]
    BrokenOff,
}

impl ProxyError {
    /// The status that a client should get.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoUpstream => StatusCode::NOT_FOUND,
            Self::Websocket => StatusCode::UPGRADE_REQUIRED,
            Self::Limit(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::SlowSender => StatusCode::REQUEST_TIMEOUT,
            Self::Upstream(_) | Self::EndlessRecall | Self::CopiedPlaceholder | Self::BrokenOff => {
                StatusCode::BAD_GATEWAY
            }
        }
    }
}

/// Why a request could not be folded. It is then sent as it came.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// Nothing has failed: the request is not of a kind that is folded.
    #[error("{}", .0.description())]
    NotFoldable(PassReason),
    #[error(transparent)]
    Session(#[from] Error),
    #[error("the request cannot be read: {0}")]
    Unreadable(#[from] MessageError),
    #[error("its body cannot be decompressed: {0}")]
    Encoding(#[from] std::io::Error),
    /// This one is refused, since a body that is sent unread may hold redacted text.
    #[error("there is no room to decompress its body")]
    Busy,
    #[error("the session did not answer in time")]
    TimedOut(#[from] tokio::time::error::Elapsed),
}

impl From<PassReason> for Fault {
    fn from(reason: PassReason) -> Self {
        Self::NotFoldable(reason)
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Session(error.into())
    }
}

/// Work of a session's, which is taken to be stuck if that takes too long.
pub(super) async fn in_time<T, E: Into<Fault>>(work: impl Future<Output = Result<T, E>>) -> Result<T, Fault> {
    tokio::time::timeout(SESSION_WAIT, work).await?.map_err(Into::into)
}

/// An error of the proxy's own, as the client's provider would write it.
pub(super) fn error_body(form: &dyn Form, error: &ProxyError) -> Value {
    form.error(error.status().as_u16(), &format!("foldlog: {error}"))
}
