//! The table of routes, and those that read a session or steer its compaction.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Query, State},
    http::StatusCode,
    middleware,
    routing::{delete, get, post, put},
};
use foldlog::{
    CancellationToken, Error, Request, Seq, Verdict,
    compaction::{CommandReply, Preview},
    limits,
    recall::{Found, Page},
    store,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    app::{Answer, App, Done, Shared},
    conversation,
    error::{self, Failure},
    events,
    extract::{self, Existing, Id, Operator, not_blank},
    records, tenants,
};

const BODY_BYTES: usize = 8 << 20;
const PAGE_ITEMS: usize = 100;
const PAGE_CHARS: usize = 100_000;

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/metrics", get(async |State(app): Shared, _: Operator| app.metrics.render()))
        .route("/bill", get(records::totals))
        .route("/expire", post(records::expire))
        .route("/tenants/{name}", put(tenants::set).delete(tenants::remove))
        .route("/sessions", get(records::list))
        .route("/sessions/{id}", get(status).put(create).delete(records::remove))
        .route("/sessions/{id}/messages", post(conversation::send))
        .route("/sessions/{id}/messages/{seq}", get(read))
        .route("/sessions/{id}/context", post(conversation::inject))
        .route("/sessions/{id}/cancel", post(conversation::cancel))
        .route("/sessions/{id}/abort", post(conversation::abort))
        .route("/sessions/{id}/resume", post(conversation::resume))
        .route("/sessions/{id}/rewind", post(conversation::rewind))
        .route("/sessions/{id}/sync", post(conversation::sync))
        .route("/sessions/{id}/fork", post(conversation::fork))
        .route("/sessions/{id}/bill", get(records::account))
        .route("/sessions/{id}/redact", post(records::redact))
        .route("/sessions/{id}/events", get(events::follow))
        .route("/sessions/{id}/request", get(request))
        .route("/sessions/{id}/search", get(search))
        .route("/sessions/{id}/compact", post(compact))
        .route("/sessions/{id}/preview", get(preview))
        .route("/sessions/{id}/undo", post(undo))
        .route("/sessions/{id}/safe-point", post(safe_point))
        .route("/sessions/{id}/pins", post(pin))
        .route("/sessions/{id}/pins/{pin}", delete(unpin))
        .route("/sessions/{id}/hook", put(hook))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(middleware::map_request(extract::only_local))
        .layer(middleware::map_response(error::as_json))
        .with_state(app)
}

async fn status(State(app): Shared, Id { id, .. }: Id) -> Answer<Value> {
    let view = app.view(&id).await?;
    let mut status = json!(view.status());
    status["pins"] = view.pins().map(|(pin, message)| json!({ "pin": pin, "text": message.text() })).collect();
    status["todos"] = json!(view.todos());
    Ok(Json(status))
}

async fn create(State(app): Shared, Id { id, tenant }: Id) -> Done {
    app.open_or_create(&id, tenant.as_deref()).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn request(State(app): Shared, Id { id, .. }: Id) -> Answer<Request> {
    Ok(Json(app.view(&id).await?.request()?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    query: String,
    #[serde(default)]
    from: Seq,
}

async fn search(State(app): Shared, Id { id, .. }: Id, Query(Search { query, from }): Query<Search>) -> Answer<Found> {
    Ok(Json(store::search(app.runtime.store(), &id, &query, from, PAGE_ITEMS).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paging {
    #[serde(default)]
    offset: usize,
}

async fn read(
    Path((_, seq)): Path<(String, Seq)>,
    Query(Paging { offset }): Query<Paging>,
    Existing(session): Existing,
) -> Answer<Page> {
    Ok(Json(session.read(seq, offset, PAGE_CHARS).await?))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Compact {
    focus: String,
}

/// A client that hangs up drops this future, which calls the compaction off.
async fn compact(Existing(session): Existing, body: Option<Json<Compact>>) -> Answer<CommandReply> {
    let Json(Compact { focus }) = body.unwrap_or_default();
    let reply = session.compact_command(&focus, &CancellationToken::new()).await?;
    match reply.failure {
        Some(code) => Err(Failure::Compact(code, reply.text)),
        None => Ok(Json(reply)),
    }
}

async fn preview(Existing(session): Existing) -> Answer<Option<Preview>> {
    Ok(Json(session.preview().await?))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Undo {
    force: bool,
}

async fn undo(Existing(session): Existing, body: Option<Json<Undo>>) -> Answer<Value> {
    Ok(Json(json!({ "undone": session.undo(body.unwrap_or_default().force).await? })))
}

async fn safe_point(Existing(session): Existing) -> Done {
    session.mark_safe_point().await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Pin {
    Text(String),
    Seq(Seq),
}

async fn pin(Existing(session): Existing, Json(pin): Json<Pin>) -> Answer<Value> {
    let pin = match pin {
        Pin::Text(text) => session.pin_text(text).await?,
        Pin::Seq(seq) => session.pin_message(seq).await?,
    };
    Ok(Json(json!({ "pin": pin })))
}

async fn unpin(Path((_, pin)): Path<(String, Seq)>, Existing(session): Existing) -> Done {
    session.unpin(pin).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(tag = "verdict", content = "text", rename_all = "lowercase", deny_unknown_fields)]
enum Hook {
    Proceed,
    Veto,
    Focus(String),
    Summary(String),
}

async fn hook(State(app): Shared, Existing(session): Existing, Json(hook): Json<Hook>) -> Done {
    let verdict = match hook {
        Hook::Proceed => Verdict::Proceed,
        Hook::Veto => Verdict::Veto,
        Hook::Focus(focus) => {
            limits::QUERY_BYTES.check(focus.len()).map_err(Error::from)?;
            Verdict::Focus(not_blank(focus)?)
        }
        Hook::Summary(summary) => Verdict::Summary(not_blank(summary)?),
    };
    app.verdicts.set(session.id(), verdict);
    Ok(StatusCode::NO_CONTENT)
}
