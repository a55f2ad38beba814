//! What is taken from a request: who asks, about which session, and their words.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path, Request},
    http::{
        HeaderMap,
        header::{HOST, ORIGIN},
        request::Parts,
        uri::Authority,
    },
    response::{IntoResponse, Response},
};
use foldlog::{Error, Session, SessionId, store::StoreError};
use serde::Deserialize;

use crate::{app::App, error::Failure};

/// Names the tenant that is asking. In a real service, the gateway that checks logins would set it.
const TENANT: &str = "x-tenant";

/// There is no login, and listening on loopback does not keep out a web page in the user's browser.
pub async fn only_local(request: Request) -> Result<Request, Failure> {
    let host = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let local = host.is_some_and(|host| host.host() == "127.0.0.1" || host.host().eq_ignore_ascii_case("localhost"));
    if local && !request.headers().contains_key(ORIGIN) { Ok(request) } else { Err(Failure::NotLocal) }
}

/// A request that names no tenant, and so may see all sessions.
pub struct Operator;

/// The session that the path names, unless it is another tenant's. It is not opened, so another server may own it.
pub struct Id {
    pub id: SessionId,
    /// The tenant that is asking.
    pub tenant: Option<String>,
}

/// The same session, which must exist, opened for writing.
pub struct Existing(pub Session);

impl FromRequestParts<Arc<App>> for Operator {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<App>) -> Result<Self, Failure> {
        if parts.headers.contains_key(TENANT) { Err(Failure::NotForTenants) } else { Ok(Self) }
    }
}

impl FromRequestParts<Arc<App>> for Id {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        #[derive(Deserialize)]
        struct Named {
            id: String,
        }
        let Path(Named { id }) = Path::from_request_parts(parts, app).await.map_err(IntoResponse::into_response)?;
        Self::admitted(app, id, &parts.headers).await.map_err(IntoResponse::into_response)
    }
}

impl Id {
    async fn admitted(app: &App, id: String, headers: &HeaderMap) -> Result<Self, Failure> {
        let id = SessionId::new(id)?;
        let Some(tenant) = headers.get(TENANT) else { return Ok(Self { id, tenant: None }) };
        let tenant = tenant.to_str().map_err(|_| Failure::BadRequest("X-Tenant must be ASCII"))?;
        match app.view(&id).await {
            Ok(view) if view.tenant() != Some(tenant) => Err(Error::WrongTenant.into()),
            Ok(_) | Err(Error::Store(StoreError::NoSession)) => Ok(Self { id, tenant: Some(tenant.into()) }),
            Err(error) => Err(error.into()),
        }
    }
}

impl FromRequestParts<Arc<App>> for Existing {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let Id { id, .. } = Id::from_request_parts(parts, app).await?;
        app.open(&id).await.map(Self).map_err(|error| Failure::from(error).into_response())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Words {
    pub text: String,
}

pub fn not_blank(text: String) -> Result<String, Error> {
    if text.trim().is_empty() { Err(Error::EmptyText) } else { Ok(text) }
}
