//! A store in PostgreSQL, which several processes share.

mod db;
mod lease;
mod options;
mod schema;
mod tls;
mod writer;

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use tokio_postgres::{Row, types::Type};
use tokio_util::task::AbortOnDropHandle;

pub use self::options::PostgresOptions;
use self::{
    db::{Db, Params, failure},
    lease::Leases,
    writer::PostgresWriter,
};
use super::{
    Epoch, Footprint, LEDGER, SessionId, SessionInfo, Snapshot, Store, StoreError, Tip,
    rows::{Database, EncodedBatch, EventPage, PAGE_BYTES, blocking, session_info, signed, unsigned},
};
use crate::{log::Event, model::Seq};

/// The session's count and its rows, as of one moment. With no events to give, it has one row of nulls.
///
/// A record whose sixth byte is 3 is a changed header, and its next eight bytes are the seq of its base. Only the page's
/// first such record can have a base that comes before the page. The last column has that base.
const READ: &str = r"
    SELECT events, seq, record, CASE WHEN substring(record FROM 6 FOR 1) = '\x03' THEN (
        SELECT base.record FROM foldlog_events base WHERE base.session = key AND base.seq < $2 AND page.is_first_header
        AND base.seq = ('x' || encode(substring(page.record FROM 7 FOR 8), 'hex'))::bit(64)::bigint
    ) END
    FROM foldlog_sessions LEFT JOIN LATERAL (
        SELECT seq, record, sum(octet_length(record)) OVER so_far - octet_length(record) AS bytes_before,
            count(*) FILTER (WHERE substring(record FROM 6 FOR 1) = '\x03') OVER so_far = 1 AS is_first_header
        FROM foldlog_events WHERE session = key AND seq >= $2 WINDOW so_far AS (ORDER BY seq) ORDER BY seq LIMIT $3
    ) page ON bytes_before < $4
    WHERE id = $1 ORDER BY seq";

/// A store in PostgreSQL, in tables whose names begin with `foldlog_`.
///
/// A session has one owner at a time, by a lease that this renews in the background until the session is
/// released or the store is dropped. Clones are the same owner; a store that is opened again is another.
#[derive(Clone)]
pub struct PostgresStore(Arc<PostgresState>);

struct PostgresState {
    options: PostgresOptions,
    db: Db,
    owner: Option<Owner>,
}

/// The parts that a read-only store lacks.
struct Owner {
    writer: PostgresWriter,
    leases: Arc<Leases>,
    _renewal: AbortOnDropHandle<()>,
}

impl PostgresStore {
    /// Connects to the database at `url`, which [`PostgresOptions`] describes, and creates the tables if
    /// there are none. Any number of processes may do so at once.
    ///
    /// A store of an earlier format is raised to this release's, which earlier releases refuse.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        Self::open_with(url.parse()?).await
    }

    /// Opens a store only to read it, or answers [`StoreError::NoStore`].
    pub async fn open_read_only(url: &str) -> Result<Self, StoreError> {
        Self::open_with(url.parse::<PostgresOptions>()?.read_only()).await
    }

    /// As [`open`](Self::open), with options.
    pub async fn open_with(options: PostgresOptions) -> Result<Self, StoreError> {
        let tls = options.tls.clone();
        let tls = blocking(move || tls.connector()).await?;
        let db = Db::new(&options, &tls, options.connections)?;
        db.in_time(schema::prepare(&db, &options)).await?;
        let mut owner = None;
        if !options.read_only {
            // Each has its own connection, so that neither waits behind readers.
            let appends = Db::new(&options, &tls, 1)?;
            let renewals = Db::new(&options, &tls, 1)?;
            let leases = Arc::new(Leases::new(&options)?);
            let _renewal = AbortOnDropHandle::new(tokio::spawn(leases.clone().keep_renewing(renewals)));
            owner = Some(Owner { writer: PostgresWriter::start(appends, options.lease), leases, _renewal });
        }
        Ok(Self(Arc::new(PostgresState { options, db, owner })))
    }

    fn owner(&self) -> Result<&Owner, StoreError> {
        self.0.owner.as_ref().ok_or(StoreError::ReadOnly)
    }
}

impl Database for PostgresStore {
    async fn page(&self, id: &SessionId, from: Seq, limit: usize) -> Result<EventPage, StoreError> {
        let params: &Params = &[
            (&id.as_str(), Type::TEXT),
            (&signed(from), Type::INT8),
            (&signed(limit), Type::INT8),
            (&signed(PAGE_BYTES), Type::INT8),
        ];
        let rows = self.0.db.query(READ, params).await?;
        let count = rows.first().ok_or(StoreError::NoSession)?.try_get(0).map_err(failure)?;
        let mut page = EventPage::new(from, count);
        if limit == 0 {
            return Ok(page);
        }
        blocking(move || {
            let filled = fill(&mut page, &rows);
            page.finish(filled)
        })
        .await
    }

    async fn latest_header(&self, id: &SessionId, from: Seq) -> Result<Option<Seq>, StoreError> {
        // A record's sixth byte is 2 in a base header, and 3 in a changed one.
        let sql = r"SELECT seq FROM foldlog_events WHERE session = (SELECT key FROM foldlog_sessions WHERE id = $1)
                    AND seq >= $2 AND substring(record FROM 6 FOR 1) IN ('\x02', '\x03') ORDER BY seq DESC LIMIT 1";
        let row = self.0.db.query(sql, &[(&id.as_str(), Type::TEXT), (&signed(from), Type::INT8)]).await?.pop();
        row.map(|row| row.try_get(0).map(unsigned).map_err(failure)).transpose()
    }
}

/// Adds the rows of [`READ`] to a page.
fn fill(page: &mut EventPage, rows: &[Row]) -> Result<(), StoreError> {
    for row in rows {
        let Some(seq) = row.try_get::<_, Option<i64>>(1).map_err(failure)?.filter(|_| !page.is_full()) else { break };
        if let Some(base) = row.try_get(3).map_err(failure)? {
            page.add_base(base);
        }
        page.push(seq, row.try_get(2).map_err(failure)?)?;
    }
    Ok(())
}

#[async_trait]
impl Store for PostgresStore {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        self.0.db.in_time(self.owner()?.leases.acquire(&self.0.db, id)).await.map(unsigned)
    }

    async fn release(&self, id: &SessionId, epoch: Epoch) -> Result<(), StoreError> {
        self.owner()?.leases.release(&self.0.db, id, signed(epoch)).await
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        let batch = EncodedBatch::appending(self, id, events, snapshot).await?;
        self.0.db.in_time(self.owner()?.writer.append(&self.0.db, id, signed(epoch), batch)).await
    }

    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError> {
        Ok(self.page(id, from, limit).await?.events)
    }

    async fn tip(&self, id: &SessionId) -> Result<Option<Tip>, StoreError> {
        let sql = "SELECT epoch, events FROM foldlog_sessions WHERE id = $1";
        let row = self.0.db.query(sql, &[(&id.as_str(), Type::TEXT)]).await?.pop().ok_or(StoreError::NoSession)?;
        let number = |column: usize| row.try_get(column).map(unsigned).map_err(failure);
        Ok(Some(Tip::new(number(0)?, number(1)?)))
    }

    async fn snapshot(&self, id: &SessionId) -> Result<Option<Snapshot>, StoreError> {
        let sql = "SELECT record FROM foldlog_snapshots JOIN foldlog_sessions ON session = key WHERE id = $1";
        let Some(row) = self.0.db.query(sql, &[(&id.as_str(), Type::TEXT)]).await?.pop() else { return Ok(None) };
        blocking(move || Ok(Snapshot::decode(row.try_get(0).map_err(failure)?).ok())).await
    }

    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        let sql = "SELECT id, events, updated_ms FROM foldlog_sessions WHERE id > $1 AND id <> $2 ORDER BY id LIMIT $3";
        let after = after.map_or("", SessionId::as_str);
        let params: &Params = &[(&after, Type::TEXT), (&LEDGER, Type::TEXT), (&signed(limit), Type::INT8)];
        let rows = self.0.db.query(sql, params).await?;
        let info = |row: &Row| Ok(session_info(row.try_get(0)?, row.try_get(1)?, row.try_get(2)?));
        rows.iter().map(|row| info(row).map_err(failure)?).collect()
    }

    async fn delete(&self, id: &SessionId) -> Result<(), StoreError> {
        self.owner()?;
        let sql = "DELETE FROM foldlog_sessions WHERE id = $1 RETURNING key";
        self.0.db.query(sql, &[(&id.as_str(), Type::TEXT)]).await?.pop().map(drop).ok_or(StoreError::NoSession)
    }

    async fn delete_unchanged(&self, id: &SessionId, events: u64) -> Result<(), StoreError> {
        self.owner()?;
        let sql = "DELETE FROM foldlog_sessions WHERE id = $1 AND events <= $2 RETURNING key";
        if self.0.db.query(sql, &[(&id.as_str(), Type::TEXT), (&signed(events), Type::INT8)]).await?.is_empty() {
            // This fails if the reason is that there is no such session.
            self.read(id, 0, 0).await?;
            return Err(StoreError::Conflict);
        }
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
        let batch = EncodedBatch::rewriting(self, id, changed, events, snapshot).await?;
        self.0.db.in_time(self.owner()?.writer.append(&self.0.db, id, signed(epoch), batch)).await
    }

    async fn footprint(&self) -> Result<Footprint, StoreError> {
        let sql = "SELECT pg_total_relation_size('foldlog_sessions') + pg_total_relation_size('foldlog_events')
                        + pg_total_relation_size('foldlog_snapshots'), count(*) FROM foldlog_sessions WHERE id <> $1";
        let row = self.0.db.query(sql, &[(&LEDGER, Type::TEXT)]).await?.pop();
        let row = row.ok_or_else(|| StoreError::unavailable("a count gave no row"))?;
        let number = |column: usize| row.try_get(column).map(unsigned).map_err(failure);
        Ok(Footprint::new(number(0)?, number(1)?))
    }

    async fn size(&self, id: &SessionId) -> Result<u64, StoreError> {
        let sql = "SELECT (SELECT coalesce(sum(octet_length(record)), 0) FROM foldlog_events WHERE session = key)
                        + (SELECT coalesce(sum(octet_length(record)), 0) FROM foldlog_snapshots WHERE session = key)
                   FROM foldlog_sessions WHERE id = $1";
        let row = self.0.db.query(sql, &[(&id.as_str(), Type::TEXT)]).await?.pop().ok_or(StoreError::NoSession)?;
        row.try_get(0).map(unsigned).map_err(failure)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("PostgresStore").field(&self.0.options).finish()
    }
}
