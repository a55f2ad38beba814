//! Room on the disk that is set aside, so that sessions can be deleted when the disk is full.
//!
//! SQLite must write to its WAL in order to delete, and must move the WAL's pages into the database before it can
//! use the WAL again. The room for both is held by a file of zeros beside the store. The file has no data, so
//! anybody may remove it, and a failure to write it fails nothing else.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::file::{RESERVE, WAL, beside, length};

/// A smaller store has too little to give back to be worth a reserve.
const LEAST_STORE_BYTES: u64 = 1 << 20;
/// Room to open the store and to delete a few rows at a time. The reserve also grows by this much at a time.
const WORKING_BYTES: u64 = 256 << 10;
/// Room for the WAL's index, and for raising the store's version.
const OPENING_BYTES: u64 = 64 << 10;
/// SQLite empties the WAL at 4 MB. A larger one is a passing state, and is not worth doubling.
const MOST_WAL_BYTES: u64 = 16 << 20;

/// The reserve of the store at this path. Dropping it frees the part that only an open store needs.
pub(super) struct Reserve(pub(super) PathBuf);

impl Reserve {
    /// Grows the reserve to what the store needs now, as far as the disk allows.
    pub(super) fn top_up(&self) {
        let missing = self.needed().saturating_sub(length(&self.0, RESERVE));
        if missing > 0
            && let Err(error) = self.grow(missing)
        {
            tracing::debug!(%error, "the room for deleting on a full disk was not set aside");
        }
    }

    /// Gives all of the room to SQLite.
    pub(super) fn release(&self) {
        let _ = fs::remove_file(beside(&self.0, RESERVE));
    }

    fn needed(&self) -> u64 {
        let wal = length(&self.0, WAL);
        if length(&self.0, "") + wal < LEAST_STORE_BYTES {
            return 0;
        }
        WORKING_BYTES + wal.min(MOST_WAL_BYTES).next_multiple_of(WORKING_BYTES)
    }

    fn grow(&self, bytes: u64) -> io::Result<()> {
        let mut file = File::options().append(true).create(true).open(beside(&self.0, RESERVE))?;
        file.set_permissions(fs::metadata(&self.0)?.permissions())?;
        // Only setting the length would make a sparse file, which holds no room.
        io::copy(&mut io::repeat(0).take(bytes), &mut file).map(drop)
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        match self.needed() {
            0 => self.release(),
            needed if needed < length(&self.0, RESERVE) => drop(truncate(&self.0, needed)),
            _ => self.top_up(),
        }
    }
}

/// Frees enough of a store's reserve to open it on a full disk, and says whether there was any.
pub(super) fn make_room_to_open(path: &Path) -> bool {
    let store = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    truncate(&store, length(&store, RESERVE).saturating_sub(OPENING_BYTES)).is_ok()
}

fn truncate(store: &Path, bytes: u64) -> io::Result<()> {
    File::options().write(true).open(beside(store, RESERVE))?.set_len(bytes)
}
