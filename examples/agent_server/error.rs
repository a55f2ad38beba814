//! Failures, and the status and JSON with which each is answered.

use axum::{
    Json,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use foldlog::{Error, agent::RunError, error::FailureCode, limits, store::StoreError};
use serde_json::json;

/// The most of a rejection's text that is passed on. It can quote the request.
const REJECTION_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Session(#[from] Error),
    #[error("{1}")]
    Compact(FailureCode, String),
    #[error("{0}")]
    BadRequest(&'static str),
    #[error("only programs on this machine are served, and no web page")]
    NotLocal,
    #[error("this route is not for tenants")]
    NotForTenants,
    #[error("the session's tenant has no key here: give it one with PUT /tenants/NAME")]
    TenantNotSet,
    /// The turn failed after the user's message was logged, so the client must not send that again.
    #[error(transparent)]
    Run(#[from] RunError),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Session(error.into())
    }
}

impl Failure {
    fn status(&self) -> StatusCode {
        match self {
            Self::Session(error) | Self::Run(RunError::Session(error)) => status_of(error),
            Self::Run(RunError::Stopped) => StatusCode::CONFLICT,
            Self::Run(_) | Self::Compact(FailureCode::Summary, _) => StatusCode::BAD_GATEWAY,
            Self::Compact(FailureCode::Persistence, _) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Compact(..) => StatusCode::CONFLICT,
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::NotLocal | Self::NotForTenants => StatusCode::FORBIDDEN,
            Self::TenantNotSet => StatusCode::CONFLICT,
        }
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::InvalidId | Error::EmptyText | Error::Message(_) | Error::Settings(_) => StatusCode::BAD_REQUEST,
        Error::WrongTenant => StatusCode::FORBIDDEN,
        Error::UnknownSeq(_) | Error::UnknownPin(_) | Error::Store(StoreError::NoSession) => StatusCode::NOT_FOUND,
        Error::Busy
        | Error::Cancelled
        | Error::TurnEnded
        | Error::NoHeader
        | Error::WrongApi { .. }
        | Error::NothingToUndo
        | Error::NothingToResume
        | Error::UndoTooLarge { .. }
        | Error::Store(StoreError::Owned { .. } | StoreError::Fenced | StoreError::Conflict | StoreError::Exists) => {
            StatusCode::CONFLICT
        }
        Error::Limit(limit) if *limit == limits::QUEUED_REQUESTS => StatusCode::TOO_MANY_REQUESTS,
        Error::Limit(_) | Error::PinsTooLarge { .. } | Error::NoRoom { .. } => StatusCode::UNPROCESSABLE_ENTITY,
        Error::ShutDown | Error::Store(StoreError::Unavailable(_) | StoreError::Locked | StoreError::Full) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut body = json!({ "error": self.to_string() });
        match &self {
            Self::Session(Error::Store(StoreError::Owned { owner })) => body["owner"] = json!(owner),
            Self::Compact(code, _) => body["code"] = json!(code),
            Self::Run(_) => body["logged"] = json!(true),
            _ => {}
        }
        (self.status(), Json(body)).into_response()
    }
}

/// Gives axum's own refusals, which are plain text or empty, the same form as the rest.
pub async fn as_json(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error() || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, REJECTION_BYTES).await.unwrap_or_default();
    let cause = if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() };
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(axum::http::header::CONTENT_LENGTH);
    (head, Json(json!({ "error": cause }))).into_response()
}
