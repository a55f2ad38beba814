//! The one writer. Whatever arrives during a commit goes into the next, and shares its sync.

use std::sync::{Arc, Mutex, Weak};

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use tokio::sync::oneshot;

use super::file::failure;
use crate::{
    lock::lock,
    model::StoreError,
    store::{
        Epoch, SessionId,
        rows::{Batch, signed, unsigned},
    },
};

pub(super) enum Write {
    Acquire,
    Append(Epoch, Batch),
    Delete,
}

/// The session's epoch when it was written to, or why it was not.
type Outcome = Result<Epoch, StoreError>;

struct Job {
    id: SessionId,
    write: Write,
    reply: oneshot::Sender<Outcome>,
}

/// The jobs that wait, or `None` when no thread is writing.
type Queue = Mutex<Option<Vec<Job>>>;

pub(super) struct Writer {
    db: Arc<Mutex<Connection>>,
    queue: Arc<Queue>,
}

impl Writer {
    pub(super) fn new(db: Connection) -> Self {
        Self { db: Arc::new(Mutex::new(db)), queue: Arc::default() }
    }

    pub(super) async fn write(&self, id: &SessionId, write: Write) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let was_idle = {
            let mut queue = lock(&self.queue);
            let was_idle = queue.is_none();
            queue.get_or_insert_default().push(Job { id: id.clone(), write, reply });
            was_idle
        };
        // One of tokio's threads, borrowed while there is work: an idle store costs none, and a paused
        // clock does not run ahead of a write.
        if was_idle {
            let shift = Shift { db: Arc::downgrade(&self.db), queue: Some(self.queue.clone()) };
            tokio::task::spawn_blocking(|| shift.work());
        }
        outcome.await.map_err(|_| StoreError::unavailable("its writer stopped"))?
    }
}

/// The duty to empty the queue.
struct Shift {
    /// Weak, and let go before any answer, so that the file is closed as soon as the store is dropped.
    db: Weak<Mutex<Connection>>,
    queue: Option<Arc<Queue>>,
}

impl Shift {
    fn work(mut self) {
        while let Some(jobs) = self.next_group() {
            let Some(outcomes) = self.db.upgrade().map(|db| write_group(&mut lock(&db), &jobs)) else { return };
            for (job, outcome) in jobs.into_iter().zip(outcomes) {
                let _ = job.reply.send(outcome);
            }
        }
    }

    fn next_group(&mut self) -> Option<Vec<Job>> {
        let queue = self.queue.take()?;
        let mut waiting = lock(&queue);
        let jobs = waiting.take().filter(|jobs| !jobs.is_empty())?;
        *waiting = Some(Vec::new());
        self.queue = Some(queue.clone());
        Some(jobs)
    }
}

impl Drop for Shift {
    /// If tokio shuts down before the work begins, those who wait are told, and a later write starts afresh.
    fn drop(&mut self) {
        if let Some(queue) = &self.queue {
            lock(queue).take();
        }
    }
}

fn write_group(db: &mut Connection, jobs: &[Job]) -> Vec<Outcome> {
    match commit(db, jobs).map_err(failure) {
        Ok(outcomes) => {
            if jobs.iter().zip(&outcomes).any(|(job, outcome)| matches!(job.write, Write::Delete) && outcome.is_ok()) {
                empty_wal(db);
            }
            outcomes
        }
        Err(error) if jobs.len() == 1 || error == StoreError::Locked => vec![Err(error); jobs.len()],
        // The cause may be one job's alone, such as its size or a damaged page.
        Err(_) => jobs.chunks(1).flat_map(|job| write_group(db, job)).collect(),
    }
}

fn commit(db: &mut Connection, jobs: &[Job]) -> rusqlite::Result<Vec<Outcome>> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let outcomes = jobs.iter().map(|job| apply(&transaction, job)).collect::<Result<_, _>>()?;
    transaction.commit()?;
    Ok(outcomes)
}

/// A refusal comes before the job has changed anything, so the rest of its group can go on.
fn apply(db: &Connection, job: &Job) -> rusqlite::Result<Outcome> {
    let session: Option<(i64, i64, i64)> = db
        .prepare_cached("SELECT key, epoch, events FROM sessions WHERE id = ?")?
        .query_row([job.id.as_str()], |row| row.try_into())
        .optional()?;
    Ok(match (&job.write, session) {
        (Write::Acquire, _) => Ok(acquire(db, &job.id)?),
        (Write::Append(epoch, batch), Some((key, newest, next))) if signed(*epoch) == newest => {
            if batch.first.is_some_and(|first| first != next) {
                return Ok(Err(StoreError::Conflict));
            }
            append(db, key, next, batch)?;
            Ok(*epoch)
        }
        (Write::Append(..), _) => Err(StoreError::Fenced),
        (Write::Delete, Some((key, epoch, _))) => {
            delete(db, key)?;
            Ok(unsigned(epoch))
        }
        (Write::Delete, None) => Err(StoreError::NoSession),
    })
}

fn acquire(db: &Connection, id: &SessionId) -> rusqlite::Result<Epoch> {
    let epoch: i64 =
        db.prepare_cached("UPDATE epochs SET last = last + 1 RETURNING last")?.query_one([], |row| row.get(0))?;
    db.prepare_cached(
        "INSERT INTO sessions (key, id, epoch) VALUES (?1, ?2, ?1) ON CONFLICT (id) DO UPDATE SET epoch = ?1",
    )?
    .execute(params![epoch, id.as_str()])?;
    Ok(unsigned(epoch))
}

fn append(db: &Connection, key: i64, next: i64, batch: &Batch) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO events (session, seq, record) VALUES (?, ?, ?)")?;
    for (record, seq) in batch.records.iter().zip(next..) {
        insert.execute(params![key, seq, record])?;
    }
    db.prepare_cached("UPDATE sessions SET events = events + ?, updated_ms = coalesce(?, updated_ms) WHERE key = ?")?
        .execute(params![signed(batch.records.len()), batch.updated_ms, key])?;
    if let Some(record) = &batch.snapshot {
        db.prepare_cached("REPLACE INTO snapshots (session, record) VALUES (?, ?)")?.execute(params![key, record])?;
    }
    Ok(())
}

fn delete(db: &Connection, key: i64) -> rusqlite::Result<()> {
    db.execute("DELETE FROM events WHERE session = ?", [key])?;
    db.execute("DELETE FROM snapshots WHERE session = ?", [key])?;
    db.execute("DELETE FROM sessions WHERE key = ?", [key]).map(drop)
}

/// The WAL holds earlier versions of pages, and with them the text of a deleted session.
fn empty_wal(db: &Connection) {
    let blocked = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    if !matches!(blocked, Ok(false)) {
        tracing::warn!(error = ?blocked.err(), "a deleted session stays in the write-ahead log until that can be emptied");
    }
}
