//! Rows that were changed behind the store's back.

use foldlog::{
    Event, Seq, SessionId,
    store::{self, MemoryStore, StoreError},
};
use futures_util::StreamExt;
use serde_json::json;

use crate::{
    host::{assert_in_step, chat, compact, start},
    support::{Place, event, id, log, note, on_every_database, on_every_store, put},
};

on_every_database!(damage_is_named_and_stops_no_other_session, a_snapshot_is_only_a_cache);

mod brackets {
    use super::*;

    on_every_store!(events_out_of_place_are_damage, what_a_crash_leaves_open_is_not);
}

/// The SQL for the rows of one session in `{events}` or `{snapshots}`.
fn of(name: &SessionId) -> String {
    format!("session = (SELECT key FROM {{sessions}} WHERE id = '{name}')")
}

fn assert_damaged<T: std::fmt::Debug>(outcome: Result<T, StoreError>, at: Seq, why: &str) {
    let found = matches!(&outcome, Err(StoreError::Damaged { seq, reason }) if *seq == at && reason.contains(why));
    assert!(found, "expected damage at {at} ({why}): {outcome:?}");
}

async fn damage_is_named_and_stops_no_other_session(place: &Place) {
    let (store, runtime) = (&place.store, start(place.store.clone()).await);
    let sound = chat(&runtime, "sound", 2).await;
    let events = log(store, sound.id()).await.unwrap();
    let mut flipped = events[5].encode();
    flipped[20] ^= 1;
    let replace = |record: &[u8]| format!("UPDATE {{events}} SET record = {} WHERE seq = 5 AND", place.blob(record));
    let harms = [
        (replace(&flipped), 5, "checksum"),
        (replace(&events[5].encode()[..30]), 5, "checksum"),
        (replace(&[]), 5, "checksum"),
        (replace(&events[6].encode()), 5, "event 6 is in its place"),
        ("DELETE FROM {events} WHERE seq = 0 AND".into(), 0, "missing"),
        ("DELETE FROM {events} WHERE seq = 3 AND".into(), 3, "missing"),
        ("DELETE FROM {events} WHERE seq >= 7 AND".into(), 7, "missing"),
        ("DELETE FROM {events} WHERE".into(), 0, "missing"),
        (
            "UPDATE {sessions} SET events = 4 FROM {events} WHERE key = session AND".into(),
            4,
            "recorded as having 4 events",
        ),
    ];
    for (n, (harm, seq, why)) in harms.into_iter().enumerate() {
        let name = id(format!("harmed {n}"));
        put(store, &name, &events).await;
        place.execute(&format!("{harm} {}", of(&name))).await;
        let listed = store.list(None, 100).await.unwrap();

        assert_damaged(store::verify(store, &name).await, seq, why);
        assert_damaged(store::load(store, &name).await, seq, why);
        assert_damaged(store::copy(store, &MemoryStore::new(), &name).await, seq, why);
        let damage = store::verify(store, &name).await.unwrap_err();
        assert_eq!(runtime.session(&name).await.err(), Some(damage.clone().into()));
        assert_eq!(store::search(store, &name, "nowhere", 0, 10).await.err(), Some(damage.clone().into()));
        assert_eq!(store.list(None, 100).await, Ok(listed), "nothing was written after the damage");

        let readable = events[..seq as usize].iter().cloned().map(Ok).chain([Err(damage)]);
        assert_eq!(store::events(store, &name, 0).collect::<Vec<_>>().await, readable.collect::<Vec<_>>());
        if seq > 0 {
            assert_eq!(store::fork(store, &name, seq - 1, &id(format!("rescued {n}"))).await, Ok(seq));
        }
        sound.inject("still here").await.unwrap();
        store.delete(&name).await.unwrap();
    }
    assert_in_step(&sound, store).await;
}

async fn a_snapshot_is_only_a_cache(place: &Place) {
    let (store, runtime) = (&place.store, start(place.store.clone()).await);
    let (session, other) = (chat(&runtime, "chat", 4).await, chat(&runtime, "other", 3).await);
    let last = compact(&session).await.end_seq;
    let others_last = compact(&other).await.end_seq;
    let snapshot = async |id| store.snapshot(id).await.unwrap().unwrap().encode();
    let (own, others) = (snapshot(session.id()).await, snapshot(other.id()).await);
    let replace = async |name, record| {
        place.execute(&format!("UPDATE {{snapshots}} SET record = {} WHERE {}", place.blob(record), of(name))).await;
    };

    replace(session.id(), &own[..own.len() / 2]).await;
    assert_in_step(&session, store).await;
    replace(session.id(), &others).await;
    assert_damaged(store::verify(store, session.id()).await, others_last, "disagrees with the log");
    replace(other.id(), &own).await;
    assert_damaged(store::verify(store, other.id()).await, others_last + 1, "the snapshot includes it");

    // A session opens from its snapshot, so only `verify` sees what has happened to the events before it.
    replace(session.id(), &own).await;
    place.execute(&format!("DELETE FROM {{events}} WHERE seq = 2 AND {}", of(session.id()))).await;
    assert_eq!(store::load(store, session.id()).await.unwrap().status().next_seq, last + 1);
    assert_damaged(store::verify(store, session.id()).await, 2, "missing");
}

/// A log that ends with a compaction, and the seq of its summary.
async fn compacted() -> (Vec<Event>, usize) {
    let runtime = start(MemoryStore::new()).await;
    let summary = compact(&chat(&runtime, "chat", 4).await).await.summary_seq;
    (log(runtime.store(), &id("chat")).await.unwrap(), summary as usize)
}

async fn events_out_of_place_are_damage(Place { store, .. }: &Place) {
    let (events, summary) = compacted().await;
    let with = |seq: usize, event| [&events[..seq], &[event], &events[seq + 1..]].concat();
    let without = |seq: usize| with(seq, note(seq as Seq, "in its place"));
    let restart = json!({"compaction/start": {"trigger": "manual", "command": null}});
    for (events, seq, why) in [
        (without(1), 4, "a turn ends that was not open"),
        (without(4), 5, "a turn starts inside another"),
        (without(2), summary + 1, "not on the surface"),
        (without(summary - 1), summary, "a summary is outside its compaction"),
        (without(summary), summary + 1, "a checkpoint has no summary"),
        (without(summary + 1), summary + 1, "not followed by its checkpoint"),
        (with(summary, event(summary as Seq, restart)), summary, "a compaction starts inside another"),
        (events[..=summary].to_vec(), summary + 1, "ends between a summary and its checkpoint"),
    ] {
        put(store, &id(why), &events).await;
        assert_damaged(store::verify(store, &id(why)).await, seq as Seq, why);
        assert_damaged(store::load(store, &id(why)).await, seq as Seq, why);
    }
}

async fn what_a_crash_leaves_open_is_not(Place { store, .. }: &Place) {
    let ((events, summary), runtime) = (compacted().await, start(store.clone()).await);
    for (count, open) in [(3, (Some(1), None)), (summary, (None, Some(summary as Seq - 1)))] {
        let name = id(count.to_string());
        let left_open = async || {
            let verified = store::verify(store, &name).await.unwrap();
            (verified.open_turn, verified.open_compaction)
        };
        put(store, &name, &events[..count]).await;
        assert_eq!(left_open().await, open);
        runtime.session(&name).await.unwrap();
        assert_eq!(left_open().await, (None, None));
    }
}

/// What a failing disk does: whole pages of the file turn to something else.
#[tokio::test]
async fn a_ruined_page_of_sqlite_gives_an_error_and_never_a_shorter_log() {
    let (_folder, path) = crate::support::scratch();
    let (names, mut events) = ([id("first"), id("second")], compacted().await.0);
    // Text that does not compress gives each session pages of its own.
    events.push(crate::support::note(
        events.len() as u64,
        &crate::support::noise(&mut fastrand::Rng::with_seed(1), 20_000),
    ));
    let store = store::SqliteStore::open(&path).await.unwrap();
    for name in &names {
        put(&store, name, &events).await;
    }
    drop(store);
    let (whole, mut spared_one) = (std::fs::read(&path).unwrap(), false);
    for (start, filler) in (0..whole.len()).step_by(4096).flat_map(|start| [(start, 0), (start, 0xff)]) {
        let mut ruined = whole.clone();
        ruined[start..start + 4096].fill(filler);
        std::fs::write(&path, ruined).unwrap();
        let Ok(store) = store::SqliteStore::open_read_only(&path).await else { continue };
        let logs = [log(&store, &names[0]).await, log(&store, &names[1]).await];
        assert!(logs.iter().flatten().all(|read| *read == events));
        assert!(!logs.contains(&Err(StoreError::NoSession)));
        spared_one |= matches!(logs, [Ok(_), Err(StoreError::Damaged { .. })]);
    }
    assert!(spared_one);
}
