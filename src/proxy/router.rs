//! The proxy as a part of an axum server.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};

use super::{Proxy, ProxyError, Upstreams, handler::error_body};
use crate::{limits::BODY_BYTES, wire::guess_form};

pub(super) fn router(proxy: Proxy, upstreams: Upstreams) -> Router {
    let upstreams = Arc::new(upstreams);
    Router::new().fallback(async move |request: Request| {
        let form = guess_form(request.uri().path(), |name| request.headers().contains_key(name));
        let refuse = |error: ProxyError| (error.status(), Json(error_body(form, &error))).into_response();
        serve(&proxy, &upstreams, request).await.unwrap_or_else(refuse)
    })
}

async fn serve(proxy: &Proxy, upstreams: &Upstreams, request: Request) -> Result<Response, ProxyError> {
    let (mut head, body) = request.into_parts();
    let url = upstreams.url(&head.uri, &head.headers);
    head.uri = url.and_then(|url| url.as_str().parse().ok()).ok_or(ProxyError::NoUpstream)?;
    BODY_BYTES.check(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    // The other way to fail is that the client has gone.
    let body = axum::body::to_bytes(body, BODY_BYTES.max).await.map_err(|_| BODY_BYTES)?;
    Ok(proxy.handle(Request::from_parts(head, body)).await?.map(Body::from_stream))
}
