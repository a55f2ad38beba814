//! Removing a text from a stored log.

use super::{Epoch, SessionId, Snapshot, Store, StoreError, read::PAGE};
use crate::{
    engine::SessionView,
    log::{Event, EventKind, Redaction, Redactor},
    model::Error,
};

/// Replaces a text with `[redacted]` throughout a session's log and snapshot, in one transaction, and then
/// [purges](Store::purge) the store. The log records that it happened.
///
/// If the text is there, this takes the session from its writer, or answers [`StoreError::Owned`] where
/// that has a lease. A host that has the session open calls [`Session::redact`](crate::Session::redact).
/// After a failure it is safe to call again.
pub async fn redact(store: &dyn Store, id: &SessionId, text: &str) -> Result<Redaction, Error> {
    let redactor = redactor(text).await?;
    // A first look, so that a writer is not fenced for nothing.
    let mut done = Redacted::read(store, id, &redactor).await?.done;
    if !done.events.is_empty() {
        let epoch = store.acquire(id).await?;
        let written = redact_as_writer(store, id, epoch, &redactor).await;
        if let Err(error) = store.release(id, epoch).await {
            tracing::warn!(session = %id, %error, "the lease on a redacted session is left to lapse");
        }
        done = written?;
    }
    store.purge().await?;
    Ok(done)
}

/// The pattern of a long text takes a while to build.
pub(crate) async fn redactor(text: &str) -> Result<Redactor, Error> {
    let text = text.to_owned();
    tokio::task::spawn_blocking(move || Redactor::new(&text)).await.map_err(StoreError::unavailable)?
}

/// Rewrites the log of a session that the caller has acquired.
pub(crate) async fn redact_as_writer(
    store: &dyn Store,
    id: &SessionId,
    epoch: Epoch,
    redactor: &Redactor,
) -> Result<Redaction, Error> {
    let Redacted { changed, mut view, done } = Redacted::read(store, id, redactor).await?;
    if !changed.is_empty() {
        let record = Event::new(view.state().next, super::now_ms(), EventKind::Redaction(done.clone()));
        view.apply(&record)?;
        store.rewrite(id, epoch, &changed, &[record], &Snapshot(view)).await?;
    }
    Ok(done)
}

/// A log as it would be without the text.
#[derive(Default)]
struct Redacted {
    changed: Vec<Event>,
    view: SessionView,
    done: Redaction,
}

impl Redacted {
    async fn read(store: &dyn Store, id: &SessionId, redactor: &Redactor) -> Result<Self, Error> {
        let mut log = Self::default();
        loop {
            let page = store.read(id, log.view.state().next, PAGE).await?;
            if page.is_empty() {
                return Ok(log);
            }
            let redactor = redactor.clone();
            let work = move || page.into_iter().try_fold(log, |log, event| log.with(&event, &redactor));
            log = tokio::task::spawn_blocking(work).await.map_err(StoreError::unavailable)??;
        }
    }

    fn with(mut self, event: &Event, redactor: &Redactor) -> Result<Self, Error> {
        let changed = redactor.event(event, &mut self.done)?;
        self.view.apply(changed.as_ref().unwrap_or(event))?;
        self.changed.extend(changed);
        Ok(self)
    }
}
