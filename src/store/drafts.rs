//! Sessions whose new events stay in memory until they are saved.
//!
//! A proxy learns only from the provider's answer whether a request may be stored, and must go on if the store is
//! down. So its sessions write here. Every other session goes straight to the store.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;

use super::{Epoch, Footprint, SessionId, SessionInfo, Snapshot, Store, StoreError, Tip, release};
use crate::{lock::lock, log::Event, model::Seq};

/// The epoch of a draft's writer. It has one at a time, since only this runtime knows of it.
const DRAFT_EPOCH: Epoch = Epoch::MAX;

pub(crate) struct Drafts {
    store: Arc<dyn Store>,
    open: Mutex<HashMap<SessionId, Arc<Draft>>>,
}

#[derive(Default)]
struct Draft {
    log: Mutex<DraftLog>,
    /// Held while the store's copy is written or looked at. It has the epoch of the last save.
    saving: tokio::sync::Mutex<Option<Epoch>>,
}

#[derive(Clone, Default)]
struct DraftLog {
    /// How many events the store has.
    stored: Seq,
    unsaved: Vec<Event>,
    unsaved_snapshot: Option<Snapshot>,
}

impl Drafts {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, open: Mutex::default() }
    }

    /// Begins a draft that goes on from the session's first `stored` events.
    pub(crate) fn open(&self, id: &SessionId, stored: Seq) {
        let draft = Draft { log: DraftLog { stored, ..DraftLog::default() }.into(), ..Draft::default() };
        lock(&self.open).insert(id.clone(), draft.into());
    }

    /// Drops what was not saved.
    pub(crate) fn close(&self, id: &SessionId) {
        lock(&self.open).remove(id);
    }

    /// Whether the store's copy still ends where the draft begins. Another process may have added to it or deleted it.
    pub(crate) async fn is_current(&self, id: &SessionId) -> Result<bool, StoreError> {
        let Some(draft) = self.draft(id) else { return Ok(false) };
        let _saving = draft.saving.lock().await;
        let Some(last) = lock(&draft.log).stored.checked_sub(1) else { return Ok(true) };
        let ends_there = async {
            Ok(match self.store.tip(id).await? {
                Some(tip) => tip.events == last + 1,
                None => self.store.read(id, last, 2).await?.len() == 1,
            })
        };
        match ends_there.await {
            Err(StoreError::NoSession) => Ok(false),
            answer => answer,
        }
    }

    /// How many of a draft's events the store has.
    pub(crate) fn stored(&self, id: &SessionId) -> Option<Seq> {
        Some(lock(&self.draft(id)?.log).stored)
    }

    pub(crate) fn has_unsaved(&self, id: &SessionId) -> bool {
        self.draft(id).is_some_and(|draft| !lock(&draft.log).unsaved.is_empty())
    }

    /// Writes what is new to the store. It answers [`StoreError::Conflict`] if the draft is not current.
    pub(crate) async fn save(&self, id: &SessionId) -> Result<(), StoreError> {
        let Some(draft) = self.draft(id) else { return Ok(()) };
        let mut last_epoch = draft.saving.lock().await;
        let DraftLog { stored, unsaved, unsaved_snapshot } = lock(&draft.log).clone();
        if unsaved.is_empty() {
            return Ok(());
        }
        let append = |epoch| self.store.append(id, epoch, &unsaved, unsaved_snapshot.as_ref());
        // Acquiring is a synced write of its own, and is needed only if somebody else has had the session since.
        let mut written = match *last_epoch {
            Some(epoch) => append(epoch).await,
            None => Err(StoreError::Fenced),
        };
        let mut acquired = None;
        if written == Err(StoreError::Fenced) {
            let epoch = self.store.acquire(id).await?;
            (*last_epoch, acquired) = (Some(epoch), Some(epoch));
            written = append(epoch).await;
        }
        if written.is_ok() {
            let mut log = lock(&draft.log);
            log.stored = stored + unsaved.len() as Seq;
            log.unsaved.drain(..unsaved.len());
            let saved = log.stored;
            log.unsaved_snapshot.take_if(|snapshot| snapshot.next_seq() <= saved);
        }
        if let Some(epoch) = acquired {
            release(&*self.store, id, epoch).await;
        }
        if written == Err(StoreError::Conflict) {
            // If the session had been deleted, acquiring it has left an empty one. Any other is left alone.
            let _ = self.store.delete_unchanged(id, 0).await;
        }
        written
    }

    fn draft(&self, id: &SessionId) -> Option<Arc<Draft>> {
        lock(&self.open).get(id).cloned()
    }
}

#[async_trait]
#[warn(clippy::missing_trait_methods, reason = "a default method must reach the inner store too")]
impl Store for Drafts {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        if self.draft(id).is_some() { Ok(DRAFT_EPOCH) } else { self.store.acquire(id).await }
    }

    async fn release(&self, id: &SessionId, epoch: Epoch) -> Result<(), StoreError> {
        if epoch == DRAFT_EPOCH { Ok(()) } else { self.store.release(id, epoch).await }
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        if epoch != DRAFT_EPOCH {
            return self.store.append(id, epoch, events, snapshot).await;
        }
        let draft = self.draft(id).ok_or(StoreError::Fenced)?;
        let mut log = lock(&draft.log);
        if events.first().is_some_and(|first| first.seq != log.stored + log.unsaved.len() as Seq) {
            return Err(StoreError::Conflict);
        }
        log.unsaved.extend_from_slice(events);
        log.unsaved_snapshot = snapshot.cloned().or(log.unsaved_snapshot.take());
        Ok(())
    }

    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError> {
        let Some(draft) = self.draft(id) else { return self.store.read(id, from, limit).await };
        let in_store = {
            let log = lock(&draft.log);
            match from.checked_sub(log.stored) {
                Some(skipped) => return Ok(log.unsaved.iter().skip(skipped as usize).take(limit).cloned().collect()),
                None => (log.stored - from) as usize,
            }
        };
        self.store.read(id, from, limit.min(in_store)).await
    }

    async fn tip(&self, id: &SessionId) -> Result<Option<Tip>, StoreError> {
        if self.draft(id).is_some() { Ok(None) } else { self.store.tip(id).await }
    }

    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        let Some(draft) = self.draft(id) else { return self.store.snapshot(id).await };
        let (stored, unsaved) = {
            let log = lock(&draft.log);
            (log.stored, log.unsaved_snapshot.clone())
        };
        if unsaved.is_some() || stored == 0 {
            return Ok(unsaved);
        }
        Ok(self.store.snapshot(id).await?.filter(|snapshot| snapshot.next_seq() <= stored))
    }

    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        self.store.list(after, limit).await
    }

    async fn delete(&self, id: &SessionId) -> Result<(), StoreError> {
        self.close(id);
        self.store.delete(id).await
    }

    async fn delete_unchanged(&self, id: &SessionId, events: u64) -> Result<(), StoreError> {
        self.store.delete_unchanged(id, events).await.inspect(|()| self.close(id))
    }

    async fn rewrite(
        &self,
        id: &SessionId,
        epoch: Epoch,
        changed: &[Event],
        events: &[Event],
        snapshot: &Snapshot,
    ) -> Result<(), StoreError> {
        if epoch != DRAFT_EPOCH {
            return self.store.rewrite(id, epoch, changed, events, snapshot).await;
        }
        self.save(id).await?;
        let draft = self.draft(id).ok_or(StoreError::Fenced)?;
        let _saving = draft.saving.lock().await;
        let epoch = self.store.acquire(id).await?;
        let written = self.store.rewrite(id, epoch, changed, events, snapshot).await;
        release(&*self.store, id, epoch).await;
        written.inspect(|()| *lock(&draft.log) = DraftLog { stored: snapshot.next_seq(), ..DraftLog::default() })
    }

    async fn purge(&self) -> Result<(), StoreError> {
        self.store.purge().await
    }

    async fn shrink(&self) -> Result<(), StoreError> {
        self.store.shrink().await
    }

    async fn footprint(&self) -> Result<Footprint, StoreError> {
        self.store.footprint().await
    }

    async fn size(&self, id: &SessionId) -> Result<u64, StoreError> {
        self.store.size(id).await
    }
}
