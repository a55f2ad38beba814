//! The proxy as a part of an axum server.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, BodyDataStream, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{TryStreamExt, future};
use http::header;
use tokio::time::timeout;

use super::{
    Proxy, ProxyError, Upstreams,
    budget::BodyBudget,
    error::error_body,
    tuning::{BODY_SILENCE, BODY_WAIT, DISCARD_WAIT, RETRY_AFTER_SECONDS},
};
use crate::{
    limits::BODY_BYTES,
    wire::{Form, guess_form},
};

pub(super) fn router(proxy: Proxy, upstreams: Upstreams) -> Router {
    let upstreams = Arc::new(upstreams);
    Router::new().fallback(async move |request: Request| {
        let form = guess_form(request.uri().path(), |name| request.headers().contains_key(name));
        serve(&proxy, &upstreams, request).await.unwrap_or_else(|error| refusal(form, &error))
    })
}

fn refusal(form: &dyn Form, error: &ProxyError) -> Response {
    let retry_after = (*error == ProxyError::Busy).then_some([(header::RETRY_AFTER, RETRY_AFTER_SECONDS)]);
    (error.status(), retry_after, Json(error_body(form, error))).into_response()
}

async fn serve(proxy: &Proxy, upstreams: &Upstreams, request: Request) -> Result<Response, ProxyError> {
    let (mut head, body) = request.into_parts();
    let url = upstreams.url(&head.uri, &head.headers);
    head.uri = url.and_then(|url| url.as_str().parse().ok()).ok_or(ProxyError::NoUpstream)?;
    let body = receive(body, &proxy.0.bodies).await?;
    Ok(proxy.handle(Request::from_parts(head, body)).await?.map(Body::from_stream))
}

async fn receive(body: Body, budget: &BodyBudget) -> Result<Bytes, ProxyError> {
    let mut chunks = body.into_data_stream();
    let body = timeout(BODY_WAIT, collect(&mut chunks, budget)).await.unwrap_or(Err(ProxyError::SlowSender));
    if body == Err(ProxyError::Busy) {
        // A client that is still sending would get a broken connection, and not the answer.
        let _ = timeout(DISCARD_WAIT, chunks.try_for_each(|_| future::ok(()))).await;
    }
    body
}

async fn collect(chunks: &mut BodyDataStream, budget: &BodyBudget) -> Result<Bytes, ProxyError> {
    let stated_length = HttpBody::size_hint(chunks).lower().try_into().unwrap_or(usize::MAX);
    BODY_BYTES.check(stated_length)?;
    let mut body = budget.new_body(stated_length);
    loop {
        match timeout(BODY_SILENCE, chunks.try_next()).await {
            Ok(Ok(Some(chunk))) => body.push(&chunk).await?,
            Ok(Ok(None)) => return Ok(body.finish()),
            Ok(Err(_)) | Err(_) => return Err(ProxyError::SlowSender),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, time::Duration};

    use futures_util::{StreamExt, stream};
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_waits_for_room_and_is_then_told_to_come_back() {
        let (budget, largest) = (BodyBudget::new(0), Bytes::from(vec![0; BODY_BYTES.max]));
        let first = receive(largest.clone().into(), &budget).await.unwrap();
        let _second = receive(largest.into(), &budget).await.unwrap();

        let error = receive("{}".into(), &budget).await.unwrap_err();
        let refused = refusal(guess_form("/v1/messages", |_| false), &error);
        assert_eq!(refused.status(), 503);
        assert_eq!(refused.headers()[header::RETRY_AFTER], RETRY_AFTER_SECONDS);

        let first_reply_ends = async {
            sleep(Duration::from_secs(1)).await;
            drop(first);
        };
        assert_eq!(tokio::join!(receive("{}".into(), &budget), first_reply_ends).0.unwrap(), "{}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_sender_that_stops_or_trickles_is_timed_out() {
        for (pause, limit) in [(BODY_SILENCE * 2, BODY_SILENCE), (BODY_SILENCE / 2, BODY_WAIT)] {
            let bytes = stream::repeat(Ok::<_, Infallible>(" ")).then(move |byte| async move {
                sleep(pause).await;
                byte
            });
            let start = Instant::now();
            assert_eq!(receive(Body::from_stream(bytes), &BodyBudget::new(0)).await, Err(ProxyError::SlowSender));
            assert_eq!(start.elapsed().as_secs(), limit.as_secs());
        }
    }
}
