//! A store in one SQLite file.

mod file;
mod reserve;
mod space;
mod writer;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use tokio::sync::Semaphore;

use self::{
    file::{Reader, failure},
    space::Space,
    writer::{SqliteWriter, Write},
};
use super::{
    Epoch, Footprint, LEDGER, SessionId, SessionInfo, Snapshot, Store, StoreError, Tip,
    rows::{Database, EncodedBatch, EventPage, blocking, session_info, signed, unsigned},
};
use crate::{lock::lock, log::Event, model::Seq};

/// How many reads run at once, each on its own connection.
const READERS: usize = 4;

/// A store in one SQLite file. A write is synced to disk before it is acknowledged.
///
/// Several processes may open the file, and whoever last acquired a session is its writer. Clones share
/// connections, and the file is closed when the last is dropped.
#[derive(Clone)]
pub struct SqliteStore(Arc<SqliteState>);

struct SqliteState {
    path: PathBuf,
    read_permits: Arc<Semaphore>,
    idle: Mutex<Vec<Reader>>,
    /// Declared after the readers so that it closes last, which lets it remove the WAL.
    writer: Option<SqliteWriter>,
}

impl SqliteStore {
    /// Opens the store at `path`, and creates it if there is no file or an empty one. Any other file is
    /// refused, as [`StoreError::NotAStore`] or [`StoreError::Newer`], and left as it was.
    ///
    /// A store of an earlier format is raised to this release's, which earlier releases refuse.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref().to_owned();
        let open = move || match file::open_writer(&path) {
            // Without this, nothing could be deleted to make room.
            Err(StoreError::Full) if reserve::make_room_to_open(&path) => file::open_writer(&path),
            opened => opened,
        };
        let (db, path) = blocking(open).await?;
        let writer = SqliteWriter::new(db, &path);
        Ok(Self::new(path, Some(writer)))
    }

    /// Opens a store only to read it, or answers [`StoreError::NoStore`]. It needs no permission to
    /// write, and holds up no writer.
    ///
    /// Without permission to write, or on a full disk, SQLite cannot lock a store that no writer has open. It is then
    /// read with no locks, after a warning: a read that overlaps a new writer's commit may be wrong or fail.
    pub async fn open_read_only(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref().to_owned();
        blocking(move || {
            let found = file::find(&path)?.ok_or_else(|| StoreError::NoStore(path.display().to_string()))?;
            if !Reader::open(&found)?.takes_locks {
                tracing::warn!(path = %found.display(), "the store is read with no locks, for lack of write permission or of room");
            }
            Ok(Self::new(found, None))
        })
        .await
    }

    fn new(path: PathBuf, writer: Option<SqliteWriter>) -> Self {
        let read_permits = Arc::new(Semaphore::new(READERS));
        Self(Arc::new(SqliteState { path, read_permits, idle: Mutex::default(), writer }))
    }

    fn writer(&self) -> Result<&SqliteWriter, StoreError> {
        self.0.writer.as_ref().ok_or(StoreError::ReadOnly)
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let permit = self.0.read_permits.clone().acquire_owned().await.map_err(StoreError::unavailable)?;
        let shared = self.0.clone();
        blocking(move || {
            let _permit = permit;
            let idle = lock(&shared.idle).pop();
            let mut reader = idle.map_or_else(|| Reader::open(&shared.path), Ok)?;
            let answer = query(&mut reader.db);
            if reader.takes_locks {
                lock(&shared.idle).push(reader);
            }
            answer
        })
        .await
    }
}

impl Database for SqliteStore {
    async fn page(&self, id: &SessionId, from: Seq, limit: usize) -> Result<EventPage, StoreError> {
        let id = id.clone();
        self.query(move |db| {
            // One transaction, so that the count and the rows are of the same moment.
            let db = db.transaction().map_err(failure)?;
            let (key, count) = db
                .prepare_cached("SELECT key, events FROM sessions WHERE id = ?")
                .and_then(|mut select| select.query_row([id.as_str()], |row| row.try_into()).optional())
                .map_err(failure)?
                .ok_or(StoreError::NoSession)?;
            let mut page = EventPage::new(from, count);
            if limit == 0 {
                return Ok(page);
            }
            let rows = fill(&db, &mut page, key, from, limit)
                .unwrap_or_else(|error| Err(if is_damage(&error) { page.damaged(error) } else { failure(error) }));
            page.finish(rows)
        })
        .await
    }

    async fn latest_header(&self, id: &SessionId, from: Seq) -> Result<Option<Seq>, StoreError> {
        let id = id.clone();
        self.query(move |db| {
            // A record's sixth byte is 2 in a base header, and 3 in a changed one.
            let sql = "SELECT seq FROM events WHERE session = (SELECT key FROM sessions WHERE id = ?) AND seq >= ?
                       AND substr(record, 6, 1) IN (x'02', x'03') ORDER BY seq DESC LIMIT 1";
            let found = db
                .prepare_cached(sql)
                .and_then(|mut select| select.query_row(params![id.as_str(), signed(from)], |row| row.get(0)));
            match found {
                Err(error) if is_damage(&error) => Ok(None),
                found => found.map(|seq| Some(unsigned(seq))).map_err(failure),
            }
        })
        .await
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        self.writer()?.write(id, Write::Acquire).await
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        self.writer()?
            .write(id, Write::Append(epoch, EncodedBatch::appending(self, id, events, snapshot).await?))
            .await
            .map(drop)
    }

    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError> {
        Ok(self.page(id, from, limit).await?.events)
    }

    async fn tip(&self, id: &SessionId) -> Result<Option<Tip>, StoreError> {
        let id = id.clone();
        self.query(move |db| {
            let (epoch, events) = db
                .prepare_cached("SELECT epoch, events FROM sessions WHERE id = ?")
                .and_then(|mut select| select.query_row([id.as_str()], |row| row.try_into()).optional())
                .map_err(failure)?
                .ok_or(StoreError::NoSession)?;
            Ok(Some(Tip::new(unsigned(epoch), unsigned(events))))
        })
        .await
    }

    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        let id = id.clone();
        self.query(move |db| {
            let sql = "SELECT record FROM snapshots JOIN sessions ON session = key WHERE id = ?";
            let found = db.prepare_cached(sql).and_then(|mut select| {
                select.query_row([id.as_str()], |row| Ok(Snapshot::decode(row.get_ref(0)?.as_bytes()?).ok()))
            });
            match found {
                Err(error) if is_damage(&error) => Ok(None),
                found => found.map_err(failure),
            }
        })
        .await
    }

    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        let after = after.map(ToString::to_string).unwrap_or_default();
        self.query(move |db| {
            let sql = "SELECT id, events, updated_ms FROM sessions WHERE id > ? AND id <> ? ORDER BY id LIMIT ?";
            let mut select = db.prepare_cached(sql).map_err(failure)?;
            let rows =
                select.query_map(params![after, LEDGER, signed(limit)], |row| <(String, i64, i64)>::try_from(row));
            let info = |(id, events, updated_ms): (String, _, _)| session_info(&id, events, updated_ms);
            rows.map_err(failure)?.map(|row| info(row.map_err(failure)?)).collect()
        })
        .await
    }

    async fn delete(&self, id: &SessionId) -> Result<(), StoreError> {
        self.delete_unchanged(id, u64::MAX).await
    }

    async fn delete_unchanged(&self, id: &SessionId, events: u64) -> Result<(), StoreError> {
        self.writer()?.write(id, Write::Delete { most_events: events }).await.map(drop)
    }

    async fn rewrite(
        &self,
        id: &SessionId,
        epoch: Epoch,
        changed: &[Event],
        events: &[Event],
        snapshot: &Snapshot,
    ) -> Result<(), StoreError> {
        self.writer()?
            .write(id, Write::Append(epoch, EncodedBatch::rewriting(self, id, changed, events, snapshot).await?))
            .await
            .map(drop)
    }

    async fn purge(&self) -> Result<(), StoreError> {
        self.writer()?.maintain(Space::purge).await
    }

    async fn shrink(&self) -> Result<(), StoreError> {
        self.writer()?.maintain(Space::prepare_to_shrink).await?;
        // Other writes get their turn between the steps.
        while self.writer()?.maintain(Space::shrink_a_step).await? {}
        Ok(())
    }

    async fn footprint(&self) -> Result<Footprint, StoreError> {
        let path = self.0.path.clone();
        self.query(move |db| {
            let sessions = db.query_row("SELECT count(*) FROM sessions WHERE id <> ?", [LEDGER], |row| row.get(0));
            let bytes = file::SUFFIXES.iter().map(|suffix| file::length(&path, suffix)).sum();
            Ok(Footprint::new(bytes, unsigned(sessions.map_err(failure)?)))
        })
        .await
    }

    async fn size(&self, id: &SessionId) -> Result<u64, StoreError> {
        let id = id.clone();
        self.query(move |db| {
            let sql = "SELECT (SELECT coalesce(sum(length(record)), 0) FROM events WHERE session = key)
                            + (SELECT coalesce(sum(length(record)), 0) FROM snapshots WHERE session = key)
                       FROM sessions WHERE id = ?";
            let bytes = db.query_row(sql, [id.as_str()], |row| row.get(0)).optional().map_err(failure)?;
            bytes.map(unsigned).ok_or(StoreError::NoSession)
        })
        .await
    }
}

/// Whether a page is corrupt, or a row is missing or has a value of the wrong type.
fn is_damage(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code().is_none_or(|code| code == ErrorCode::DatabaseCorrupt)
}

/// The outer error is SQLite's, and the inner one is about what a row holds.
fn fill(
    db: &Connection,
    page: &mut EventPage,
    key: i64,
    from: Seq,
    limit: usize,
) -> rusqlite::Result<Result<(), StoreError>> {
    let mut select =
        db.prepare_cached("SELECT seq, record FROM events WHERE session = ? AND seq >= ? ORDER BY seq LIMIT ?")?;
    let mut rows = select.query([key, signed(from), signed(limit)])?;
    while !page.is_full()
        && let Some(row) = rows.next()?
    {
        let record = row.get_ref(1)?.as_bytes()?;
        if let Some(seq) = page.missing_base(record) {
            let mut select = db.prepare_cached("SELECT record FROM events WHERE session = ? AND seq = ?")?;
            let base: Option<Vec<u8>> = select.query_row([key, signed(seq)], |row| row.get(0)).optional()?;
            page.add_base(&base.unwrap_or_default());
        }
        if let Err(damage) = page.push(row.get(0)?, record) {
            return Ok(Err(damage));
        }
    }
    Ok(Ok(()))
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.0.path).field("read_only", &self.0.writer.is_none()).finish()
    }
}
