//! Removing a text from stored logs.

use std::pin::pin;

use futures_util::TryStreamExt;

use super::{
    Epoch, LEDGER, SessionId, Snapshot, Store, StoreError,
    forgotten::{Scope, note_redacted},
    read::{PAGE, sessions},
};
use crate::{
    engine::SessionView,
    log::{Event, EventKind, Pass, Redaction, Redactor, Salt},
    model::Error,
};

/// Replaces a text with `[redacted]` throughout a session's log and snapshot, in one transaction, and then
/// [purges](Store::purge) the store. The log records that it happened, with a salted hash of the text, by
/// which it is removed from later messages too.
///
/// If the text is there, this takes the session from its writer, or answers [`StoreError::Owned`] where
/// that has a lease. A host that has the session open calls [`Session::redact`](crate::Session::redact).
/// After a failure it is safe to call again.
pub async fn redact(store: &dyn Store, id: &SessionId, text: &str) -> Result<Redaction, Error> {
    if id.as_str() == LEDGER {
        return Err(Error::InvalidId);
    }
    let redactor = redactor(text)?;
    let done = redact_session(store, id, &redactor, LedgerState::ToWrite).await?;
    store.purge().await?;
    Ok(done)
}

/// As [`redact`], for every session of the store. It gives the outcome for each that had the text or
/// failed, since one that is damaged or owned is no reason to leave the text in the others.
pub async fn redact_all(store: &dyn Store, text: &str) -> Result<Vec<(SessionId, Result<Redaction, Error>)>, Error> {
    let redactor = redactor(text)?;
    // First, so that it also holds for a session that is made meanwhile.
    note_redacted(store, Scope::All, &redactor).await?;
    let mut outcomes = Vec::new();
    let mut sessions = pin!(sessions(store, None));
    while let Some(session) = sessions.try_next().await? {
        match redact_session(store, &session.id, &redactor, LedgerState::Written).await {
            Ok(done) if done == Redaction::default() => {}
            // It was deleted after it was listed.
            Err(Error::Store(StoreError::NoSession)) => {}
            outcome => outcomes.push((session.id, outcome)),
        }
    }
    store.purge().await?;
    Ok(outcomes)
}

pub(crate) fn redactor(text: &str) -> Result<Redactor, Error> {
    let mut salt = Salt::default();
    getrandom::fill(&mut salt).map_err(StoreError::unavailable)?;
    Redactor::new(text, salt)
}

/// Redacts a session that the caller has acquired.
pub(crate) async fn redact_as_writer(
    store: &dyn Store,
    id: &SessionId,
    epoch: Epoch,
    redactor: &Redactor,
) -> Result<Redaction, Error> {
    let log = Redacted::read(store, id, redactor).await?;
    note_redacted(store, log.scope(), redactor).await?;
    log.write(store, id, epoch, redactor).await
}

/// Whether the store's ledger has the text yet.
#[derive(PartialEq)]
enum LedgerState {
    ToWrite,
    Written,
}

async fn redact_session(
    store: &dyn Store,
    id: &SessionId,
    redactor: &Redactor,
    ledger: LedgerState,
) -> Result<Redaction, Error> {
    // A first look, so that a writer is not fenced for nothing.
    let log = Redacted::read(store, id, redactor).await?;
    if ledger == LedgerState::ToWrite {
        note_redacted(store, log.scope(), redactor).await?;
    }
    if log.changed.is_empty() {
        return Ok(log.pass.done);
    }
    drop(log);
    let epoch = store.acquire(id).await?;
    let written = async { Redacted::read(store, id, redactor).await?.write(store, id, epoch, redactor).await }.await;
    super::release(store, id, epoch).await;
    written
}

/// A log as it would be without the text.
struct Redacted {
    changed: Vec<Event>,
    view: SessionView,
    pass: Pass,
}

impl Redacted {
    async fn read(store: &dyn Store, id: &SessionId, redactor: &Redactor) -> Result<Self, Error> {
        let mut log = Self { changed: Vec::new(), view: SessionView::default(), pass: Pass::new(redactor.clone()) };
        loop {
            let page = store.read(id, log.view.state().next, PAGE).await?;
            if page.is_empty() {
                return Ok(log);
            }
            let work = move || page.iter().try_fold(log, Self::with);
            log = tokio::task::spawn_blocking(work).await.map_err(StoreError::unavailable)??;
        }
    }

    fn with(mut self, event: &Event) -> Result<Self, Error> {
        let changed = self.pass.event(event)?;
        self.view.apply(changed.as_ref().unwrap_or(event))?;
        self.changed.extend(changed);
        Ok(self)
    }

    fn scope(&self) -> Scope {
        Scope::Tenant(self.view.tenant().map(Into::into))
    }

    async fn write(
        self,
        store: &dyn Store,
        id: &SessionId,
        epoch: Epoch,
        redactor: &Redactor,
    ) -> Result<Redaction, Error> {
        let Self { changed, mut view, pass: Pass { mut done, .. } } = self;
        if !changed.is_empty() {
            done.hash = redactor.hash_for(view.state().scrubber()).map(Box::new);
            let record = Event::new(view.state().next, super::now_ms(), EventKind::Redaction(done.clone()));
            view.apply(&record)?;
            store.rewrite(id, epoch, &changed, &[record], &Snapshot(view)).await?;
        }
        Ok(done)
    }
}
