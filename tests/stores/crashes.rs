//! Processes that are killed or share a store, and power cuts.

use std::{env, fs, time::Duration};

use foldlog::store::{self, SqliteStore};

use crate::{
    host::{assert_in_step, chat, compact, start},
    process::{News, Process, REWINDING, SECRET, assert_nothing_lost},
    sqlite::crash_copy,
    support::{Place, eventually, id, log, on_every_database, scratch},
};

on_every_database!(
    nothing_acknowledged_is_lost_to_a_kill,
    a_kill_leaves_a_rewind_whole_or_not_begun,
    a_kill_leaves_a_redaction_whole_or_undone
);

/// `FOLDLOG_KILLS` is how often. Every five kills the sessions are new, which keeps the checks quick.
async fn nothing_acknowledged_is_lost_to_a_kill(place: &Place) {
    let kills = env::var("FOLDLOG_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let location = place.location.clone() + if place.is_postgres() { "&foldlog_lease=0.1" } else { "" };
    // The last connection to close tidies up after a crash, and the next process is to find it as it was left.
    let location = if place.is_postgres() { location } else { location + "-killed" };
    let (mut random, mut acknowledged, mut in_turn, mut in_compaction) = (fastrand::Rng::with_seed(1), 0, 0, 0);
    for first in (0..kills).step_by(5) {
        let names: Vec<_> = (0..4).map(|n| format!("{first}-{n}")).collect();
        let mut reports = Vec::new();
        for kill in first..kills.min(first + 5) {
            let mut host = Process::spawn(&location, &names, Duration::ZERO);
            // One in five dies as it starts, perhaps while it recovers from the last kill.
            if kill % 5 != 2 {
                host.until(names.len(), News::is_acknowledgement).await;
            }
            tokio::time::sleep(Duration::from_micros(random.u64(..if kill % 5 == 2 { 30_000 } else { 200_000 }))).await;
            reports.extend(host.kill().0);

            let store = store::open_read_only(&location).await.unwrap();
            for name in names.iter().map(id) {
                assert_nothing_lost(&store, &name, &reports).await;
                let verified = store::verify(&store, &name).await.unwrap();
                in_turn += usize::from(verified.open_turn.is_some());
                in_compaction += usize::from(verified.open_compaction.is_some());
            }
        }
        let runtime = start(store::open(&location).await.unwrap()).await;
        for name in &names {
            let session = eventually(async || runtime.session(name).await.ok()).await;
            let status = session.status().await.unwrap();
            assert!(!status.in_turn && !status.compacting);
            assert_in_step(&session, runtime.store()).await;
            assert_nothing_lost(runtime.store(), session.id(), &reports).await;
        }
        runtime.shutdown().await;
        acknowledged += reports.iter().filter(|(_, news)| news.is_acknowledgement()).count();
    }
    println!("{kills} kills left {in_turn} turns and {in_compaction} compactions open; {acknowledged} seqs checked");
}

async fn a_kill_leaves_a_rewind_whole_or_not_begun(place: &Place) {
    let kills = env::var("FOLDLOG_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let location = place.location.clone() + if place.is_postgres() { "&foldlog_lease=0.1" } else { "-killed" };
    let mut random = fastrand::Rng::with_seed(2);
    let mut rewinds = 0;
    for kill in 0..kills {
        // Every other process takes over the sessions of the one before.
        let names: Vec<_> = (0..4).map(|n| format!("{REWINDING}-{}-{n}", kill / 2)).collect();
        let mut host = Process::spawn(&location, &names, Duration::ZERO);
        host.until(names.len(), |news| matches!(news, News::Discarded(_))).await;
        tokio::time::sleep(Duration::from_micros(random.u64(..50_000))).await;
        let (reports, _) = host.kill();

        let store = store::open_read_only(&location).await.unwrap();
        for name in &names {
            assert_nothing_lost(&store, &id(name), &reports).await;
            let view = store::load(&store, &id(name)).await.unwrap();
            // With two, a sync would have rewound and not appended. With five, the other way round.
            assert!(matches!(view.surface().len(), 3 | 4), "{:?}", view.surface());
            for (_, news) in reports.iter().filter(|(session, _)| session == name) {
                if let News::Discarded(seq) = news {
                    assert!(view.is_discarded(*seq) && view.surface().iter().all(|node| node.seq != *seq));
                    rewinds += 1;
                }
            }
        }
    }
    println!("{kills} kills; {rewinds} rewinds checked");
}

async fn a_kill_leaves_a_redaction_whole_or_undone(place: &Place) {
    let kills = env::var("FOLDLOG_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let location = place.location.clone() + if place.is_postgres() { "&foldlog_lease=0.1" } else { "" };
    let mut random = fastrand::Rng::with_seed(1);
    let mut redacted = 0;
    for kill in 0..kills {
        let name = id(format!("redacting-{kill}"));
        let mut host = Process::spawn_redacting(&location, name.as_str());
        host.until_first(News::is_acknowledgement).await;
        let longest = if kill % 2 == 0 { 5_000 } else { 150_000 };
        tokio::time::sleep(Duration::from_micros(random.u64(..longest))).await;
        let reports = host.kill().0;
        // A statement that the server already had may still commit. Once this is the writer, none can.
        eventually(async || place.store.acquire(&name).await.ok()).await;

        assert_nothing_lost(&place.store, &name, &reports).await;
        let events = log(&place.store, &name).await.unwrap();
        let redactions = events.iter().filter(|event| event.kind.name() == "redaction").count();
        assert!(redactions >= reports.iter().filter(|(_, news)| *news == News::Redacted).count());
        let last = events.iter().rposition(|event| event.kind.name() == "redaction");
        for (seq, event) in events.iter().enumerate() {
            if let Some((_, message)) = event.message() {
                assert_eq!(message.text().contains(SECRET), Some(seq) > last, "event {seq}");
            }
        }
        redacted += usize::from(redactions > 0);
        place.store.delete(&name).await.unwrap();
    }
    println!("{redacted} of {kills} kills came after a redaction");
}

#[tokio::test]
async fn two_processes_on_one_sqlite_file_fence_each_other() {
    let (_folder, path) = scratch();
    let (location, names) = (path.to_str().unwrap(), ["chat".to_owned()]);
    let mut hosts = [(); 2].map(|()| Process::spawn(location, &names, Duration::from_millis(20)));
    for host in &mut hosts {
        host.until(1, |news| *news == News::Fenced).await;
        host.until(1, News::is_acknowledgement).await;
    }
    let reports = hosts.map(|host| host.kill().0).concat();
    assert_nothing_lost(&store::open(location).await.unwrap(), &id("chat"), &reports).await;
}

#[cfg(all(unix, feature = "postgres"))]
#[tokio::test]
async fn two_processes_contend_for_sessions_through_a_pause_a_restart_and_a_kill() {
    let Some(cluster) = crate::cluster::Cluster::new() else { return };
    cluster.start("");
    let (url, names) = (cluster.url() + "?foldlog_lease=2", (0..100).map(|n| n.to_string()).collect::<Vec<_>>());
    let spawn = || Process::spawn(&url, &names, Duration::from_millis(200));
    let is_refusal = |news: &News| matches!(news, News::Owned(_) | News::Fenced);

    let mut first = spawn();
    first.until(100, News::is_acknowledgement).await;
    let (mut second, owner) = (spawn(), format!("process {} on ", first.id()));
    second.until(1, |news| matches!(news, News::Owned(name) if name.starts_with(&owner))).await;

    first.signal("STOP");
    second.until(100, News::is_acknowledgement).await;
    first.signal("CONT");
    first.until(1, is_refusal).await;

    // The leases lapse while the database is down, so each session goes to whoever is quicker.
    cluster.crash();
    second.until(1, |news| *news == News::Unavailable).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    cluster.start("");
    for host in [&mut first, &mut second] {
        host.until(100, |news| news.is_acknowledgement() || is_refusal(news)).await;
    }

    let second = second.kill();
    first.until(100, News::is_acknowledgement).await;
    let first = first.kill();
    let (reports, logged) = ([first.0, second.0].concat(), first.1 + &second.1);
    assert!(logged.contains("a write failed") && logged.contains("tokio_postgres"));
    assert!(!logged.contains(crate::cluster::PASSWORD) && !logged.contains("and so on"));
    assert!(reports.iter().any(|(_, news)| *news == News::Fenced));
    let store = store::open_read_only(&url).await.unwrap();
    for name in names.iter().map(id) {
        assert_nothing_lost(&store, &name, &reports).await;
    }
    println!("{} seqs checked", reports.iter().filter(|(_, news)| news.is_acknowledgement()).count());
}

#[tokio::test]
async fn s27_a_power_cut_during_a_compaction_leaves_the_old_surface_or_the_new() {
    let ((_folder, path), (_other, crashed)) = (scratch(), scratch());
    let runtime = start(SqliteStore::open(&path).await.unwrap()).await;
    let session = chat(&runtime, "chat", 6).await;
    let emptied = "PRAGMA wal_checkpoint(TRUNCATE)";
    rusqlite::Connection::open(&path).unwrap().execute_batch(emptied).unwrap();
    let old = session.view().await.unwrap();
    compact(&session).await;
    let new = session.view().await.unwrap();
    crash_copy(&path, &crashed);
    let wal = fs::read(format!("{}-wal", crashed.display())).unwrap();

    // After its header of 32 bytes, the file is frames of a page and 24 bytes.
    let frames = (32..=wal.len()).step_by(4096 + 24);
    let cuts = frames.flat_map(|end| [end - 1, end, end + 10, end + 2000]).filter(|cut| *cut <= wal.len());
    let mut stages = Vec::new();
    for cut in [0].into_iter().chain(cuts) {
        let (_folder, copy) = scratch();
        fs::copy(&crashed, &copy).unwrap();
        fs::write(format!("{}-wal", copy.display()), &wal[..cut]).unwrap();
        let found = store::verify(&SqliteStore::open_read_only(&copy).await.unwrap(), session.id()).await.unwrap();
        stages.push((found.open_compaction.is_some(), found.compactions));

        let runtime = start(SqliteStore::open(&copy).await.unwrap()).await;
        runtime.session("chat").await.unwrap().inject("added").await.unwrap();
        runtime.shutdown().await;
        let runtime = start(SqliteStore::open(&copy).await.unwrap()).await;
        let view = runtime.session("chat").await.unwrap().view().await.unwrap();
        runtime.shutdown().await;

        let (added, surface) = view.surface().split_last().unwrap();
        assert_eq!(surface, if found.compactions == 0 { old.surface() } else { new.surface() }, "cut at {cut}");
        assert_eq!(added.item.message.text(), "added");
        assert!(!view.status().compacting);
    }
    stages.dedup();
    assert_eq!(stages, [(false, 0), (true, 0), (false, 1)], "the cuts fell before, in and after the compaction");
}
