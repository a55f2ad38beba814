//! Where logs are kept, and what can be done with a store without a runtime.

mod account;
mod copy;
mod delete;
#[cfg(feature = "proxy")]
mod drafts;
mod expire;
mod forgotten;
mod location;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod read;
mod redact;
mod rewind;
mod rows;
mod sqlite;
mod verify;

use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use auto_impl::auto_impl;
use futures_util::TryStreamExt;
use serde::Serialize;

#[cfg(feature = "postgres")]
pub use self::postgres::{PostgresOptions, PostgresStore};
pub(crate) use self::redact::{redact_as_writer, redactor};
pub use self::{
    account::{Account, Total, account, costs, totals, update_costs},
    copy::{copy, fork},
    delete::delete,
    expire::{expire, expired, mark_imported},
    location::{open, open_read_only},
    memory::MemoryStore,
    read::{events, load, search, sessions},
    redact::{redact, redact_all},
    rewind::{fingerprints, rewind},
    sqlite::SqliteStore,
    verify::{Verified, verify},
};
#[cfg(feature = "proxy")]
pub(crate) use self::{delete::deletion_keys, drafts::Drafts, forgotten::Forgotten};
pub(crate) use self::{
    delete::note_deletion,
    expire::expire_by,
    forgotten::LEDGER,
    read::{catch_up, event_at, present_event, visit},
    rewind::{client_copy, view_at},
};
pub(crate) use crate::model::SessionId;
pub use crate::{engine::Snapshot, log::RecordError, model::StoreError};
use crate::{log::Event, model::Seq};

/// A writer's claim on a session. Each [`Store::acquire`] gives one that the session never had
/// before, not even before it was deleted.
pub type Epoch = u64;

/// Keeps the logs of many sessions.
///
/// A store that keeps bytes gets them from [`Event::encode`] and [`Snapshot::encode`].
#[async_trait]
#[auto_impl(Arc)]
pub trait Store: Send + Sync + 'static {
    /// Makes the caller the session's only writer, and creates the session if there is none.
    /// Earlier epochs are refused from now on. A store with leases answers [`StoreError::Owned`]
    /// while another process holds one.
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError>;

    /// Gives up a lease, if `epoch` still holds it. The epoch stays the newest until the session is acquired again.
    /// A store without leases has nothing to do.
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

    /// Where a log stands, found without reading an event. A proxy asks this at each request. The default answers
    /// `None`, and the caller then reads the log's end.
    async fn tip(&self, id: &SessionId) -> Result<Option<Tip>, StoreError> {
        let _ = id;
        Ok(None)
    }

    /// The latest snapshot, unless there is none or it cannot be decoded.
    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        let _ = id;
        Ok(None)
    }

    /// Up to `limit` sessions whose ids come after `after`, in the order of their bytes. foldlog's own
    /// stores leave out `foldlog:forgotten`, the session in which it notes what was redacted.
    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError>;

    /// Removes a session for good. Its writer, if it has one, is fenced.
    async fn delete(&self, id: &SessionId) -> Result<(), StoreError>;

    /// As [`delete`](Self::delete), but it answers [`StoreError::Conflict`] if the log has grown past this
    /// many events. The default looks and then deletes, so it can miss an append in between.
    async fn delete_unchanged(&self, id: &SessionId, events: u64) -> Result<(), StoreError> {
        if !self.read(id, events, 1).await?.is_empty() {
            return Err(StoreError::Conflict);
        }
        self.delete(id).await
    }

    /// As [`append`](Self::append), and in the same transaction puts each of `changed` in the place of the
    /// stored event with its seq. Only redaction needs it, and the default answers [`StoreError::Unsupported`].
    async fn rewrite(
        &self,
        id: &SessionId,
        epoch: Epoch,
        changed: &[Event],
        events: &[Event],
        snapshot: &Snapshot,
    ) -> Result<(), StoreError> {
        let _ = (id, epoch, changed, events, snapshot);
        Err(StoreError::Unsupported("rewrite"))
    }

    /// Erases what the store's files still hold of rewritten and deleted events, as far as it can. On
    /// SQLite that writes the whole file again, and other writes wait meanwhile. The default does nothing.
    async fn purge(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Gives the room that deleted sessions took back to the file system, where the database does not see to that
    /// itself. Expiring sessions ends with this. The default does nothing.
    async fn shrink(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// How large the whole store is. foldlog's databases answer without reading a log. The default adds up the
    /// [`size`](Self::size) of every session.
    async fn footprint(&self) -> Result<Footprint, StoreError> {
        let add = async |total: Footprint, session: SessionInfo| match self.size(&session.id).await {
            // It was deleted after it was listed.
            Err(StoreError::NoSession) => Ok(total),
            bytes => Ok(Footprint::new(total.bytes + bytes?, total.sessions + 1)),
        };
        read::sessions(self, None).try_fold(Footprint::default(), add).await
    }

    /// The bytes of a session's records and snapshot as they are stored, without what the database adds. The default
    /// reads and encodes them all.
    async fn size(&self, id: &SessionId) -> Result<u64, StoreError> {
        let mut bytes = self.snapshot(id).await?.map_or(0, |snapshot| snapshot.encode().len());
        let mut next = 0;
        loop {
            let page = self.read(id, next, read::PAGE).await?;
            let Some(last) = page.last() else { return Ok(bytes as u64) };
            next = last.seq + 1;
            bytes += page.iter().map(|event| event.encode().len()).sum::<usize>();
        }
    }
}

/// Gives up a lease. A failure is only logged, since the lease lapses by itself.
pub(crate) async fn release(store: &dyn Store, id: &SessionId, epoch: Epoch) {
    if let Err(error) = store.release(id, epoch).await {
        tracing::warn!(session = %id, %error, "a lease was not released, and will lapse");
    }
}

/// The time in milliseconds since the Unix epoch.
pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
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

/// How large a store is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Footprint {
    /// The room that it takes on disk, with all that the database adds.
    pub bytes: u64,
    /// How many sessions it has.
    pub sessions: u64,
}

impl Footprint {
    /// An answer for [`Store::footprint`] to give.
    pub fn new(bytes: u64, sessions: u64) -> Self {
        Self { bytes, sessions }
    }
}

/// Where a log stands. While this is equal, nothing in the log has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tip {
    /// The newest epoch, which tells the session from an earlier one that had its id.
    pub epoch: Epoch,
    /// How many events the log holds.
    pub events: u64,
}

impl Tip {
    /// An answer for [`Store::tip`] to give.
    pub fn new(epoch: Epoch, events: u64) -> Self {
        Self { epoch, events }
    }
}
