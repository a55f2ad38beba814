//! A session's log as server-sent events.

use std::time::Duration;

use axum::{
    extract::Query,
    http::HeaderMap,
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use foldlog::{Error, Seq, event::Subscription};
use futures_util::stream;
use serde::Deserialize;

use crate::{error::Failure, extract::Existing};

/// Only this process's writes wake a subscription, and the session may move to another.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    #[serde(default)]
    from: Seq,
}

/// An event's id is its seq, so a client that reconnects with `Last-Event-ID` misses none.
pub async fn follow(
    Query(Start { from }): Query<Start>,
    headers: HeaderMap,
    Existing(session): Existing,
) -> Result<impl IntoResponse, Failure> {
    let from = match headers.get("last-event-id").filter(|last| !last.is_empty()) {
        Some(last) => (last.to_str().ok().and_then(|last| last.parse::<Seq>().ok()?.checked_add(1)))
            .ok_or(Failure::BadRequest("Last-Event-ID must be the id of an event, which is a number"))?,
        None => from,
    };
    let events = stream::try_unfold(session.subscribe(from), next);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

async fn next(mut subscription: Subscription) -> Result<Option<(Event, Subscription)>, axum::Error> {
    let event = loop {
        match tokio::time::timeout(LOOK_AGAIN, subscription.next()).await {
            Ok(Ok(event)) => break event,
            Ok(Err(Error::ShutDown)) => return Ok(None),
            Ok(Err(error)) => return Err(axum::Error::new(error)),
            Err(_quiet) => {}
        }
    };
    let sent = Event::default().id(event.seq.to_string()).event(event.kind.name()).json_data(&event)?;
    Ok(Some((sent, subscription)))
}
