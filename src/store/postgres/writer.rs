//! Appends. Whatever arrives during a commit goes into the next, as one statement.

use std::{collections::HashSet, slice, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot};
use tokio_postgres::types::Type;

use super::db::{Db, Params};
use crate::{
    model::StoreError,
    store::{
        SessionId,
        rows::{EncodedBatch, signed},
    },
};

/// Few enough that the answer fits a socket's buffer, so the commit never waits for this process to read it.
const GROUP_JOBS: usize = 512;
/// A group is closed before the append that would take it past this.
const GROUP_BYTES: usize = 16 << 20;

/// Updating a session's row checks its epoch and its count under the row's lock. Records are written only
/// for the rows that passed, whose numbers in the group are in `passed`.
const APPEND: &str = "
    WITH passed AS (
        UPDATE foldlog_sessions s
        SET events = s.events + job.count, updated_ms = coalesce(job.updated_ms, s.updated_ms),
            lease_ends = clock_timestamp() + make_interval(secs => $1)
        FROM unnest($2, $3, $4, $5, $6) WITH ORDINALITY AS job (id, epoch, first, count, updated_ms, n)
        WHERE s.id = job.id AND s.epoch = job.epoch AND s.events = coalesce(job.first, s.events)
        RETURNING s.key, job.n
    ), events AS (
        INSERT INTO foldlog_events (session, seq, record)
        SELECT key, seq, record FROM unnest($7, $8, $9) AS event (n, seq, record) JOIN passed USING (n)
    ), snapshots AS (
        INSERT INTO foldlog_snapshots (session, record)
        SELECT key, record FROM unnest($10) WITH ORDINALITY AS snapshot (record, n) JOIN passed USING (n)
        WHERE record IS NOT NULL
        ON CONFLICT (session) DO UPDATE SET record = excluded.record
    )";

/// Puts changed records in the place of stored ones. It is left out unless it is needed.
const CHANGE: &str = ",
    changed AS (
        UPDATE foldlog_events e SET record = change.record
        FROM unnest($11, $12, $13) AS change (n, seq, record) JOIN passed USING (n)
        WHERE e.session = passed.key AND e.seq = change.seq
    )";

struct Append {
    id: SessionId,
    epoch: i64,
    batch: EncodedBatch,
}

struct PostgresJob {
    append: Arc<Append>,
    reply: oneshot::Sender<PostgresOutcome>,
}

struct PostgresOutcome {
    /// `false` if its epoch or its first seq was not the session's.
    written: Result<bool, StoreError>,
    /// Whether other appends were in the same statement.
    shared: bool,
}

/// The queue of the task that writes. The task ends when this is dropped.
pub(super) struct PostgresWriter {
    jobs: mpsc::UnboundedSender<PostgresJob>,
    lease: Duration,
}

impl PostgresWriter {
    pub(super) fn start(db: Db, lease: Duration) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(write_groups(db, lease, queue));
        Self { jobs, lease }
    }

    pub(super) async fn append(
        &self,
        db: &Db,
        id: &SessionId,
        epoch: i64,
        batch: EncodedBatch,
    ) -> Result<(), StoreError> {
        let append = Arc::new(Append { id: id.clone(), epoch, batch });
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(PostgresJob { append: append.clone(), reply });
        let outcome = answer.await.map_err(|_| StoreError::unavailable("its writer stopped"))?;
        let written = match outcome.written {
            // Another append may have failed the group, as by a locked row, so this one is tried on its own.
            Err(first) if outcome.shared => match commit(db, self.lease, slice::from_ref(&append)).await {
                Ok(passed) if !passed.is_empty() => Ok(true),
                // If the group's answer was lost it may have been committed, so a refusal now proves nothing.
                _ if matches!(first, StoreError::Unavailable(_)) => Err(first),
                refused => refused.map(|_| false),
            },
            written => written,
        };
        if written? {
            return Ok(());
        }
        let sql = "SELECT FROM foldlog_sessions WHERE id = $1 AND epoch = $2";
        let newest = db.query(sql, &[(&id.as_str(), Type::TEXT), (&epoch, Type::INT8)]).await?;
        Err(if newest.is_empty() { StoreError::Fenced } else { StoreError::Conflict })
    }
}

async fn write_groups(db: Db, lease: Duration, mut queue: mpsc::UnboundedReceiver<PostgresJob>) {
    let mut waiting = Vec::new();
    while !waiting.is_empty() || queue.recv_many(&mut waiting, GROUP_JOBS).await > 0 {
        let (appends, replies): (Vec<_>, Vec<_>) =
            next_group(&mut waiting).into_iter().map(|job| (job.append, job.reply)).unzip();
        if appends.is_empty() {
            continue;
        }
        let passed = commit(&db, lease, &appends).await;
        for (reply, n) in replies.into_iter().zip(1..) {
            let written = passed.as_ref().map(|passed| passed.contains(&n)).map_err(Clone::clone);
            let _ = reply.send(PostgresOutcome { written, shared: appends.len() > 1 });
        }
    }
}

/// One statement can update a row only once, so a session's second append waits for the next group.
fn next_group(waiting: &mut Vec<PostgresJob>) -> Vec<PostgresJob> {
    waiting.retain(|job| !job.reply.is_closed());
    let mut ids = HashSet::new();
    let mut bytes = 0;
    let joins = |PostgresJob { append, .. }: &mut PostgresJob| {
        bytes += append.batch.changed.iter().map(|(_, record)| record.len()).sum::<usize>();
        bytes += append.batch.records.iter().chain(&append.batch.snapshot).map(Vec::len).sum::<usize>();
        (ids.is_empty() || bytes <= GROUP_BYTES) && ids.insert(append.id.clone())
    };
    waiting.extract_if(.., joins).collect()
}

/// The records of a group, as one array for each column.
#[derive(Default)]
struct Records<'a> {
    /// The number of each record's append in the group.
    numbers: Vec<i64>,
    seqs: Vec<i64>,
    records: Vec<&'a [u8]>,
}

impl<'a> Records<'a> {
    fn push(&mut self, number: i64, seq: i64, record: &'a [u8]) {
        self.numbers.push(number);
        self.seqs.push(seq);
        self.records.push(record);
    }
}

/// The numbers, from 1, of the appends that were made.
async fn commit(db: &Db, lease: Duration, appends: &[Arc<Append>]) -> Result<HashSet<i64>, StoreError> {
    fn column<'a, T>(appends: &'a [Arc<Append>], value: impl Fn(&'a Append) -> T) -> Vec<T> {
        appends.iter().map(|append| value(append)).collect()
    }
    let mut added = Records::default();
    let mut changed = Records::default();
    for (Append { batch, .. }, n) in appends.iter().map(Arc::as_ref).zip(1_i64..) {
        for (record, offset) in batch.records.iter().zip(0..) {
            added.push(n, batch.first.unwrap_or_default().saturating_add(offset), record);
        }
        for (seq, record) in &batch.changed {
            changed.push(n, *seq, record);
        }
    }
    let params: &Params = &[
        (&lease.as_secs_f64(), Type::FLOAT8),
        (&column(appends, |append| append.id.as_str()), Type::TEXT_ARRAY),
        (&column(appends, |append| append.epoch), Type::INT8_ARRAY),
        (&column(appends, |append| append.batch.first), Type::INT8_ARRAY),
        (&column(appends, |append| signed(append.batch.records.len())), Type::INT8_ARRAY),
        (&column(appends, |append| append.batch.updated_ms), Type::INT8_ARRAY),
        (&added.numbers, Type::INT8_ARRAY),
        (&added.seqs, Type::INT8_ARRAY),
        (&added.records, Type::BYTEA_ARRAY),
        (&column(appends, |append| append.batch.snapshot.as_deref()), Type::BYTEA_ARRAY),
        (&changed.numbers, Type::INT8_ARRAY),
        (&changed.seqs, Type::INT8_ARRAY),
        (&changed.records, Type::BYTEA_ARRAY),
    ];
    let change = if changed.records.is_empty() { "" } else { CHANGE };
    Ok(db
        .query(&format!("{APPEND}{change} SELECT n FROM passed"), params)
        .await?
        .iter()
        .map(|row| row.get(0))
        .collect())
}
