//! The sessions that a runtime knows of: those with an actor or a handle.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::time::Instant;

use crate::{
    actors::{
        compaction::{Coordinator, Services},
        host::{Monitor, SessionClient},
        lifecycle::Lifecycle,
        session::{Environment, SessionAddress, SessionMessage},
    },
    model::SessionId,
};

/// How long the id of a deleted session is remembered. No message is later than this.
const DELETED_REMEMBERED: Duration = Duration::from_secs(24 * 60 * 60);
/// The most such ids that are remembered, which take a few megabytes. The oldest are forgotten first.
const MOST_DELETED_REMEMBERED: usize = 10_000;

pub(in crate::actors) struct Directory {
    pub(in crate::actors) environment: Arc<Environment>,
    pub(in crate::actors) services: Arc<Services>,
    pub(super) monitor: Arc<Monitor>,
    sessions: DashMap<SessionId, Arc<Coordinator>>,
    /// The deleted sessions that are no longer in `sessions`, so that a late message creates none again. Each has
    /// the time at which it left.
    deleted: DashMap<SessionId, Instant>,
}

impl Directory {
    pub(in crate::actors) fn new(environment: Environment, services: Services, monitor: Monitor) -> Self {
        Self {
            environment: environment.into(),
            services: services.into(),
            monitor: monitor.into(),
            sessions: DashMap::new(),
            deleted: DashMap::new(),
        }
    }

    pub(in crate::actors) fn lifecycle(&self) -> &Arc<Lifecycle> {
        &self.environment.lifecycle
    }

    /// The way to a session. Nothing is opened until it is sent a request.
    pub(in crate::actors) fn port(&self, id: SessionId) -> SessionClient {
        let new = || {
            let link = SessionAddress::new(id.clone(), self.environment.clone());
            if self.deleted.remove(&id).is_some() {
                link.mark_deleted();
            }
            Coordinator::new(link, self.services.clone()).into()
        };
        let coordinator = self.sessions.entry(id.clone()).or_insert_with(new).clone();
        SessionClient { coordinator, monitor: self.monitor.clone() }
    }

    /// The sessions that are in memory.
    pub(in crate::actors) fn live(&self) -> Vec<SessionAddress> {
        self.sessions.iter().filter(|session| session.link.is_live()).map(|session| session.link.clone()).collect()
    }

    /// Puts away the sessions that have been idle for `timeout`, and the longest idle if more than `most` are live.
    pub(super) fn retire_idle(&self, timeout: Duration, most: usize) {
        self.sessions.retain(|id, session| {
            let in_use = Arc::strong_count(session) > 1 || session.link.is_shared() || session.link.is_live();
            if !in_use && session.link.is_deleted() {
                self.deleted.insert(id.clone(), Instant::now());
            }
            in_use
        });
        self.forget_old_deletions();
        let live = self.live();
        metrics::gauge!("foldlog_live_sessions").set(live.len() as f64);
        let surplus = live.len().saturating_sub(most);
        let mut idle: Vec<_> = live.into_iter().filter_map(|link| Some((link.idle_since()?, link))).collect();
        idle.sort_unstable_by_key(|(since, _)| *since);
        for (rank, (since, link)) in idle.into_iter().enumerate() {
            if rank < surplus || since.elapsed() >= timeout {
                link.send(SessionMessage::RetireIfIdle);
            }
        }
    }

    fn forget_old_deletions(&self) {
        self.deleted.retain(|_, left| left.elapsed() < DELETED_REMEMBERED);
        let surplus = self.deleted.len().saturating_sub(MOST_DELETED_REMEMBERED);
        if surplus > 0 {
            let mut by_age: Vec<_> = self.deleted.iter().map(|entry| (*entry.value(), entry.key().clone())).collect();
            by_age.sort_unstable();
            for (_, id) in by_age.iter().take(surplus) {
                self.deleted.remove(id);
            }
        }
    }

    /// Refuses new requests, closes open brackets, lets each mailbox empty and releases the leases.
    pub(super) async fn drain(&self) {
        let lifecycle = self.lifecycle();
        lifecycle.closing.cancel();
        lifecycle.tasks.close();
        // Twice, because a request that is still queued may start a task, and a task may send more mail.
        for _ in 0..2 {
            lifecycle.tasks.wait().await;
            let live = self.live();
            futures_util::future::join_all(live.iter().map(|link| link.ask(SessionMessage::Retire))).await;
        }
        lifecycle.closed.cancel();
        self.sessions.clear();
    }
}
