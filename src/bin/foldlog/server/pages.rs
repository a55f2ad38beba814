//! The page of each session, and the list of them.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    extract::{Query, State},
    http::StatusCode,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use foldlog::{
    Seq, SessionId,
    report::{ListEntry, ListPage, Mode, Overview, PageLinks, SessionReport},
    store::{SessionInfo, Store, StoreError},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::{
    stores,
    terminal::{counted, thousands},
};

pub(super) const PATH: &str = "/foldlog/sessions";
/// Sessions on one page of the list.
const PER_PAGE: usize = 50;
/// The latest sessions that are searched and added up. The whole log of each is read, once.
const SURVEYED: usize = 500;

/// What was read of each surveyed session, with the number of events that it had then.
type Overviews = HashMap<SessionId, (u64, Option<Overview>)>;

struct Pages {
    store: Arc<dyn Store>,
    /// Held while a page is made, so that pages cannot take every core from the steps.
    overviews: Arc<Mutex<Overviews>>,
}

#[derive(Deserialize)]
struct PageQuery {
    id: Option<String>,
    /// With `id`, it asks only whether the log has an event with this seq.
    has: Option<Seq>,
    /// It asks only whether the store has another number of sessions than this.
    count: Option<u64>,
    /// The words to search the list for.
    #[serde(default)]
    q: String,
    /// How many sessions of the list to pass over.
    #[serde(default)]
    skip: usize,
    /// Links carry the token only if the request's own address did.
    token: Option<String>,
}

pub(super) fn routes(store: Arc<dyn Store>) -> Router {
    Router::new().route(PATH, get(show)).with_state(Arc::new(Pages { store, overviews: Arc::default() }))
}

async fn show(State(pages): State<Arc<Pages>>, Query(query): Query<PageQuery>) -> Response {
    pages.answer(query).await.unwrap_or_else(|error| {
        let is_missing = matches!(error.downcast_ref(), Some(StoreError::NoSession));
        let status = if is_missing { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
        (status, format!("{error:#}\n")).into_response()
    })
}

impl Pages {
    async fn answer(self: Arc<Self>, query: PageQuery) -> Result<Response> {
        let id =
            query.id.as_deref().map(|id| id.parse::<SessionId>().map_err(|_| StoreError::NoSession)).transpose()?;
        let has_news = match (&id, query.has, query.count) {
            (Some(id), Some(seq), _) => Some(!self.store.read(id, seq, 1).await?.is_empty()),
            (_, _, Some(count)) => Some(self.store.footprint().await?.sessions != count),
            _ => None,
        };
        if let Some(has_news) = has_news {
            return Ok(if has_news { StatusCode::OK } else { StatusCode::NO_CONTENT }.into_response());
        }
        let (mut overviews, runtime) = (self.overviews.clone().lock_owned().await, tokio::runtime::Handle::current());
        // A long log takes seconds to fold, which must not hold up an async worker.
        let make = move || match id {
            Some(id) => runtime.block_on(self.session(&id, &query)),
            None => runtime.block_on(self.list(&query, &mut overviews)),
        };
        Ok(Html(tokio::task::spawn_blocking(make).await??).into_response())
    }

    async fn session(&self, id: &SessionId, query: &PageQuery) -> Result<String> {
        let report = SessionReport::read(&*self.store, id).await?;
        let next = report.status().next_seq.to_string();
        let links = PageLinks { list: query.link(&[]), news: query.link(&[("id", id.as_str()), ("has", &next)]) };
        Ok(report.to_html(Some(links))?)
    }

    async fn list(&self, query: &PageQuery, overviews: &mut Overviews) -> Result<String> {
        let count = self.store.footprint().await?.sessions;
        let mut sessions = stores::latest_first(&*self.store).await?;
        let mut caption = format!("{}, the latest first.", counted(sessions.len() as u64, "session"));
        if sessions.len() > SURVEYED {
            caption += &format!(" The search and the total are of the latest {}.", thousands(SURVEYED as u64));
        }
        let mut surveyed = Overviews::new();
        for session in sessions.iter().take(SURVEYED) {
            surveyed.insert(session.id.clone(), (session.events, self.overview(session, overviews).await));
        }
        *overviews = surveyed;
        let surveyed = |session: &SessionInfo| overviews.get(&session.id).and_then(|(_, overview)| overview.as_ref());
        if !query.q.trim().is_empty() {
            sessions
                .retain(|session| surveyed(session).is_some_and(|overview| overview.matches(&session.id, &query.q)));
        }
        let live = sessions.iter().filter_map(surveyed).filter(|overview| overview.mode == Mode::Live);
        let (in_money, in_tokens): (Vec<_>, Vec<_>) =
            live.map(|one| one.costs).partition(|costs| costs.dollars().is_some());
        if !in_money.is_empty() && !in_tokens.is_empty() {
            caption +=
                &format!(" The total leaves out {} with no known price.", counted(in_tokens.len() as u64, "session"));
        }

        let mut entries = Vec::new();
        for session in sessions.iter().skip(query.skip).take(PER_PAGE) {
            entries.push(ListEntry {
                id: session.id.clone(),
                link: query.link(&[("id", session.id.as_str())]),
                updated: stores::updated(session),
                overview: self.overview(session, overviews).await,
            });
        }
        let next = query.skip.saturating_add(PER_PAGE);
        let page = ListPage {
            entries,
            caption,
            costs: if in_money.is_empty() { in_tokens } else { in_money }.into_iter().sum(),
            query: query.q.clone(),
            token: query.token.clone(),
            older: (next < sessions.len()).then(|| query.link(&[("skip", &next.to_string()), ("q", &query.q)])),
            news: query.link(&[("count", &count.to_string())]),
        };
        Ok(page.to_html()?)
    }

    async fn overview(&self, session: &SessionInfo, known: &Overviews) -> Option<Overview> {
        match known.get(&session.id) {
            Some((events, overview @ Some(_))) if *events == session.events => overview.clone(),
            _ => Overview::read(&*self.store, &session.id).await.ok(),
        }
    }
}

impl PageQuery {
    /// It is only a query, so it holds under whatever path a gateway gives the proxy.
    fn link(&self, pairs: &[(&str, &str)]) -> String {
        let pairs = pairs.iter().copied().chain(self.token.as_deref().map(|token| ("token", token)));
        let pairs = pairs.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        format!("?{}", pairs.collect::<Vec<_>>().join("&"))
    }
}
