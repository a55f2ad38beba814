//! The one writer. Whatever arrives during a commit goes into the next, and shares its sync.
//!
//! It borrows one of tokio's blocking threads while there is work. Tokio would not know of a thread of the
//! store's own, so a host's test with a paused clock would time out while it waited for a write.

use std::{
    mem,
    sync::{Arc, Mutex, Weak},
};

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use tokio::sync::oneshot;

use super::file::failure;
use crate::{
    lock::lock,
    model::StoreError,
    store::{
        Epoch, SessionId,
        rows::{Batch, blocking, signed, unsigned},
    },
};

pub(super) enum Write {
    Acquire,
    Append(Epoch, Batch),
    Delete { most_events: u64 },
}

/// The session's epoch when it was written to, or why it was not.
type Outcome = Result<Epoch, StoreError>;

struct Job {
    id: SessionId,
    write: Write,
    reply: oneshot::Sender<Outcome>,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Job>,
    /// Whether a [`WriteTask`] will come for them.
    has_task: bool,
}

pub(super) struct Writer {
    db: Arc<Mutex<Connection>>,
    queue: Arc<Mutex<Queue>>,
}

impl Writer {
    pub(super) fn new(db: Connection) -> Self {
        Self { db: Arc::new(Mutex::new(db)), queue: Arc::default() }
    }

    pub(super) async fn write(&self, id: &SessionId, write: Write) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let had_task = {
            let mut queue = lock(&self.queue);
            queue.jobs.push(Job { id: id.clone(), write, reply });
            mem::replace(&mut queue.has_task, true)
        };
        if !had_task {
            let task = WriteTask { db: Arc::downgrade(&self.db), queue: self.queue.clone(), finished: false };
            tokio::task::spawn_blocking(|| task.run());
        }
        outcome.await.map_err(|_| StoreError::unavailable("its writer stopped"))?
    }

    /// `secure_delete` is not enough: when SQLite moves a row to another page, it may leave a copy in the
    /// unused part of the old one.
    pub(super) async fn purge(&self) -> Result<(), StoreError> {
        let db = self.db.clone();
        blocking(move || {
            let db = lock(&db);
            db.execute_batch("VACUUM").map_err(failure)?;
            empty_wal(&db)
        })
        .await
    }
}

/// Commits groups of jobs until the queue is empty.
struct WriteTask {
    /// Held only during a commit, so that the file is closed as soon as the store is dropped.
    db: Weak<Mutex<Connection>>,
    queue: Arc<Mutex<Queue>>,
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
            let Some(outcomes) = self.db.upgrade().map(|db| write_group(&mut lock(&db), &jobs)) else { return };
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
            *lock(&self.queue) = Queue::default();
        }
    }
}

fn write_group(db: &mut Connection, jobs: &[Job]) -> Vec<Outcome> {
    match commit(db, jobs).map_err(failure) {
        Ok(outcomes) => {
            if jobs
                .iter()
                .zip(&outcomes)
                .any(|(job, outcome)| matches!(job.write, Write::Delete { .. }) && outcome.is_ok())
                && let Err(error) = empty_wal(db)
            {
                tracing::warn!(%error, "a deleted session stays in the write-ahead log until that can be emptied");
            }
            outcomes
        }
        Err(error) if jobs.len() == 1 || error == StoreError::Locked => vec![Err(error); jobs.len()],
        // One job may have failed the group, by its size or a damaged page, so each is tried on its own.
        Err(_) => jobs.chunks(1).flat_map(|job| write_group(db, job)).collect(),
    }
}

fn commit(db: &mut Connection, jobs: &[Job]) -> rusqlite::Result<Vec<Outcome>> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let outcomes = jobs.iter().map(|job| apply(&transaction, job)).collect::<Result<_, _>>()?;
    transaction.commit()?;
    Ok(outcomes)
}

/// A refusal comes before the job has changed anything, so the rest of its group can still be committed.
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
        (Write::Delete { most_events }, Some((_, _, events))) if events > signed(*most_events) => {
            Err(StoreError::Conflict)
        }
        (Write::Delete { .. }, Some((key, epoch, _))) => {
            delete(db, key)?;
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

fn append(db: &Connection, key: i64, next: i64, batch: &Batch) -> rusqlite::Result<()> {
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

fn delete(db: &Connection, key: i64) -> rusqlite::Result<()> {
    db.execute("DELETE FROM events WHERE session = ?", [key])?;
    db.execute("DELETE FROM snapshots WHERE session = ?", [key])?;
    db.execute("DELETE FROM sessions WHERE key = ?", [key]).map(drop)
}

/// The WAL holds earlier versions of pages, and with them text that was deleted or redacted.
fn empty_wal(db: &Connection) -> Result<(), StoreError> {
    let blocked: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)).map_err(failure)?;
    if blocked { Err(StoreError::Locked) } else { Ok(()) }
}
