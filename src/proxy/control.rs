//! The routes by which a program reads a conversation's status, pins a text, compacts, and pauses folding.
//!
//! A request here finds its tenant as a step does, and reaches no other tenant's conversations.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use http::{StatusCode, header, request::Parts};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{
    Proxy, ProxyState,
    conversation::{Conversation, Keeping},
    error::{Fault, in_time},
    status::{self, ConversationStatus},
    steering::{self, Steering},
    storage,
    tenancy::NotSentUpstream,
    tenant::ProxyTenant,
};
use crate::{
    actors::Session,
    lock::lock,
    model::{Error, SummaryError},
};

/// Stands for the tenant's latest conversation.
const LATEST: &str = "current";

#[derive(Debug, thiserror::Error)]
enum ControlError {
    #[error("the request has no tenant, has a cloud's token that only the cloud can check, or comes from a web page")]
    Forbidden,
    #[error("this tenant has no such conversation in memory; one is there from its next step on")]
    NoConversation,
    #[error("in shadow mode no request is changed")]
    Shadow,
    #[error("a pin needs a conversation that its client names by a random id, as in the header x-conversation-id")]
    Unnamed,
    #[error(r#"the body must be JSON such as {{"text": "Never push to main."}}"#)]
    BadBody,
    #[error(transparent)]
    Failed(#[from] Fault),
}

type StatusReply = Result<Json<ConversationStatus>, ControlError>;

#[derive(Deserialize)]
struct PinBody {
    text: String,
}

/// The conversation that a request's path names.
struct NamedConversation {
    proxy: Arc<ProxyState>,
    tenant: Arc<ProxyTenant>,
    conversation: Arc<Conversation>,
    session: Session,
}

impl Proxy {
    /// Routes under `/foldlog/conversations/`, by which programs read a conversation's status, pin a text, compact
    /// and pause folding. Merge them with the [`router`](Self::router).
    pub fn control_router(&self) -> Router {
        let routes = Router::new()
            .route("/", get(async |target: NamedConversation| target.status().await))
            .route("/pins", post(pin).delete(unpin))
            .route("/compact", post(compact))
            .route("/pause", post(async |target: NamedConversation| target.set_paused(true).await))
            .route("/resume", post(async |target: NamedConversation| target.set_paused(false).await));
        Router::new().nest("/foldlog/conversations/{conversation}", routes).with_state(self.0.clone())
    }
}

async fn pin(target: NamedConversation, body: Bytes) -> StatusReply {
    // With no id, two people who open alike may share a session, and one's pin would reach the other's request.
    if !target.conversation.scope.is_unique && !target.proxy.tenancy.is_one_user {
        return Err(ControlError::Unnamed);
    }
    let text = target.text_in(&body)?;
    target.change_pins(|pins| pins.push(text)).await
}

/// With no body, it removes every pin.
async fn unpin(target: NamedConversation, body: Bytes) -> StatusReply {
    let text = (!body.is_empty()).then(|| target.text_in(&body)).transpose()?;
    target.change_pins(|pins| pins.retain(|pin| text.as_ref().is_some_and(|text| text != pin))).await
}

async fn compact(target: NamedConversation) -> StatusReply {
    target.check_not_shadow()?;
    target.session.settle().await;
    if let Some(preview) = in_time(target.session.preview()).await? {
        match target.session.compact_region(preview.range, &CancellationToken::new()).await {
            Ok(_) | Err(Error::Summary(SummaryError::NotSmaller)) => {}
            Err(error) => return Err(Fault::from(error).into()),
        }
    }
    target.save().await
}

impl NamedConversation {
    async fn status(&self) -> StatusReply {
        Ok(Json(status::status(&self.proxy, &self.conversation).await?))
    }

    async fn set_paused(&self, is_paused: bool) -> StatusReply {
        self.check_not_shadow()?;
        lock(&self.conversation.steering).is_paused = is_paused;
        if is_paused && !self.is_serving() {
            self.session.cancel().await;
        }
        if let Some(mut header) = in_time(self.session.view()).await?.header().cloned() {
            header.relay.iter_mut().for_each(|relay| relay.is_paused = is_paused);
            in_time(self.session.set_header(header)).await?;
        }
        self.save().await
    }

    async fn change_pins(&self, change: impl FnOnce(&mut Vec<String>)) -> StatusReply {
        self.check_not_shadow()?;
        // A reply that is on its way answers a request with the pins as they were.
        let _no_step = tokio::time::timeout(super::tuning::SESSION_WAIT, self.conversation.held.lock()).await;
        let mut pins = Steering::of(&in_time(self.session.view()).await?).pins.unwrap_or_default();
        change(&mut pins);
        in_time(steering::set_pins(&self.session, &pins)).await?;
        let as_logged = Steering::of(&in_time(self.session.view()).await?).pins.unwrap_or_default();
        lock(&self.conversation.steering).pins = Some(as_logged);
        self.save().await
    }

    /// The text in a body, without what has been redacted.
    fn text_in(&self, body: &[u8]) -> Result<String, ControlError> {
        let json = str::from_utf8(body).map_err(|_| ControlError::BadBody)?.trim_start_matches('\u{feff}');
        let scrubber = self.proxy.storage.forgotten.scrubber(Some(&self.tenant.name));
        Ok(serde_json::from_str::<PinBody>(&scrubber.json(json)).map_err(|_| ControlError::BadBody)?.text)
    }

    fn is_serving(&self) -> bool {
        self.conversation.held.try_lock().is_err()
    }

    fn check_not_shadow(&self) -> Result<(), ControlError> {
        if self.proxy.is_shadow { Err(ControlError::Shadow) } else { Ok(()) }
    }

    async fn save(&self) -> StatusReply {
        self.tenant.remember(&self.conversation, &in_time(self.session.view()).await?);
        self.tenant.share_steering(&self.conversation);
        {
            let mut known = lock(&self.conversation.known);
            if known.keeping == Keeping::NotYet && known.is_key_accepted {
                known.keeping = Keeping::Kept;
            }
        }
        storage::save(&self.proxy, &self.tenant, &self.conversation).await;
        self.status().await
    }
}

impl FromRequestParts<Arc<ProxyState>> for NamedConversation {
    type Rejection = ControlError;

    async fn from_request_parts(head: &mut Parts, proxy: &Arc<ProxyState>) -> Result<Self, ControlError> {
        #[derive(Deserialize)]
        struct Named {
            conversation: String,
        }
        let Path(Named { conversation: name }) =
            Path::from_request_parts(head, proxy).await.map_err(|_| ControlError::NoConversation)?;
        let url = Url::parse(&format!("http://localhost/?{}", head.uri.query().unwrap_or_default())).ok();
        let url = url.filter(|_| !head.headers.contains_key(header::ORIGIN));
        head.extensions.insert(NotSentUpstream);
        let tenant = url.and_then(|url| proxy.tenancy.tenant(head, &url)).ok_or(ControlError::Forbidden)?;
        let found = status::named(proxy.tenants.conversations_of(&tenant), Some(&*name).filter(|name| *name != LATEST));
        let (tenant, conversation) = found.into_iter().next().ok_or(ControlError::NoConversation)?;
        storage::refresh(proxy).await;
        let session = lock(&conversation.known).session.clone();
        let session = session.filter(|_| !storage::may_hold_redacted(proxy, &conversation));
        Ok(Self { session: session.ok_or(ControlError::NoConversation)?, proxy: proxy.clone(), tenant, conversation })
    }
}

impl IntoResponse for ControlError {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NoConversation => StatusCode::NOT_FOUND,
            Self::Shadow | Self::Unnamed | Self::Failed(Fault::Session(Error::Busy)) => StatusCode::CONFLICT,
            Self::BadBody | Self::Failed(Fault::Session(Error::EmptyText | Error::PinsTooLarge { .. })) => {
                StatusCode::BAD_REQUEST
            }
            Self::Failed(_) => StatusCode::BAD_GATEWAY,
        };
        (status, Json(json!({ "error": { "message": self.to_string() } }))).into_response()
    }
}
