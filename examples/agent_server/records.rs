//! The routes for what is stored: the list of sessions, their bills, and forgetting.

use std::time::Duration;

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use foldlog::{
    Redaction, SessionId, Verdict,
    agent::Controls,
    store::{self, Account, SessionInfo, Total},
};
use serde::Deserialize;

use crate::{
    app::{Answer, App, Done, Shared},
    extract::{Existing, Id, Operator, Words},
};

const LISTED_SESSIONS: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    after: Option<String>,
}

pub async fn list(State(app): Shared, _: Operator, Query(listing): Query<Listing>) -> Answer<Vec<SessionInfo>> {
    let after = listing.after.map(SessionId::new).transpose()?;
    Ok(Json(app.runtime.store().list(after.as_ref(), LISTED_SESSIONS).await?))
}

pub async fn account(State(app): Shared, Id { id, .. }: Id) -> Answer<Account> {
    Ok(Json(store::account(app.runtime.store(), &id).await?))
}

pub async fn totals(State(app): Shared, _: Operator) -> Answer<Vec<Total>> {
    Ok(Json(store::totals(app.runtime.store()).await?))
}

pub async fn redact(Existing(session): Existing, Json(words): Json<Words>) -> Answer<Redaction> {
    Ok(Json(session.redact(&words.text).await?))
}

pub async fn remove(State(app): Shared, Existing(session): Existing) -> Done {
    app.turns.end(&session, Controls::pause).await;
    app.runtime.delete(session.id()).await?;
    forget(&app, session.id());
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expiry {
    older_than_seconds: u64,
    #[serde(default)]
    dry_run: bool,
}

pub async fn expire(State(app): Shared, _: Operator, Json(expiry): Json<Expiry>) -> Answer<Vec<SessionInfo>> {
    let age = Duration::from_secs(expiry.older_than_seconds);
    if expiry.dry_run {
        return Ok(Json(store::expired(app.runtime.store(), age).await?));
    }
    let deleted = app.runtime.expire(age).await?;
    deleted.iter().for_each(|session| forget(&app, &session.id));
    Ok(Json(deleted))
}

fn forget(app: &App, id: &SessionId) {
    app.verdicts.set(id, Verdict::Proceed);
    app.recent.remove(id);
}
