//! The routes that show every tenant's conversations, and the token that opens them.
//!
//! The token is needed on loopback too, since a gateway may be forwarding there. A client's key opens nothing. The
//! token is never in a cookie, so a web page that the user visits has no way to send it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Json, Router,
    extract::{Query, Request, State},
    http::{HeaderValue, StatusCode},
    middleware::{self, Next},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use foldlog::{proxy::Proxy, report::Saving, store::Store};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use super::pages;
use crate::token::{self, Token};

pub(super) const STATUS_PATH: &str = "/foldlog/status";
pub(super) const TICKET_PATH: &str = "/foldlog/ticket";
const TOKEN_VARIABLE: &str = "FOLDLOG_PAGE_TOKEN";
/// Time enough for a browser to start.
const TICKET_LASTS: Duration = Duration::from_secs(60);
/// No cache keeps a page, no other site frames or loads it, and its address goes nowhere.
const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub(super) struct Operator {
    proxy: Proxy,
    store: Arc<dyn Store>,
    is_shadow: bool,
    /// Made up for this process. `status` and `open` read it from a file.
    pub(super) own_token: Token,
    given_token: Option<Token>,
    ticket: Mutex<Option<(Token, Instant)>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusQuery {
    token: Option<String>,
    ticket: String,
    conversation: Option<String>,
    limit: usize,
}

impl Operator {
    pub(super) fn new(proxy: Proxy, store: Arc<dyn Store>, is_shadow: bool) -> Result<Self> {
        let (own_token, given_token) = (Token::random()?, Token::in_variable(TOKEN_VARIABLE));
        Ok(Self { proxy, store, is_shadow, own_token, given_token, ticket: None.into() })
    }

    /// A token is printed only if it was made up, and only on loopback. A server's output often goes to a shared log.
    pub(super) fn pages_note(&self, address: SocketAddr) -> String {
        let at = format!("sessions are shown at http://{address}{}?token=", pages::PATH);
        match self.given_token {
            Some(_) => format!("{at}${TOKEN_VARIABLE}"),
            None if address.ip().is_loopback() => at + self.own_token.as_str(),
            None => format!("sessions are not shown, because {TOKEN_VARIABLE} is not set"),
        }
    }

    pub(super) fn routes(self) -> Router {
        let (pages, operator) = (pages::routes(self.store.clone()), Arc::new(self));
        Router::new()
            .route(STATUS_PATH, get(status))
            .route(TICKET_PATH, post(issue_ticket))
            .with_state(operator.clone())
            .merge(pages)
            .route_layer(middleware::from_fn_with_state(operator.clone(), guard))
            .route(TICKET_PATH, get(use_ticket).with_state(operator))
    }
}

async fn guard(State(operator): State<Arc<Operator>>, request: Request, next: Next) -> Response {
    let in_query = Query::<StatusQuery>::try_from_uri(request.uri()).ok().and_then(|params| params.0.token);
    let sent = in_query.as_deref().or(token::bearer(request.headers())).unwrap_or_default();
    let is_right = operator.given_token.iter().chain([&operator.own_token]).any(|token| token.is(sent));
    let mut response = if is_right { next.run(request).await } else { forbidden() };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn forbidden() -> Response {
    (StatusCode::FORBIDDEN, format!("run `foldlog open`, or give the token in {TOKEN_VARIABLE}\n")).into_response()
}

async fn status(State(operator): State<Arc<Operator>>, Query(params): Query<StatusQuery>) -> Json<Value> {
    let conversations = operator.proxy.conversations(params.conversation.as_deref(), params.limit).await;
    let with_saving = conversations.iter().map(|conversation| {
        let mut object = json!(conversation);
        let would_have = if operator.is_shadow { "would have " } else { "" };
        object["saving"] = format!("{would_have}{}", Saving(conversation.costs).brief()).into();
        object
    });
    let mut answer = json!(operator.proxy.totals());
    (answer["is_shadow"], answer["conversations"]) = (operator.is_shadow.into(), with_saving.collect());
    Json(answer)
}

async fn issue_ticket(State(operator): State<Arc<Operator>>) -> Result<String, StatusCode> {
    let ticket = Token::random().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    *operator.ticket.lock().await = Some((ticket.clone(), Instant::now()));
    Ok(ticket.as_str().into())
}

async fn use_ticket(State(operator): State<Arc<Operator>>, Query(params): Query<StatusQuery>) -> Response {
    let is_valid =
        |(ticket, issued): &mut (Token, Instant)| ticket.is(&params.ticket) && issued.elapsed() < TICKET_LASTS;
    match operator.ticket.lock().await.take_if(is_valid) {
        Some(_) => Redirect::to(&format!("{}?token={}", pages::PATH, operator.own_token.as_str())).into_response(),
        None => forbidden(),
    }
}
