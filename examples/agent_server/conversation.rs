//! The routes that carry a conversation on, stop it, or take it back.

use axum::{Json, extract::State, http::StatusCode};
use foldlog::{Error, History, Message, RewindTo, Seq, SessionId, agent::Controls, store};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    app::{Answer, Shared},
    error::Failure,
    extract::{Existing, Id, Words, not_blank},
    turns::Sent,
};

type Turned = Result<(StatusCode, Json<Sent>), Failure>;

pub async fn send(State(app): Shared, Id { id, tenant }: Id, Json(words): Json<Words>) -> Turned {
    let text = not_blank(words.text)?;
    let session = app.open_or_create(&id, tenant.as_deref()).await?;
    let sent = app.turns.send(&session, &app.tenants.agent(&session).await?, &text).await?;
    Ok((if matches!(sent, Sent::Steered { .. }) { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(sent)))
}

/// Gets a reply to what is logged already: after a failure, or after a rewind to before a reply.
pub async fn resume(State(app): Shared, Existing(session): Existing) -> Answer<Sent> {
    let agent = app.tenants.agent(&session).await?;
    Ok(Json(app.turns.run(&session, session.resume(&agent)).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Whole {
    messages: Vec<Value>,
}

pub async fn sync(State(app): Shared, Id { id, tenant }: Id, Json(whole): Json<Whole>) -> Answer<Sent> {
    let messages =
        whole.messages.iter().map(Message::from_value).collect::<Result<Vec<_>, _>>().map_err(Error::from)?;
    if messages.last().is_none_or(|last| last.role() != foldlog::Role::User) {
        return Err(Failure::BadRequest("the last message must be the user's"));
    }
    let session = app.open_or_create(&id, tenant.as_deref()).await?;
    let agent = app.tenants.agent(&session).await?;
    Ok(Json(app.turns.run(&session, session.run_synced(&agent, &History::new(messages))).await?))
}

pub async fn inject(Existing(session): Existing, Json(words): Json<Words>) -> Answer<Value> {
    Ok(Json(json!({ "seq": session.inject(not_blank(words.text)?.as_str()).await? })))
}

pub async fn cancel(State(app): Shared, Existing(session): Existing) -> Json<Value> {
    Json(json!({ "ended_turn": app.turns.end(&session, Controls::pause).await }))
}

pub async fn abort(State(app): Shared, Existing(session): Existing) -> Json<Value> {
    Json(json!({ "ended_turn": app.turns.end(&session, Controls::stop).await }))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Point {
    After(Seq),
    Before(Seq),
}

pub async fn rewind(Existing(session): Existing, Json(point): Json<Point>) -> Answer<Value> {
    let to = match point {
        Point::After(seq) => RewindTo::After(seq),
        Point::Before(seq) => RewindTo::Before(seq),
    };
    let rewound = session.rewind(to).await?;
    Ok(Json(json!({ "last_message": rewound.last_message, "left": rewound.left })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    at: Seq,
    id: String,
}

pub async fn fork(State(app): Shared, Id { id, .. }: Id, Json(fork): Json<Fork>) -> Answer<Value> {
    let events = store::fork(app.runtime.store(), &id, fork.at, &SessionId::new(fork.id)?).await?;
    Ok(Json(json!({ "events": events })))
}
