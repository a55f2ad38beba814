use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;

use super::{Epoch, LEDGER, SessionId, SessionInfo, Snapshot, Store, StoreError, Tip, rows::is_run};
use crate::{lock::lock, log::Event, model::Seq};

/// A store that lasts as long as the process. Clones share it, and it shares text with live sessions.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Logs>>);

#[derive(Debug, Default)]
struct Logs {
    epoch: Epoch,
    by_id: BTreeMap<SessionId, MemoryLog>,
}

#[derive(Debug, Default)]
struct MemoryLog {
    epoch: Epoch,
    events: Vec<Event>,
    snapshot: Option<Snapshot>,
}

impl Logs {
    fn append(
        &mut self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<&mut MemoryLog, StoreError> {
        let log = self.by_id.get_mut(id).filter(|log| log.epoch == epoch).ok_or(StoreError::Fenced)?;
        if events.first().is_some_and(|first| first.seq != log.events.len() as Seq) || !is_run(events) {
            return Err(StoreError::Conflict);
        }
        log.events.extend_from_slice(events);
        log.snapshot = snapshot.cloned().or(log.snapshot.take());
        Ok(log)
    }
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        let logs = &mut *lock(&self.0);
        logs.epoch += 1;
        logs.by_id.entry(id.clone()).or_default().epoch = logs.epoch;
        Ok(logs.epoch)
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        lock(&self.0).append(id, epoch, events, snapshot).map(drop)
    }

    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError> {
        let logs = lock(&self.0);
        let log = logs.by_id.get(id).ok_or(StoreError::NoSession)?;
        Ok(log.events.iter().skip(from.try_into().unwrap_or(usize::MAX)).take(limit).cloned().collect())
    }

    async fn tip(&self, id: &SessionId) -> Result<Option<Tip>, StoreError> {
        let logs = lock(&self.0);
        let log = logs.by_id.get(id).ok_or(StoreError::NoSession)?;
        Ok(Some(Tip::new(log.epoch, log.events.len() as u64)))
    }

    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        Ok(lock(&self.0).by_id.get(id).and_then(|log| log.snapshot.clone()))
    }

    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        let logs = lock(&self.0);
        let page = logs.by_id.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let page = page.filter(|(id, _)| id.as_str() != LEDGER).take(limit);
        let updated = |log: &MemoryLog| log.events.last().map_or(0, |event| event.time_ms);
        Ok(page.map(|(id, log)| SessionInfo::new(id.clone(), log.events.len() as u64, updated(log))).collect())
    }

    async fn delete(&self, id: &SessionId) -> Result<(), StoreError> {
        lock(&self.0).by_id.remove(id).map(drop).ok_or(StoreError::NoSession)
    }

    async fn delete_unchanged(&self, id: &SessionId, events: u64) -> Result<(), StoreError> {
        let mut logs = lock(&self.0);
        if logs.by_id.get(id).ok_or(StoreError::NoSession)?.events.len() as u64 > events {
            return Err(StoreError::Conflict);
        }
        logs.by_id.remove(id);
        Ok(())
    }

    async fn rewrite(
        &self,
        id: &SessionId,
        epoch: Epoch,
        changed: &[Event],
        events: &[Event],
        snapshot: &Snapshot,
    ) -> Result<(), StoreError> {
        let mut logs = lock(&self.0);
        let log = logs.append(id, epoch, events, Some(snapshot))?;
        for event in changed {
            if let Some(stored) = log.events.get_mut(event.seq as usize) {
                *stored = event.clone();
            }
        }
        Ok(())
    }
}
