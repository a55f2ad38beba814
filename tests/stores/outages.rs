//! Real stores that fail under a running session.

use foldlog::{
    CancellationToken, Error, Session,
    error::FailureCode,
    store::{self, SqliteStore, Store, StoreError},
};

use crate::{
    host::{assert_in_step, chat, compact, start, tag},
    support::{log, scratch},
};

/// Asserts that writes fail as `expected`, and that the session still shows what was acknowledged.
async fn assert_stalled(session: &Session, expected: StoreError) {
    let before = session.view().await.unwrap();
    assert_eq!(session.inject("retried").await, Err(Error::Store(expected)));
    assert_eq!(session.view().await.unwrap(), before);
}

async fn assert_goes_on(session: &Session, store: &dyn Store) {
    let seq = session.inject("retried").await.unwrap();
    compact(session).await;
    let events = log(store, session.id()).await.unwrap();
    let retried = events.iter().filter(|event| tag(event).as_deref() == Some("retried"));
    assert_eq!(retried.map(|event| event.seq).collect::<Vec<_>>(), [seq]);
    assert_in_step(session, store).await;
}

async fn compact_command(session: &Session) -> Option<FailureCode> {
    session.compact_command("", &CancellationToken::new()).await.unwrap().failure
}

#[tokio::test]
async fn a_locked_sqlite_file_can_be_read_and_is_written_afterwards() {
    let (_folder, path) = scratch();
    let store = SqliteStore::open(&path).await.unwrap();
    let session = chat(&start(store.clone()).await, "chat", 4).await;
    let other = rusqlite::Connection::open(&path).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_stalled(&session, StoreError::Locked).await;
    store::verify(&store, session.id()).await.unwrap();
    drop(other);
    assert_goes_on(&session, &store).await;
}

#[cfg(target_os = "linux")]
mod disk {
    use std::{env, fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command, time::Duration};

    use super::*;
    use crate::{
        support::{id, left_out, noise, note, notes, put, run},
        traces::Traces,
    };

    /// Runs the calling test again, alone, under `unshare` with these flags, and returns `None`. In that
    /// run it returns an empty folder.
    fn unshared(flags: &str) -> Option<PathBuf> {
        if let Some(folder) = env::var_os("FOLDLOG_UNSHARED") {
            return Some(folder.into());
        }
        let (thread, folder) = (std::thread::current(), tempfile::tempdir().unwrap());
        let test = thread.name().unwrap();
        if !Command::new("unshare").args([flags, "true"]).output().is_ok_and(|output| output.status.success()) {
            left_out(&format!("{test}, because `unshare {flags}` is not available"));
            return None;
        }
        let mut command = Command::new("unshare");
        command.arg(flags).arg(env::current_exe().unwrap()).args(["--exact", test, "--nocapture"]);
        assert!(run(command.env("FOLDLOG_UNSHARED", folder.path())).contains("1 passed"));
        None
    }

    #[tokio::test]
    async fn a_full_disk_is_named_and_the_session_goes_on_once_there_is_room() {
        let Some(folder) = unshared("-rm") else { return };
        run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"]).arg(&folder));
        let store = SqliteStore::open(folder.join("store")).await.unwrap();
        let runtime = start(store.clone()).await;
        let session = chat(&runtime, "chat", 4).await;
        fs::write(folder.join("ballast"), vec![1; 4 << 20]).unwrap_err();

        assert_stalled(&session, StoreError::Full).await;
        assert_eq!(compact_command(&session).await, Some(FailureCode::Persistence));
        assert_eq!(runtime.session("new").await.err(), Some(StoreError::Full.into()));
        assert_in_step(&session, &SqliteStore::open_read_only(folder.join("store")).await.unwrap()).await;
        assert_eq!(SqliteStore::open(folder.join("another")).await.err(), Some(StoreError::Full));

        fs::remove_file(folder.join("ballast")).unwrap();
        assert_goes_on(&session, &store).await;
        SqliteStore::open(folder.join("another")).await.unwrap();
    }

    /// Each session is larger than the room that is set aside, and so is one of its records.
    #[tokio::test]
    async fn sessions_expire_on_a_full_disk_whether_or_not_the_store_was_open() {
        let Some(folder) = unshared("-rm") else { return };
        run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"]).arg(&folder));
        let (path, filler, mut random) = (folder.join("store"), folder.join("filler"), fastrand::Rng::with_seed(1));
        for is_closed in [false, true] {
            let mut store = SqliteStore::open(&path).await.unwrap();
            let kept = id(format!("kept {is_closed}"));
            put(&store, &kept, &notes(0..3)).await;
            store::mark_imported(&store, &kept).await.unwrap();
            'filling: for name in (0..).map(|n| id(format!("old {n}"))) {
                let Ok(epoch) = store.acquire(&name).await else { break };
                for seq in 0..200 {
                    let text = noise(&mut random, if seq == 0 { 500_000 } else { 3000 });
                    if let Err(error) = store.append(&name, epoch, &[note(seq, &text)], None).await {
                        assert_eq!(error, StoreError::Full);
                        break 'filling;
                    }
                }
            }
            let traces = Traces::of(&path, "old 0");
            if is_closed {
                drop(store);
                fs::write(&filler, vec![1; 8 << 20]).unwrap_err();
                store::verify(&SqliteStore::open_read_only(&path).await.unwrap(), &kept).await.unwrap();
                store = SqliteStore::open(&path).await.unwrap();
            } else {
                fs::write(&filler, vec![1; 8 << 20]).unwrap_err();
            }

            assert!(!store::expire(&store, Duration::from_secs(3600)).await.unwrap().is_empty());
            assert!(store.footprint().await.unwrap().bytes < 200_000);
            fs::remove_file(&filler).unwrap();
            assert!(!traces.are_on_disk(&path));
            assert_eq!(store::verify(&store, &kept).await.unwrap().events, 4);
        }
    }

    /// In a user namespace of its own, even root is bound by a file's mode.
    #[tokio::test]
    async fn a_read_only_store_is_named_and_can_be_read_even_after_a_crash() {
        let Some(folder) = unshared("-U") else { return };
        let (_other, live) = scratch();
        let session = chat(&start(SqliteStore::open(&live).await.unwrap()).await, "chat", 4).await;
        let (closed, crashed) = (folder.join("closed"), folder.join("crashed"));
        crate::sqlite::crash_copy(&live, &crashed);
        let source = SqliteStore::open_read_only(&live).await.unwrap();
        store::copy(&source, &SqliteStore::open(&closed).await.unwrap(), &id("chat")).await.unwrap();

        let allow = |files, of_folder| {
            for file in fs::read_dir(&folder).unwrap() {
                fs::set_permissions(file.unwrap().path(), PermissionsExt::from_mode(files)).unwrap();
            }
            fs::set_permissions(&folder, PermissionsExt::from_mode(of_folder)).unwrap();
        };
        for (files, of_folder) in [(0o444, 0o555), (0o644, 0o555), (0o444, 0o755)] {
            allow(files, of_folder);
            for path in [&closed, &crashed] {
                let case = format!("{path:?} with mode {files:o} in a folder with {of_folder:o}");
                assert_eq!(SqliteStore::open(path).await.err(), Some(StoreError::ReadOnly), "{case}");
                let reader = SqliteStore::open_read_only(path).await.unwrap();
                assert_in_step(&session, &reader).await;
            }
        }
        assert_eq!(start(source).await.session("chat").await.err(), Some(StoreError::ReadOnly.into()));
        allow(0o644, 0o755);
        for path in [closed, crashed] {
            let store = SqliteStore::open(path).await.unwrap();
            assert_goes_on(&chat(&start(store.clone()).await, "chat", 0).await, &store).await;
        }
    }
}

#[cfg(all(unix, feature = "postgres"))]
mod postgres {
    use std::sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    };

    use tokio::{
        io::{self, AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
    };

    use super::*;
    use crate::{cluster::Cluster, support::Place};

    /// The server's own error for a full disk, raised by a trigger.
    #[tokio::test]
    async fn a_full_disk_is_named_and_the_session_goes_on_once_there_is_room() {
        let Some(place) = Place::postgres().await else { return };
        let session = chat(&start(place.store.clone()).await, "chat", 4).await;
        let fill = "CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
                    CREATE TRIGGER filled BEFORE INSERT ON {events} FOR EACH ROW EXECUTE FUNCTION fill()";
        place.execute(fill).await;
        assert_stalled(&session, StoreError::Full).await;
        assert_eq!(compact_command(&session).await, Some(FailureCode::Persistence));
        place.execute("DROP TRIGGER filled ON {events}").await;
        assert_goes_on(&session, &place.store).await;
    }

    /// Passes connections on to `server`. While `cut` is set, an answer ends its connection unheard.
    async fn relay(listener: TcpListener, server: String, cut: Arc<AtomicBool>) -> io::Result<()> {
        loop {
            let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
            let Ok(server) = TcpStream::connect(&server).await else { continue };
            let (mut from_server, mut to_server) = server.into_split();
            let cut = cut.clone();
            let answers = async move {
                let mut bytes = vec![0; 1 << 16];
                loop {
                    match from_server.read(&mut bytes).await? {
                        0 => return io::Result::Ok(()),
                        _ if cut.load(SeqCst) => return Ok(()),
                        length => to_client.write_all(&bytes[..length]).await?,
                    }
                }
            };
            tokio::spawn(async move {
                tokio::select! {
                    _ = io::copy(&mut from_client, &mut to_server) => {}
                    _ = answers => {}
                }
            });
        }
    }

    #[tokio::test]
    async fn a_lost_connection_is_named_and_a_commit_that_went_unanswered_is_not_made_twice() {
        let Some(cluster) = Cluster::new() else { return };
        cluster.start("");
        let (listener, cut) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicBool>::default());
        let url = cluster.url().replace(&cluster.address(), &listener.local_addr().unwrap().to_string());
        tokio::spawn(relay(listener, cluster.address(), cut.clone()));
        // The lease is so long that no renewal takes the place of the write.
        let store = store::open(&format!("{url}?foldlog_lease=3600")).await.unwrap();
        let session = chat(&start(store.clone()).await, "chat", 4).await;

        let before = session.view().await.unwrap();
        cut.store(true, SeqCst);
        assert!(matches!(session.inject("retried").await, Err(Error::Store(StoreError::Unavailable(_)))));
        cut.store(false, SeqCst);
        let written = log(&store, session.id()).await.unwrap().pop().unwrap();
        assert_eq!(tag(&written).as_deref(), Some("retried"));

        cluster.crash();
        assert!(matches!(session.inject("retried").await, Err(Error::Store(StoreError::Unavailable(_)))));
        assert_eq!(session.view().await.unwrap(), before);
        cluster.start("");
        assert_goes_on(&session, &store).await;
    }
}
