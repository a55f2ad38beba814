//! Sessions that serve one request. They are never stored, and leave no trace in the session that they copy.

use std::sync::Arc;

use foldlog::{
    Event, Runtime, Seq, SessionId, async_trait,
    store::{Epoch, MemoryStore, SessionInfo, Snapshot, Store, StoreError},
};

use super::{lock, tenants::Conversations};

/// How their ids begin. No tenant's name does.
pub const PREFIX: &str = "scratch-";

/// Deletes its session when it is dropped.
pub struct Scratch {
    pub id: SessionId,
    pub runtime: Runtime,
    pub conversations: Arc<Conversations>,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        lock(&self.conversations).remove(&self.id);
        let (runtime, id) = (self.runtime.clone(), self.id.clone());
        // It fails only if the session was never made, or the proxy is stopping.
        tokio::spawn(async move { drop(runtime.delete(id).await) });
    }
}

/// A store that keeps scratch sessions in memory, and does not list them.
pub struct WithScratch {
    kept: Arc<dyn Store>,
    scratch: MemoryStore,
}

impl WithScratch {
    pub fn new(kept: Arc<dyn Store>) -> Self {
        Self { kept, scratch: MemoryStore::new() }
    }

    fn of(&self, id: &SessionId) -> &dyn Store {
        if id.as_str().starts_with(PREFIX) { &self.scratch } else { &*self.kept }
    }
}

#[async_trait]
#[warn(clippy::missing_trait_methods, reason = "a default method must reach the inner store too")]
impl Store for WithScratch {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        self.of(id).acquire(id).await
    }

    async fn release(&self, id: &SessionId, epoch: Epoch) -> Result<(), StoreError> {
        self.of(id).release(id, epoch).await
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        self.of(id).append(id, epoch, events, snapshot).await
    }

    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError> {
        self.of(id).read(id, from, limit).await
    }

    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        self.of(id).snapshot(id).await
    }

    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        self.kept.list(after, limit).await
    }

    async fn delete(&self, id: &SessionId) -> Result<(), StoreError> {
        self.of(id).delete(id).await
    }

    async fn delete_unchanged(&self, id: &SessionId, events: u64) -> Result<(), StoreError> {
        self.of(id).delete_unchanged(id, events).await
    }

    async fn rewrite(
        &self,
        id: &SessionId,
        epoch: Epoch,
        changed: &[Event],
        events: &[Event],
        snapshot: &Snapshot,
    ) -> Result<(), StoreError> {
        self.of(id).rewrite(id, epoch, changed, events, snapshot).await
    }

    async fn purge(&self) -> Result<(), StoreError> {
        self.kept.purge().await
    }

    async fn size(&self, id: &SessionId) -> Result<u64, StoreError> {
        self.of(id).size(id).await
    }
}
