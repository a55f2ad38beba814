//! Looking for what is left of records in SQLite's files. Records are compressed, so a search for their text would
//! find nothing even if they were all there. This searches for their stored bytes.

use std::{collections::HashSet, fs, path::Path};

/// Long enough that no two records have a piece in common by chance.
const PIECE_BYTES: usize = 16;
/// The start of a record may be the same in an unrelated one, but for its checksum.
const COMMON_START_BYTES: usize = 48;

/// Pieces of the records that a session had when they were taken.
pub struct Traces(HashSet<Vec<u8>>);

impl Traces {
    pub fn of(store: &Path, session: &str) -> Self {
        let records = records(store, session);
        let pieces = records.iter().filter_map(|record| record.get(COMMON_START_BYTES..));
        Self(pieces.flat_map(|rest| rest.chunks_exact(PIECE_BYTES)).map(Vec::from).collect())
    }

    /// Leaves out the pieces that any record in the store still has. Records of like text share their coding tables.
    pub fn without_what_stays(mut self, store: &Path) -> Self {
        for record in records(store, "%") {
            for piece in record.windows(PIECE_BYTES) {
                self.0.remove(piece);
            }
        }
        self
    }

    /// Whether any file in the store's folder has any of the pieces.
    pub fn are_on_disk(&self, store: &Path) -> bool {
        assert!(!self.0.is_empty(), "there is nothing to look for");
        // Hashing every window of every file would take seconds.
        let start = |piece: &[u8]| usize::from(piece[0]) << 16 | usize::from(piece[1]) << 8 | usize::from(piece[2]);
        let mut is_start = vec![false; 1 << 24];
        self.0.iter().for_each(|piece| is_start[start(piece)] = true);
        let mut files = fs::read_dir(store.parent().unwrap()).unwrap().map(|file| fs::read(file.unwrap().path()));
        files.any(|bytes| bytes.unwrap().windows(PIECE_BYTES).any(|at| is_start[start(at)] && self.0.contains(at)))
    }
}

fn records(store: &Path, session: &str) -> Vec<Vec<u8>> {
    let db = rusqlite::Connection::open(store).unwrap();
    let sql = "SELECT record FROM (SELECT session, record FROM events UNION ALL SELECT session, record FROM snapshots)
               JOIN sessions ON session = key WHERE id LIKE ?";
    db.prepare(sql).unwrap().query_map([session], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}
