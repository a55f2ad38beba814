//! The page of each session, and the list of them.
//!
//! They show every tenant's conversations, so only the operator's token opens them, also on loopback: a
//! gateway may be forwarding there. A client's key opens nothing. The token is never in a cookie, so a web
//! page that the user visits has no way to send it.

use std::{cmp::Reverse, net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    extract::{Query, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use foldlog::{
    Seq, SessionId, SessionView, Settings, Source,
    store::{self, Store, StoreError},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::Server;
use crate::{
    costs::Costs,
    history::History,
    page::{self, About, Links, Listed},
    stored,
    terminal::brief,
};

const TOKEN_VARIABLE: &str = "FOLDLOG_PAGE_TOKEN";
const PATH: &str = "/foldlog/sessions";
/// Sessions on one page of the list. Each is loaded to describe it.
const LISTED: usize = 50;
/// Code points of the user's words in the list.
const WORDS: usize = 140;
/// No cache keeps a page, no other site frames or loads it, and its address goes nowhere.
const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

struct Pages {
    store: Arc<dyn Store>,
    /// For the prices.
    settings: Settings,
    /// With none, the pages are closed.
    token: Option<String>,
    /// One page is made at a time, so that pages cannot take every core from the steps.
    making: Arc<Semaphore>,
}

#[derive(Deserialize)]
struct Proof {
    token: Option<String>,
}

#[derive(Deserialize)]
struct Wanted {
    id: Option<String>,
    /// With `id`, it asks only whether the log has an event with this seq.
    has: Option<Seq>,
    /// How many sessions of the list to pass over.
    #[serde(default)]
    skip: usize,
    /// Links carry the token only if the request's own address did.
    token: Option<String>,
}

/// The routes of a proxy at `address`, and the line that tells the operator how to open them.
pub(super) fn routes(server: &Server, address: SocketAddr) -> Result<(Router, String)> {
    let (token, line) = token(std::env::var(TOKEN_VARIABLE).ok().as_deref(), address)?;
    let (store, settings) = (server.runtime.store().clone(), server.settings.clone());
    let pages = Arc::new(Pages { store, settings, token, making: Semaphore::new(1).into() });
    let routes = Router::new().route(PATH, get(show)).route_layer(middleware::from_fn_with_state(pages.clone(), guard));
    Ok((routes.with_state(pages), line))
}

/// Only a token that was made up for this process is printed, and only one on loopback is made up.
fn token(given: Option<&str>, address: SocketAddr) -> Result<(Option<String>, String)> {
    Ok(match given.map(str::trim).filter(|token| !token.is_empty()) {
        Some(token) => {
            (Some(token.into()), format!("sessions are shown at http://{address}{PATH}?token=${TOKEN_VARIABLE}"))
        }
        None if address.ip().is_loopback() => {
            let token = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
            let line = format!("sessions are shown at http://{address}{PATH}?token={token}");
            (Some(token), line)
        }
        None => (None, format!("sessions are not shown, because {TOKEN_VARIABLE} is not set")),
    })
}

async fn guard(State(pages): State<Arc<Pages>>, request: Request, next: Next) -> Response {
    let in_query = Query::<Proof>::try_from_uri(request.uri()).ok().and_then(|proof| proof.0.token);
    let bearer = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let sent = in_query.as_deref().or(bearer.and_then(|value| value.strip_prefix("Bearer ")));
    // Hashes are compared, so that the time taken says nothing of the token.
    let is_right =
        sent.zip(pages.token.as_ref()).is_some_and(|(sent, own)| Sha256::digest(sent) == Sha256::digest(own));
    let mut response = if is_right {
        next.run(request).await
    } else {
        let help =
            format!("open the address that foldlog printed when it started, or give the token in {TOKEN_VARIABLE}\n");
        (StatusCode::FORBIDDEN, help).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn show(State(pages): State<Arc<Pages>>, Query(wanted): Query<Wanted>) -> Response {
    let error = match pages.answer(wanted).await {
        Ok(response) => return response,
        Err(error) => error,
    };
    let is_missing = matches!(error.downcast_ref(), Some(StoreError::NoSession));
    let status = if is_missing { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
    (status, format!("{error:#}\n")).into_response()
}

impl Pages {
    async fn answer(self: Arc<Self>, wanted: Wanted) -> Result<Response> {
        let id =
            wanted.id.as_deref().map(|id| id.parse::<SessionId>().map_err(|_| StoreError::NoSession)).transpose()?;
        if let (Some(id), Some(seq)) = (&id, wanted.has) {
            let has_it = !self.store.read(id, seq, 1).await?.is_empty();
            return Ok(if has_it { StatusCode::OK } else { StatusCode::NO_CONTENT }.into_response());
        }
        let (permit, runtime) = (self.making.clone().acquire_owned().await?, tokio::runtime::Handle::current());
        // A long log takes seconds to fold, which must not hold up an async worker.
        let make = move || {
            let _permit = permit;
            match id {
                Some(id) => runtime.block_on(self.session(&id, &wanted)),
                None => runtime.block_on(self.list(&wanted)),
            }
        };
        Ok(Html(tokio::task::spawn_blocking(make).await??).into_response())
    }

    async fn session(&self, id: &SessionId, wanted: &Wanted) -> Result<String> {
        let history = History::read(&*self.store, id).await?;
        let next = history.view.status().next_seq.to_string();
        let links = Links { list: wanted.link(&[]), news: wanted.link(&[("id", id.as_str()), ("has", &next)]) };
        page::render(id, &history, &Costs::of(&history, &self.settings), Some(links))
    }

    async fn list(&self, wanted: &Wanted) -> Result<String> {
        let mut sessions = stored::list(&*self.store, None, usize::MAX).await?;
        sessions.sort_by_key(|session| Reverse(session.updated_ms));
        let mut listed = Vec::new();
        for session in sessions.iter().skip(wanted.skip).take(LISTED) {
            listed.push(Listed {
                id: session.id.clone(),
                link: wanted.link(&[("id", session.id.as_str())]),
                updated: stored::updated(session),
                events: session.events,
                about: store::load(&*self.store, &session.id).await.ok().map(|view| about(&view)),
            });
        }
        let next = wanted.skip.saturating_add(LISTED);
        let older = (next < sessions.len()).then(|| wanted.link(&[("skip", &next.to_string())]));
        page::render_list(&listed, sessions.len(), older)
    }
}

impl Wanted {
    /// It is only a query, so it holds under whatever path a gateway gives the proxy.
    fn link(&self, pairs: &[(&str, &str)]) -> String {
        let pairs = pairs.iter().copied().chain(self.token.as_deref().map(|token| ("token", token)));
        let pairs = pairs.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        format!("?{}", pairs.collect::<Vec<_>>().join("&"))
    }
}

fn about(view: &SessionView) -> About {
    let latest = view.surface().iter().rfind(|node| node.source == Source::User);
    About {
        tenant: view.tenant().map(Into::into),
        model: view.header().map(|header| header.route().model.clone()),
        words: latest.map(|node| brief(&node.item.message.text(), WORDS)).unwrap_or_default(),
        tokens: view.status().tokens,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_the_pages_are_closed_unless_a_token_is_given() {
        let [local, open] = ["127.0.0.1:1", "0.0.0.0:1"].map(|address| address.parse().unwrap());
        assert_eq!([None, Some(" ")].map(|given| token(given, open).unwrap().0), [None, None]);
        let (given, line) = token(Some("secret\n"), open).unwrap();
        assert!(given.as_deref() == Some("secret") && !line.contains("secret"));
        assert_ne!(token(None, local).unwrap().0.unwrap(), token(None, local).unwrap().0.unwrap());
    }
}
