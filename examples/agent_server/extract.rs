//! Who may ask, and which session they ask about.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path, Request},
    http::{
        header::{HOST, ORIGIN},
        request::Parts,
        uri::Authority,
    },
    response::{IntoResponse, Response},
};
use foldlog::{Session, SessionId};
use serde::Deserialize;

use crate::{error::Failure, routes::App};

/// There is no login, and listening on loopback does not keep out a web page in the user's browser.
pub async fn only_local(request: Request) -> Result<Request, Failure> {
    let host = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let local = host.is_some_and(|host| host.host() == "127.0.0.1" || host.host().eq_ignore_ascii_case("localhost"));
    if local && !request.headers().contains_key(ORIGIN) { Ok(request) } else { Err(Failure::NotLocal) }
}

/// The session that the path names. It is not opened, so another server may own it.
pub struct Id(pub SessionId);

/// The same session, which must exist, opened for writing.
pub struct Existing(pub Session);

impl FromRequestParts<Arc<App>> for Id {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        #[derive(Deserialize)]
        struct Named {
            id: String,
        }
        let Path(Named { id }) = Path::from_request_parts(parts, app).await.map_err(IntoResponse::into_response)?;
        SessionId::new(id).map(Self).map_err(|error| Failure::from(error).into_response())
    }
}

impl FromRequestParts<Arc<App>> for Existing {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let Id(id) = Id::from_request_parts(parts, app).await?;
        let open = async {
            // Opening a session would create it.
            app.runtime.store().read(&id, 0, 1).await?;
            Ok::<_, Failure>(app.runtime.session(&id).await?)
        };
        open.await.map(Self).map_err(IntoResponse::into_response)
    }
}
