//! Erasing what was deleted, and giving its room back to the disk, even if that is full.

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::{file::failure, reserve::Reserve};
use crate::model::StoreError;

/// The rows that are deleted, or the pages that are freed, in one transaction. That is about 4 MB of WAL.
const LARGEST_STEP: i64 = 1024;
/// The value of `PRAGMA auto_vacuum` in a file that can shrink. Earlier releases made files that cannot.
const INCREMENTAL: i64 = 2;

/// The writer's connection, and the room that it has set aside.
pub(super) struct Space {
    pub(super) db: Connection,
    /// Declared after the connection, so that the WAL is gone when it is dropped.
    pub(super) reserve: Reserve,
}

impl Space {
    /// Writes the whole file again. `secure_delete` is not enough: when SQLite moves a row to another page, it may
    /// leave a copy in the unused part of the old one.
    pub(super) fn purge(&self) -> Result<(), StoreError> {
        self.delete_orphans()?;
        self.db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM").map_err(failure)?;
        self.empty_wal()
    }

    /// The WAL holds earlier versions of pages, and with them text that was deleted or redacted.
    pub(super) fn empty_wal(&self) -> Result<(), StoreError> {
        let is_blocked = self.number("PRAGMA wal_checkpoint(TRUNCATE)")? != 0;
        if is_blocked { Err(StoreError::Locked) } else { Ok(()) }
    }

    /// Finishes a deletion that was cut short. A file that cannot shrink is written again as one that can.
    pub(super) fn prepare_to_shrink(&self) -> Result<(), StoreError> {
        self.delete_orphans()?;
        if self.can_shrink()? || self.free_pages()? == 0 {
            return Ok(());
        }
        match self.purge() {
            Err(StoreError::Full) => {
                tracing::warn!("this older store needs room for a copy of itself to shrink; it reuses its free pages");
                self.empty_wal()
            }
            purged => purged,
        }
    }

    /// Cuts some free pages off the file, and says whether to go on.
    pub(super) fn shrink_a_step(&self) -> Result<bool, StoreError> {
        if self.can_shrink()? && self.free_pages()? > 0 {
            // The pragma frees a page for each row that is read from it.
            let vacuum = |pages| self.db.pragma(None, "incremental_vacuum", pages, |_| Ok(()));
            return self.step_that_fits(vacuum).map(|()| true);
        }
        match self.empty_wal() {
            // A reader holds the WAL. The file is cut when SQLite next empties that.
            Ok(()) | Err(StoreError::Locked) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Deletes a session that is too large to delete in one transaction with the room that is left. The session is
    /// gone once `unlist` has removed its row. Its events follow a few at a time.
    pub(super) fn delete_in_steps<T>(
        &self,
        unlist: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let outcome = self.step_that_fits(|_| {
            let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
            let outcome = unlist(&transaction)?;
            transaction.commit().map(|()| outcome)
        })?;
        self.delete_orphans().map(|()| outcome)
    }

    /// Deletes the events and snapshots whose session has no row.
    fn delete_orphans(&self) -> Result<(), StoreError> {
        let sql = "SELECT session FROM events UNION SELECT session FROM snapshots EXCEPT SELECT key FROM sessions";
        let select = self.db.prepare(sql);
        let keys: Vec<i64> =
            select.and_then(|mut keys| keys.query_map([], |row| row.get(0))?.collect()).map_err(failure)?;
        if keys.is_empty() {
            return Ok(());
        }
        // Overwriting a large row takes as much room as the row. Shrinking the file erases it too, and takes none.
        let erasing = if self.can_shrink()? { "FAST" } else { "ON" };
        self.db.pragma_update(None, "secure_delete", erasing).map_err(failure)?;
        let deleted = keys.into_iter().try_for_each(|key| self.delete_rows(key));
        self.db.pragma_update(None, "secure_delete", "ON").map_err(failure)?;
        while self.shrink_a_step()? {}
        deleted
    }

    fn delete_rows(&self, key: i64) -> Result<(), StoreError> {
        let some_events = "DELETE FROM events WHERE rowid IN (SELECT rowid FROM events WHERE session = ? LIMIT ?)";
        while self.step_that_fits(|rows| self.db.execute(some_events, [key, rows]))? > 0 {}
        self.step_that_fits(|_| self.db.execute("DELETE FROM snapshots WHERE session = ?", [key])).map(drop)
    }

    /// Runs a transaction of the given size. While the disk is too full for it, it makes room and tries half the size.
    fn step_that_fits<T>(&self, step: impl Fn(i64) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let mut size = LARGEST_STEP;
        loop {
            match step(size).map_err(failure) {
                Err(StoreError::Full) if size > 1 => size /= 2,
                outcome => return outcome,
            }
            self.reserve.release();
            self.empty_wal()?;
        }
    }

    fn can_shrink(&self) -> Result<bool, StoreError> {
        Ok(self.number("SELECT auto_vacuum FROM pragma_auto_vacuum")? == INCREMENTAL)
    }

    fn free_pages(&self) -> Result<i64, StoreError> {
        self.number("PRAGMA freelist_count")
    }

    fn number(&self, sql: &str) -> Result<i64, StoreError> {
        self.db.query_row(sql, [], |row| row.get(0)).map_err(failure)
    }
}
