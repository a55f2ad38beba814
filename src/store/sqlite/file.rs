//! Opening the file: telling a store from anything else without changing it, and creating one.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{BlockingRetryable, ConstantBuilder};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, TransactionBehavior, ffi};

use crate::{log::record::FORMAT_VERSION, model::StoreError, store::rows::newer};

/// `fold` in ASCII, in the header field that SQLite keeps for the file's application.
const APPLICATION_ID: i32 = 0x666f_6c64;
/// The tables, which are the same in every version of the format.
const SCHEMA: &str = include_str!("schema.sql");
/// How long another process may hold the database's lock before a call fails as locked.
const LOCK_WAIT: Duration = Duration::from_secs(5);
/// What follows the store's path in the name of each file that is part of it.
pub(super) const SUFFIXES: [&str; 4] = ["", WAL, "-shm", RESERVE];
pub(super) const WAL: &str = "-wal";
pub(super) const RESERVE: &str = "-reserve";
const NO_LOCKS_VFS: &str = if cfg!(windows) { "win32-none" } else { "unix-none" };

/// A connection that cannot write.
pub(super) struct Reader {
    pub(super) db: Connection,
    /// A connection that takes no locks would miss later writes, so it is used only once.
    pub(super) takes_locks: bool,
}

impl Reader {
    pub(super) fn open(path: &Path) -> Result<Self, StoreError> {
        match connect_with_locks(path).map_err(failure) {
            Ok(Some(db)) => Ok(Self { db, takes_locks: true }),
            Ok(None) | Err(StoreError::Full) => {
                Ok(Self { db: connect_without_locks(path).map_err(failure)?, takes_locks: false })
            }
            Err(error) => Err(error),
        }
    }
}

/// `None` if this process may not create the WAL's index, where the locks are kept.
fn connect_with_locks(path: &Path) -> rusqlite::Result<Option<Connection>> {
    // Reading must leave the files as they were. On closing, a read-write connection would merge a
    // journal that it found into the database, and a read-only one would leave behind a WAL that it made.
    let has_journal = beside(path, WAL).exists() || beside(path, "-journal").exists();
    let flags = if has_journal { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::SQLITE_OPEN_READ_WRITE };
    let db = connect(path, flags)?;
    if !has_journal && db.is_readonly(MAIN_DB)? {
        return Ok(None);
    }
    match db.execute_batch("PRAGMA query_only = ON; PRAGMA schema_version") {
        Ok(()) => Ok(Some(db)),
        Err(error) if matches!(error.sqlite_error_code(), Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen)) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Connects without writing any file.
fn connect_without_locks(path: &Path) -> rusqlite::Result<Connection> {
    let name = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    // `immutable` ignores a WAL, so it will do only if there is none.
    let has_wal = beside(path, WAL).exists();
    let uri = if has_wal { format!("file:{name}?vfs={NO_LOCKS_VFS}") } else { format!("file:{name}?immutable=1") };
    let db = connect(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    // In this mode the WAL's index is kept in memory.
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    Ok(db)
}

/// The full path of the store at `path`, if there is one. Anything else that is there is an error.
pub(super) fn find(path: &Path) -> Result<Option<PathBuf>, StoreError> {
    let found = fs::canonicalize(path).and_then(|path| Ok((fs::metadata(&path)?, path)));
    let (metadata, full) = match found {
        Ok(found) => found,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(StoreError::unavailable(format_args!("{}: {error}", path.display()))),
    };
    let version = match metadata.len() {
        _ if !metadata.is_file() => Err(StoreError::NotAStore("not a file".into())),
        0 => Ok(0),
        // SQLite takes a file of one byte for an empty one, and would write over it.
        1 => Err(StoreError::NotAStore("not a database".into())),
        _ => Reader::open(&full).and_then(|reader| version(&reader.db)),
    };
    match version {
        Ok(version) => Ok((version > 0).then_some(full)),
        Err(StoreError::NotAStore(what)) => Err(StoreError::NotAStore(format!("{} is {what}", path.display()))),
        Err(error) => Err(error),
    }
}

/// Connects to write, after creating the store or raising its version. It also gives the full path.
pub(super) fn open_writer(path: &Path) -> Result<(Connection, PathBuf), StoreError> {
    let cannot_open = |error| StoreError::unavailable(format_args!("{}: {error}", path.display()));
    // An absolute path is never one of SQLite's special names, such as `:memory:` or `file:…`.
    let full = match find(path)? {
        Some(full) if connect_with_locks(&full).map_err(failure)?.is_none() => return Err(StoreError::ReadOnly),
        found => found.map_or_else(|| std::path::absolute(path), Ok).map_err(cannot_open)?,
    };
    if !full.exists() {
        fs::metadata(full.parent().unwrap_or(&full)).map_err(cannot_open)?;
    }
    let mut db = connect(&full, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE).map_err(failure)?;
    if db.is_readonly(MAIN_DB).map_err(failure)? {
        return Err(StoreError::ReadOnly);
    }
    // SQLite does not wait for the lock that this needs, and two processes may create a store at once.
    let began = std::time::Instant::now();
    let set_modes = || {
        if version(&db)? == 0 {
            // Lets the file shrink. It can be set only before the first page is written, or by a `VACUUM`.
            db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL").map_err(failure)?;
        }
        db.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(())).map_err(failure)
    };
    set_modes
        .retry(ConstantBuilder::new().with_delay(Duration::from_millis(10)).without_max_times())
        .sleep(std::thread::sleep)
        .when(|error| *error == StoreError::Locked && began.elapsed() < LOCK_WAIT)
        .call()?;
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
         PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 16777216",
    )
    .map_err(failure)?;
    if version(&db)? < FORMAT_VERSION.into() {
        create_or_raise(&mut db)?;
    }
    Ok((db, fs::canonicalize(full).map_err(cannot_open)?))
}

/// Brings the database to this release's version of the format, in one transaction. Stored records keep their own.
fn create_or_raise(db: &mut Connection) -> Result<(), StoreError> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
    // Asked again under the lock: another process may have got here first.
    if version(&transaction)? == 0 {
        transaction.execute_batch(&format!("{SCHEMA} PRAGMA application_id = {APPLICATION_ID}")).map_err(failure)?;
    }
    transaction.pragma_update(None, "user_version", FORMAT_VERSION).and_then(|()| transaction.commit()).map_err(failure)
}

/// The version of the store's format, or 0 for a database with nothing in it.
fn version(db: &Connection) -> Result<u32, StoreError> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    let (application, version, objects): (i32, i32, i64) =
        db.query_row(sql, [], |row| row.try_into()).map_err(failure)?;
    match (application, version.cast_unsigned(), objects) {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, found, _) if found > FORMAT_VERSION.into() => Err(newer(found)),
        (APPLICATION_ID, found @ 1.., _) => Ok(found),
        _ => Err(StoreError::NotAStore("another program's database".into())),
    }
}

fn connect(path: impl AsRef<Path>, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(LOCK_WAIT)?;
    Ok(db)
}

/// The size of one of the store's files, or 0 if it is not there.
pub(super) fn length(path: &Path, suffix: &str) -> u64 {
    fs::metadata(beside(path, suffix)).map_or(0, |metadata| metadata.len())
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Not a `From`, which would make SQLite's error a part of the public API.
pub(super) fn failure(error: rusqlite::Error) -> StoreError {
    #[allow(clippy::useless_conversion, reason = "the extended code's type differs between versions of rusqlite")]
    let codes = error.sqlite_error().map(|error| (error.code, i32::from(error.extended_code)));
    match codes {
        Some((ErrorCode::DiskFull, _) | (_, ffi::SQLITE_IOERR_SHMSIZE)) => StoreError::Full,
        Some((ErrorCode::ReadOnly, _)) => StoreError::ReadOnly,
        Some((ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked, _)) => StoreError::Locked,
        Some((ErrorCode::NotADatabase, _)) => StoreError::NotAStore("not a database".into()),
        _ => StoreError::unavailable(error),
    }
}
