//! The SQLite file: what is refused, what reading leaves behind, and what deleting does not.

use std::{collections::BTreeMap, ffi::OsString, fs, path::Path, time::Duration};

use foldlog::store::{self, SqliteStore, Store, StoreError};
use futures_util::future::try_join_all;
use rusqlite::Connection;

use crate::{
    support::{VERSION, id, log, noise, note, notes, put, scratch},
    traces::Traces,
};

/// Every file in a folder but the WAL's index, which holds no data and which any reader rebuilds.
fn files(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let entries = entries.filter(|entry| !entry.file_name().to_str().unwrap().ends_with("-shm"));
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

/// Copies a database that is open, which gives the files that a crash would leave.
pub fn crash_copy(from: &Path, to: &Path) {
    for suffix in ["", "-wal"] {
        fs::copy(format!("{}{suffix}", from.display()), format!("{}{suffix}", to.display())).unwrap();
    }
}

async fn refusal(path: &Path) -> StoreError {
    let before = files(path.parent().unwrap());
    let error = SqliteStore::open(path).await.unwrap_err();
    assert_eq!(SqliteStore::open_read_only(path).await.unwrap_err(), error);
    assert!(files(path.parent().unwrap()) == before, "{error}, and it was changed");
    error
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_untouched() {
    let (folder, path) = scratch();
    for text in ["\n", "{}", "SQLite format 3\0", &"Some notes.\n".repeat(1000)] {
        fs::write(&path, text).unwrap();
        assert_eq!(refusal(&path).await, StoreError::NotAStore(format!("{} is not a database", path.display())));
    }
    assert!(matches!(SqliteStore::open(folder.path()).await, Err(StoreError::NotAStore(_))));
}

#[tokio::test]
async fn another_programs_database_is_refused_untouched() {
    for sql in [
        "CREATE TABLE sessions (id)",
        "PRAGMA user_version = 1",
        "PRAGMA application_id = 7",
        "PRAGMA journal_mode = WAL; CREATE TABLE notes (text)",
    ] {
        let (_folder, path) = scratch();
        Connection::open(&path).unwrap().execute_batch(sql).unwrap();
        assert!(matches!(refusal(&path).await, StoreError::NotAStore(_)), "{sql}");
    }
}

#[tokio::test]
async fn a_newer_store_is_refused_untouched_even_after_its_crash() {
    let ((_folder, path), (_other, crashed)) = (scratch(), scratch());
    drop(SqliteStore::open(&path).await.unwrap());
    let db = Connection::open(&path).unwrap();
    db.execute_batch("PRAGMA user_version = 99").unwrap();
    crash_copy(&path, &crashed);
    drop(db);
    for path in [path, crashed] {
        assert_eq!(refusal(&path).await, StoreError::Newer { found: 99, supported: VERSION.into() });
    }
}

#[tokio::test]
async fn reading_creates_and_changes_nothing() {
    let ((folder, path), (other, crashed)) = (scratch(), scratch());
    assert!(matches!(SqliteStore::open_read_only(&path).await, Err(StoreError::NoStore(_))));
    assert!(files(folder.path()).is_empty());
    fs::write(&path, "").unwrap();
    assert!(matches!(SqliteStore::open_read_only(&path).await, Err(StoreError::NoStore(_))));

    let writer = SqliteStore::open(&path).await.unwrap();
    put(&writer, &id("chat"), &notes(0..3)).await;
    crash_copy(&path, &crashed);
    drop(writer);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "a closed store is one file");
    for (folder, path) in [(folder, path), (other, crashed)] {
        let before = files(folder.path());
        let reader = SqliteStore::open_read_only(&path).await.unwrap();
        assert_eq!(log(&reader, &id("chat")).await, Ok(notes(0..3)));
        assert_eq!(reader.acquire(&id("chat")).await, Err(StoreError::ReadOnly));
        assert_eq!(reader.delete(&id("chat")).await, Err(StoreError::ReadOnly));
        drop(reader);
        assert!(files(folder.path()) == before);
    }
}

#[tokio::test]
async fn openers_may_race_and_the_newest_writer_wins() {
    let (_folder, path) = scratch();
    let stores = try_join_all((0..8).map(|_| SqliteStore::open(&path))).await.unwrap();
    let (reader, chat) = (SqliteStore::open_read_only(&path).await.unwrap(), id("chat"));
    let old = stores[0].acquire(&chat).await.unwrap();
    assert_eq!(log(&reader, &chat).await, Ok(vec![]));
    stores[0].append(&chat, old, &notes(0..1), None).await.unwrap();
    let new = stores[1].acquire(&chat).await.unwrap();
    assert_eq!(stores[0].append(&chat, old, &notes(1..2), None).await, Err(StoreError::Fenced));
    stores[1].append(&chat, new, &notes(1..3), None).await.unwrap();
    assert_eq!(log(&reader, &chat).await, Ok(notes(0..3)));
}

#[tokio::test]
async fn a_location_that_cannot_be_used_says_why() {
    let (_folder, path) = scratch();
    let error = SqliteStore::open(path.join("store.db")).await.unwrap_err().to_string();
    assert!(error.contains(path.to_str().unwrap()) && error.contains("os error"), "{error}");
    for location in ["mysql://me:hunter2@127.0.0.1/chats", "postgres:/me:hunter2@db", "user=me password=hunter2", ""] {
        let error = store::open(location).await.err().unwrap();
        assert!(matches!(&error, StoreError::Location(why) if !why.contains("hunter2")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_waits_for_the_store() {
    let (_folder, path) = scratch();
    let work = async {
        let store = SqliteStore::open(&path).await.unwrap();
        put(&store, &id("chat"), &notes(0..3)).await;
        log(&store, &id("chat")).await
    };
    assert_eq!(tokio::time::timeout(Duration::from_millis(1), work).await, Ok(Ok(notes(0..3))));
}

/// Sessions share pages, and deleting one moves the rows of the others about.
#[tokio::test]
async fn deleting_leaves_no_text_in_any_file() {
    let (_folder, path) = scratch();
    let store = SqliteStore::open(&path).await.unwrap();
    let names: Vec<_> = (0..12).map(|n| format!("secret{n:02}")).collect();
    try_join_all(names.iter().zip(0..).map(async |(name, seed)| {
        let (chat, mut random) = (id(name), fastrand::Rng::with_seed(seed));
        let epoch = store.acquire(&chat).await?;
        for seq in 0..100 {
            let bytes = random.usize(1..if seq % 10 == 0 { 13_000 } else { 500 });
            store.append(&chat, epoch, &[note(seq, &noise(&mut random, bytes))], None).await?;
        }
        Ok::<_, StoreError>(())
    }))
    .await
    .unwrap();
    for name in &names {
        let traces = Traces::of(&path, name);
        assert!(traces.are_on_disk(&path));
        assert_eq!(log(&store, &id(name)).await.unwrap().len(), 100);
        store.delete(&id(name)).await.unwrap();
        // An older SQLite needs the step that docs/storage.md gives.
        if rusqlite::version_number() < 3_055_000 {
            Connection::open(&path).unwrap().execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        }
        assert!(!traces.without_what_stays(&path).are_on_disk(&path), "{name}");
    }
}

#[tokio::test]
async fn expiring_gives_the_disk_back_also_in_a_store_of_an_earlier_release() {
    for earlier in [None, Some("tests/stores/samples/v2.sqlite")] {
        let (_folder, path) = scratch();
        if let Some(sample) = earlier {
            fs::write(&path, fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(sample)).unwrap()).unwrap();
        }
        let (store, mut random) = (SqliteStore::open(&path).await.unwrap(), fastrand::Rng::with_seed(1));
        let logs: Vec<_> = (0..300).map(|n| (id(format!("old {n}")), [note(0, &noise(&mut random, 4000))])).collect();
        futures_util::future::join_all(logs.iter().map(|(name, events)| put(&store, name, events))).await;
        store::fork(&store, &id("old 0"), 0, &id("new")).await.unwrap();
        let traces = Traces::of(&path, "old 1");
        assert!(store.footprint().await.unwrap().bytes > 900_000 && traces.are_on_disk(&path));

        assert!(store::expire(&store, Duration::from_secs(3600)).await.unwrap().len() >= logs.len());
        assert!(fs::metadata(&path).unwrap().len() < 100_000 && !traces.are_on_disk(&path));
        assert_eq!(store::verify(&store, &id("new")).await.unwrap().events, 1);
        drop(store);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }
}

/// On a full disk a session's row is deleted first, and its events afterwards.
#[tokio::test]
async fn a_deletion_that_was_cut_short_is_finished_by_the_next_expiry() {
    let (_folder, path) = scratch();
    let store = SqliteStore::open(&path).await.unwrap();
    put(&store, &id("chat"), &[note(0, &noise(&mut fastrand::Rng::with_seed(1), 50_000))]).await;
    let traces = Traces::of(&path, "chat");
    Connection::open(&path).unwrap().execute_batch("DELETE FROM sessions").unwrap();
    assert!(traces.are_on_disk(&path));
    store::expire(&store, Duration::MAX).await.unwrap();
    assert!(!traces.are_on_disk(&path));
}
