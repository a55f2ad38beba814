//! Making one session from another. The new log is written in one append, so it is whole or empty.

use std::pin::pin;

use futures_util::TryStreamExt;

use super::{LEDGER, SessionId, Snapshot, Store, StoreError, events, read::ensure_whole};
use crate::{
    engine::SessionView,
    log::{Event, EventKind, Fork},
    model::{Error, Seq},
};

/// Copies a session to another store under the same id, and returns how many events it has.
///
/// The source is only read. A damaged one is refused, as is a target that has events
/// ([`StoreError::Exists`]). After a failure the target has every event or none.
pub async fn copy(from: &dyn Store, to: &dyn Store, id: &SessionId) -> Result<u64, StoreError> {
    ensure_vacant(to, id).await?;
    UnfinishedCopy::read(from, id, Seq::MAX).await?.write(to, id).await
}

/// Starts the session `new` with the events of `id` up to and including `at`, and returns how many it has.
/// It names `id` as its parent, and its bill starts at zero.
///
/// A compaction is never cut in half. If `at` is its summary or its checkpoint, the fork runs on to its
/// end; if it was still being summarized, the fork closes it as failed. Failures are as for [`copy`], and
/// damage after the fork's last event does not matter.
pub async fn fork(store: &dyn Store, id: &SessionId, at: Seq, new: &SessionId) -> Result<u64, Error> {
    if new.as_str() == LEDGER {
        return Err(Error::InvalidId);
    }
    ensure_vacant(store, new).await?;
    let mut draft = UnfinishedCopy::read(store, id, at).await?;
    let last = draft.events.last().filter(|last| last.seq >= at).ok_or(Error::UnknownSeq(at))?;
    if let Some(compaction) = draft.view.state().lock {
        let error = (!draft.summarized).then(|| "the session was forked".into());
        let kind = EventKind::CompactionEnd { compaction, error, charge: None };
        draft.push(Event::new(last.seq + 1, last.time_ms, kind))?;
    }
    Ok(draft.forked_from(id)?.write(store, new).await?)
}

/// Asked before acquiring, which would fence the writer of a session that is in use.
async fn ensure_vacant(store: &dyn Store, id: &SessionId) -> Result<(), StoreError> {
    match store.read(id, 0, 1).await {
        Ok(events) if events.is_empty() => Ok(()),
        Err(StoreError::NoSession) => Ok(()),
        Ok(_) | Err(StoreError::Damaged { .. }) => Err(StoreError::Exists),
        Err(error) => Err(error),
    }
}

#[derive(Default)]
struct UnfinishedCopy {
    events: Vec<Event>,
    view: SessionView,
    /// Whether the open compaction has its summary.
    summarized: bool,
}

impl UnfinishedCopy {
    async fn read(store: &dyn Store, id: &SessionId, last: Seq) -> Result<Self, StoreError> {
        let mut draft = Self::default();
        let mut events = pin!(events(store, id, 0));
        while (draft.view.state().next <= last || draft.summarized)
            && let Some(event) = events.try_next().await?
        {
            draft.push(event)?;
        }
        ensure_whole(&draft.view)?;
        Ok(draft)
    }

    fn push(&mut self, event: Event) -> Result<(), StoreError> {
        self.view.apply(&event)?;
        self.summarized = self.view.state().lock.is_some() && (self.summarized || self.view.state().is_torn());
        self.events.push(event);
        Ok(())
    }

    /// Marks its last event, and folds the log again with that mark.
    fn forked_from(mut self, parent: &SessionId) -> Result<Self, StoreError> {
        if let Some(last) = self.events.last_mut() {
            last.fork = Some(Fork { parent: parent.clone(), time_ms: super::now_ms() }.into());
        }
        let mut marked = Self::default();
        self.events.into_iter().try_for_each(|event| marked.push(event))?;
        Ok(marked)
    }

    async fn write(self, store: &dyn Store, id: &SessionId) -> Result<u64, StoreError> {
        let epoch = store.acquire(id).await?;
        let written = store.append(id, epoch, &self.events, Some(&Snapshot(self.view))).await;
        super::release(store, id, epoch).await;
        match written {
            Ok(()) => Ok(self.events.len() as u64),
            Err(StoreError::Conflict) => Err(StoreError::Exists),
            Err(error) => Err(error),
        }
    }
}
