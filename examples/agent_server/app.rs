//! What all routes share, and how they get at a session.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Json, extract::State, http::StatusCode};
use dashmap::DashMap;
use foldlog::{
    Error, Header, Runtime, Session, SessionId, SessionView,
    store::{self, StoreError},
};
use metrics_exporter_prometheus::PrometheusHandle;

use crate::{error::Failure, hooks::Verdicts, tenants::Tenants, turns::Turns};

pub type Shared = State<Arc<App>>;
pub type Answer<T> = Result<Json<T>, Failure>;
pub type Done = Result<StatusCode, Failure>;

pub struct App {
    pub runtime: Runtime,
    pub header: Header,
    pub tenants: Tenants,
    pub turns: Turns,
    pub verdicts: Verdicts,
    pub metrics: PrometheusHandle,
    /// The sessions that were opened lately, and when. They can be read while the store is down.
    pub recent: DashMap<SessionId, (Session, Instant)>,
}

impl App {
    /// Opens or creates a session. Each run brings its header up to date.
    pub async fn open_or_create(&self, id: &SessionId, tenant: Option<&str>) -> Result<Session, Error> {
        let session = match tenant {
            Some(tenant) => self.runtime.tenant_session(tenant, id).await?,
            None => self.runtime.session(id).await?,
        };
        if session.view().await?.header().is_none() {
            session.set_header(self.header.clone()).await?;
        }
        Ok(self.remember(session))
    }

    /// Opens a session that exists, and makes sure that this server still owns it.
    pub async fn open(&self, id: &SessionId) -> Result<Session, Error> {
        // Opening a session would create it.
        self.runtime.store().read(id, 0, 1).await?;
        let session = self.runtime.session(id).await?;
        if self.is_taken(&session).await? {
            // A runtime learns of that when a write is refused. Opening it again then names the owner.
            let _refused = session.mark_safe_point().await;
            self.runtime.session(id).await?;
        }
        Ok(self.remember(session))
    }

    /// Reads a session without opening it, since another server may own it.
    pub async fn view(&self, id: &SessionId) -> Result<SessionView, Error> {
        let stored = store::load(self.runtime.store(), id).await;
        let recent = self.recent.get(id).map(|recent| recent.0.clone());
        match (stored, recent) {
            (Err(StoreError::Unavailable(_)), Some(session)) => session.view().await,
            (stored, _) => Ok(stored?),
        }
    }

    pub fn forget_older_than(&self, age: Duration) {
        self.recent.retain(|_, (_, opened)| opened.elapsed() < age);
    }

    /// Whether another server has written to the log. It can do so once this one's lease has lapsed.
    async fn is_taken(&self, session: &Session) -> Result<bool, Error> {
        let next = session.status().await?.next_seq;
        let has_more = !self.runtime.store().read(session.id(), next, 1).await?.is_empty();
        // This server's own write, made meanwhile, would have moved the session on too.
        Ok(has_more && session.status().await?.next_seq == next)
    }

    fn remember(&self, session: Session) -> Session {
        self.recent.insert(session.id().clone(), (session.clone(), Instant::now()));
        session
    }
}
