//! The routes. Most are one call of a [`Session`] method.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Query, State},
    http::StatusCode,
    middleware,
    routing::{delete, get, post, put},
};
use foldlog::{
    CancellationToken, CommandReply, Error, Found, Header, Page, Preview, Request, Runtime, Seq, Session, SessionId,
    Verdict, limits,
    store::{self, SessionInfo},
};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    error::{self, Failure},
    events,
    extract::{self, Existing, Id},
    hooks::Verdicts,
    turns::{Sent, Turns},
};

const BODY_BYTES: usize = 8 << 20;
const PAGE_ITEMS: usize = 100;
const PAGE_CHARS: usize = 100_000;

pub struct App {
    pub runtime: Runtime,
    pub header: Header,
    pub turns: Arc<Turns>,
    pub verdicts: Verdicts,
    pub metrics: PrometheusHandle,
}

type Shared = State<Arc<App>>;
type Answer<T> = Result<Json<T>, Failure>;
type Done = Result<StatusCode, Failure>;

pub fn router(app: App) -> Router {
    Router::new()
        .route("/metrics", get(async |State(app): Shared| app.metrics.render()))
        .route("/sessions", get(list))
        .route("/sessions/{id}", get(status).put(create).delete(remove))
        .route("/sessions/{id}/messages", post(send))
        .route("/sessions/{id}/messages/{seq}", get(read))
        .route("/sessions/{id}/context", post(inject))
        .route("/sessions/{id}/cancel", post(cancel))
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
        .with_state(Arc::new(app))
}

impl App {
    /// Opens or creates a session. The header is logged only if the server's options have changed.
    async fn open(&self, id: &SessionId) -> Result<Session, Error> {
        let session = self.runtime.session(id).await?;
        session.set_header(self.header.clone()).await?;
        Ok(session)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    after: Option<String>,
}

async fn list(State(app): Shared, Query(Listing { after }): Query<Listing>) -> Answer<Vec<SessionInfo>> {
    let after = after.map(SessionId::new).transpose()?;
    Ok(Json(app.runtime.store().list(after.as_ref(), PAGE_ITEMS).await?))
}

async fn status(State(app): Shared, Id(id): Id) -> Answer<Value> {
    let view = store::load(app.runtime.store(), &id).await?;
    let mut status = json!(view.status());
    status["pins"] = view.pins().map(|(pin, message)| json!({ "pin": pin, "text": message.text() })).collect();
    status["todos"] = json!(view.todos());
    Ok(Json(status))
}

async fn create(State(app): Shared, Id(id): Id) -> Done {
    app.open(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(State(app): Shared, Existing(session): Existing) -> Done {
    app.turns.cancel(&session).await;
    app.runtime.delete(session.id()).await?;
    app.verdicts.set(session.id(), Verdict::Proceed);
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Words {
    text: String,
}

fn not_blank(text: String) -> Result<String, Error> {
    if text.trim().is_empty() { Err(Error::EmptyText) } else { Ok(text) }
}

async fn send(State(app): Shared, Id(id): Id, Json(words): Json<Words>) -> Result<(StatusCode, Json<Sent>), Failure> {
    let text = not_blank(words.text)?;
    let sent = app.turns.clone().send(app.open(&id).await?, text).await?;
    Ok((if matches!(sent, Sent::Steered { .. }) { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(sent)))
}

async fn inject(Existing(session): Existing, Json(words): Json<Words>) -> Answer<Value> {
    Ok(Json(json!({ "seq": session.inject(not_blank(words.text)?.as_str()).await? })))
}

async fn cancel(State(app): Shared, Existing(session): Existing) -> Json<Value> {
    Json(json!({ "ended_turn": app.turns.cancel(&session).await }))
}

async fn request(State(app): Shared, Id(id): Id) -> Answer<Request> {
    Ok(Json(store::load(app.runtime.store(), &id).await?.request()?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    query: String,
    #[serde(default)]
    from: Seq,
}

async fn search(State(app): Shared, Id(id): Id, Query(Search { query, from }): Query<Search>) -> Answer<Found> {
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
