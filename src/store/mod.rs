//! Where logs are kept, and what can be done with a store without a runtime.

mod copy;
mod location;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod read;
mod rewind;
mod rows;
mod sqlite;
mod verify;

use async_trait::async_trait;
use serde::Serialize;

#[cfg(feature = "postgres")]
pub use self::postgres::{PostgresOptions, PostgresStore};
pub use self::{
    copy::{copy, fork},
    location::{open, open_read_only},
    memory::MemoryStore,
    read::{events, load, search},
    rewind::{fingerprints, rewind},
    sqlite::SqliteStore,
    verify::{Verified, verify},
};
pub(crate) use self::{
    read::{catch_up, event_at},
    rewind::{client_copy, view_at},
};
pub use crate::{
    engine::Snapshot,
    log::RecordError,
    model::{SessionId, StoreError},
};
use crate::{log::Event, model::Seq};

/// A writer's claim on a session. Each [`Store::acquire`] gives one that the session never had
/// before, not even before it was deleted.
pub type Epoch = u64;

/// Keeps the logs of many sessions.
///
/// A store that keeps bytes gets them from [`Event::encode`] and [`Snapshot::encode`].
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Makes the caller the session's only writer, and creates the session if there is none.
    /// Earlier epochs are refused from now on. A store with leases answers [`StoreError::Owned`]
    /// while another process holds one.
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError>;

    /// Gives up a lease, if `epoch` still holds it. A store without leases has nothing to do.
    async fn release(&self, id: &SessionId, epoch: Epoch) -> Result<(), StoreError> {
        let _ = (id, epoch);
        Ok(())
    }

    /// Adds all of `events` or none, durably, and keeps `snapshot` in place of any earlier one.
    /// It answers [`StoreError::Fenced`] unless `epoch` is the newest, and [`StoreError::Conflict`]
    /// unless the first event is the log's next.
    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError>;

    /// Up to `limit` events from `from` on, with no gap. It may return fewer, and stops before one
    /// that is damaged or missing; if that is the first, it answers [`StoreError::Damaged`]. Only at
    /// the log's end does it return none.
    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError>;

    /// The latest snapshot, unless there is none or it cannot be decoded.
    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        let _ = id;
        Ok(None)
    }

    /// Up to `limit` sessions whose ids come after `after`, in the order of their bytes.
    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError>;

    /// Removes a session for good. Its writer, if it has one, is fenced.
    async fn delete(&self, id: &SessionId) -> Result<(), StoreError>;
}

/// One line of a store's list of sessions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The session.
    pub id: SessionId,
    /// How many events its log holds.
    pub events: u64,
    /// The time of the last of them in milliseconds since the Unix epoch, or 0 with none.
    pub updated_ms: u64,
}

impl SessionInfo {
    /// A line for [`Store::list`] to return.
    pub fn new(id: SessionId, events: u64, updated_ms: u64) -> Self {
        Self { id, events, updated_ms }
    }
}

#[async_trait]
#[warn(clippy::missing_trait_methods, reason = "a default method must reach the inner store too")]
impl<S: Store + ?Sized> Store for std::sync::Arc<S> {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        (**self).acquire(id).await
    }

    async fn release(&self, id: &SessionId, epoch: Epoch) -> Result<(), StoreError> {
        (**self).release(id, epoch).await
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        (**self).append(id, epoch, events, snapshot).await
    }

    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError> {
        (**self).read(id, from, limit).await
    }

    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        (**self).snapshot(id).await
    }

    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        (**self).list(after, limit).await
    }

    async fn delete(&self, id: &SessionId) -> Result<(), StoreError> {
        (**self).delete(id).await
    }
}
