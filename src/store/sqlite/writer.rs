//! The one writer. Whatever arrives during a commit goes into the next, and shares its sync.
//!
//! It borrows one of tokio's blocking threads while there is work. Tokio would not know of a thread of the
//! store's own, so a host's test with a paused clock would time out while it waited for a write.

use std::{
    mem,
    path::Path,
    sync::{Arc, Mutex, Weak},
};

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use tokio::sync::oneshot;

use super::{file::failure, reserve::Reserve, space::Space};
use crate::{
    lock::lock,
    model::StoreError,
    store::{
        Epoch, SessionId,
        rows::{EncodedBatch, blocking, signed, unsigned},
    },
};

pub(super) enum Write {
    Acquire,
    Append(Epoch, EncodedBatch),
    Delete { most_events: u64 },
}

/// The session's epoch when it was written to, or why it was not.
type SqliteOutcome = Result<Epoch, StoreError>;

struct SqliteJob {
    id: SessionId,
    write: Write,
    reply: oneshot::Sender<SqliteOutcome>,
}

impl SqliteJob {
    fn is_deletion(&self) -> bool {
        matches!(self.write, Write::Delete { .. })
    }
}

#[derive(Default)]
struct WriteQueue {
    jobs: Vec<SqliteJob>,
    /// Whether a [`WriteTask`] will come for them.
    has_task: bool,
}

pub(super) struct SqliteWriter {
    space: Arc<Mutex<Space>>,
    queue: Arc<Mutex<WriteQueue>>,
}

impl SqliteWriter {
    pub(super) fn new(db: Connection, path: &Path) -> Self {
        Self { space: Arc::new(Mutex::new(Space { db, reserve: Reserve(path.into()) })), queue: Arc::default() }
    }

    pub(super) async fn write(&self, id: &SessionId, write: Write) -> SqliteOutcome {
        let (reply, outcome) = oneshot::channel();
        let had_task = {
            let mut queue = lock(&self.queue);
            queue.jobs.push(SqliteJob { id: id.clone(), write, reply });
            mem::replace(&mut queue.has_task, true)
        };
        if !had_task {
            let task = WriteTask { space: Arc::downgrade(&self.space), queue: self.queue.clone(), finished: false };
            tokio::task::spawn_blocking(|| task.run());
        }
        outcome.await.map_err(|_| StoreError::unavailable("its writer stopped"))?
    }

    /// Runs `work` between two commits.
    pub(super) async fn maintain<T: Send + 'static>(
        &self,
        work: fn(&Space) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let space = self.space.clone();
        blocking(move || work(&lock(&space))).await
    }
}

/// Commits groups of jobs until the queue is empty.
struct WriteTask {
    /// Held only during a commit, so that the file is closed as soon as the store is dropped.
    space: Weak<Mutex<Space>>,
    queue: Arc<Mutex<WriteQueue>>,
    finished: bool,
}

impl WriteTask {
    fn run(mut self) {
        loop {
            let jobs = {
                let mut queue = lock(&self.queue);
                queue.has_task = !queue.jobs.is_empty();
                mem::take(&mut queue.jobs)
            };
            if jobs.is_empty() {
                self.finished = true;
                return;
            }
            let Some(outcomes) = self.space.upgrade().map(|space| write_group(&mut lock(&space), &jobs)) else {
                return;
            };
            for (job, outcome) in jobs.into_iter().zip(outcomes) {
                let _ = job.reply.send(outcome);
            }
        }
    }
}

impl Drop for WriteTask {
    /// If tokio shuts down before the task runs, the waiting writes fail, and the next starts a new task.
    fn drop(&mut self) {
        if !self.finished {
            *lock(&self.queue) = WriteQueue::default();
        }
    }
}

fn write_group(space: &mut Space, jobs: &[SqliteJob]) -> Vec<SqliteOutcome> {
    match (commit(&mut space.db, jobs).map_err(failure), jobs) {
        (Ok(outcomes), _) => {
            if !jobs.iter().zip(&outcomes).any(|(job, outcome)| job.is_deletion() && outcome.is_ok()) {
                space.reserve.top_up();
            } else if let Err(error) = space.empty_wal() {
                tracing::warn!(%error, "a deleted session stays in the write-ahead log until that can be emptied");
            }
            outcomes
        }
        (Err(StoreError::Full), [job]) if job.is_deletion() => {
            vec![space.delete_in_steps(|db| apply(db, job, |_, _| Ok(()))).flatten()]
        }
        (Err(error), _) if jobs.len() == 1 || error == StoreError::Locked => vec![Err(error); jobs.len()],
        // Some job may have failed the group, by its size or a damaged page, so each half is tried on its own.
        (Err(_), _) => jobs.chunks(jobs.len().div_ceil(2)).flat_map(|half| write_group(space, half)).collect(),
    }
}

fn commit(db: &mut Connection, jobs: &[SqliteJob]) -> rusqlite::Result<Vec<SqliteOutcome>> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let outcomes = jobs.iter().map(|job| apply(&transaction, job, delete_log)).collect::<Result<_, _>>()?;
    transaction.commit()?;
    Ok(outcomes)
}

/// A refusal comes before the job has changed anything, so the rest of its group can still be committed. A
/// deletion gives `delete_log` the session's key.
fn apply(
    db: &Connection,
    job: &SqliteJob,
    delete_log: fn(&Connection, i64) -> rusqlite::Result<()>,
) -> rusqlite::Result<SqliteOutcome> {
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
        (Write::Delete { most_events }, Some((_, _, events))) if events > signed(*most_events) => {
            Err(StoreError::Conflict)
        }
        (Write::Delete { .. }, Some((key, epoch, _))) => {
            delete_log(db, key)?;
            db.prepare_cached("DELETE FROM sessions WHERE key = ?")?.execute([key])?;
            Ok(unsigned(epoch))
        }
        (Write::Delete { .. }, None) => Err(StoreError::NoSession),
    })
}

fn acquire(db: &Connection, id: &SessionId) -> rusqlite::Result<Epoch> {
    let epoch: i64 =
        db.prepare_cached("UPDATE epochs SET last = last + 1 RETURNING last")?.query_row([], |row| row.get(0))?;
    db.prepare_cached(
        "INSERT INTO sessions (key, id, epoch) VALUES (?1, ?2, ?1) ON CONFLICT (id) DO UPDATE SET epoch = ?1",
    )?
    .execute(params![epoch, id.as_str()])?;
    Ok(unsigned(epoch))
}

fn append(db: &Connection, key: i64, next: i64, batch: &EncodedBatch) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO events (session, seq, record) VALUES (?, ?, ?)")?;
    for (record, seq) in batch.records.iter().zip(next..) {
        insert.execute(params![key, seq, record])?;
    }
    for (seq, record) in &batch.changed {
        db.prepare_cached("UPDATE events SET record = ? WHERE session = ? AND seq = ?")?
            .execute(params![record, key, seq])?;
    }
    db.prepare_cached("UPDATE sessions SET events = events + ?, updated_ms = coalesce(?, updated_ms) WHERE key = ?")?
        .execute(params![signed(batch.records.len()), batch.updated_ms, key])?;
    if let Some(record) = &batch.snapshot {
        db.prepare_cached("REPLACE INTO snapshots (session, record) VALUES (?, ?)")?.execute(params![key, record])?;
    }
    Ok(())
}

fn delete_log(db: &Connection, key: i64) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM events WHERE session = ?")?.execute([key])?;
    db.prepare_cached("DELETE FROM snapshots WHERE session = ?")?.execute([key]).map(drop)
}
