//! What the `Store` trait promises.

use foldlog::{
    Seq,
    store::{SessionInfo, StoreError},
};
use futures_util::future::join_all;

use crate::support::{Place, id, log, note, notes, on_every_store, put};

on_every_store!(
    what_is_appended_is_read_back,
    an_append_must_continue_the_log,
    the_newest_epoch_alone_may_write,
    a_deleted_session_is_gone_and_its_writer_fenced,
    sessions_are_listed_in_pages_by_their_bytes,
    ids_are_only_data,
    a_refusal_does_not_fail_its_neighbours,
    of_racing_appends_one_wins,
    large_records_come_back_whole,
);

async fn what_is_appended_is_read_back(Place { store, .. }: &Place) {
    let chat = id("chat");
    assert_eq!(store.read(&chat, 0, 10).await, Err(StoreError::NoSession));
    assert!(store.snapshot(&chat).await.unwrap().is_none());
    let epoch = store.acquire(&chat).await.unwrap();
    assert_eq!(store.read(&chat, 0, 10).await, Ok(vec![]));
    for seqs in [0..1, 1..1, 1..700] {
        store.append(&chat, epoch, &notes(seqs), None).await.unwrap();
    }
    assert_eq!(log(store, &chat).await, Ok(notes(0..700)));
    assert_eq!(store.read(&chat, 5, 3).await, Ok(notes(5..8)));
    assert_eq!(store.read(&chat, 698, usize::MAX).await, Ok(notes(698..700)));
    for (from, limit) in [(700, 1), (Seq::MAX, usize::MAX), (3, 0)] {
        assert_eq!(store.read(&chat, from, limit).await, Ok(vec![]));
    }
}

async fn an_append_must_continue_the_log(Place { store, .. }: &Place) {
    let chat = id("chat");
    let epoch = store.acquire(&chat).await.unwrap();
    store.append(&chat, epoch, &notes(0..2), None).await.unwrap();
    for events in [notes(0..2), notes(1..4), notes(3..4), vec![note(2, "next"), note(4, "after a gap")]] {
        assert_eq!(store.append(&chat, epoch, &events, None).await, Err(StoreError::Conflict));
    }
    assert_eq!(log(store, &chat).await, Ok(notes(0..2)));
}

async fn the_newest_epoch_alone_may_write(Place { store, .. }: &Place) {
    let chat = id("chat");
    let old = store.acquire(&chat).await.unwrap();
    let new = store.acquire(&chat).await.unwrap();
    assert_eq!(store.append(&chat, old, &notes(0..1), None).await, Err(StoreError::Fenced));
    assert_eq!(store.append(&chat, old, &[], None).await, Err(StoreError::Fenced));
    assert_eq!(store.append(&id("other"), new, &notes(0..1), None).await, Err(StoreError::Fenced));
    store.release(&chat, old).await.unwrap();
    assert_eq!(store.append(&chat, new, &notes(0..1), None).await, Ok(()));
}

async fn a_deleted_session_is_gone_and_its_writer_fenced(Place { store, .. }: &Place) {
    let (chat, other) = (id("chat"), id("other"));
    put(store, &other, &notes(0..2)).await;
    let epoch = store.acquire(&chat).await.unwrap();
    store.append(&chat, epoch, &notes(0..3), None).await.unwrap();
    store.delete(&chat).await.unwrap();
    assert_eq!(store.delete(&chat).await, Err(StoreError::NoSession));
    assert_eq!(log(store, &chat).await, Err(StoreError::NoSession));
    assert_eq!(store.append(&chat, epoch, &notes(3..4), None).await, Err(StoreError::Fenced));

    store.acquire(&chat).await.unwrap();
    assert_eq!(store.append(&chat, epoch, &notes(0..1), None).await, Err(StoreError::Fenced));
    assert_eq!(log(store, &chat).await, Ok(vec![]));
    assert_eq!(log(store, &other).await, Ok(notes(0..2)));
}

async fn sessions_are_listed_in_pages_by_their_bytes(Place { store, .. }: &Place) {
    for (name, events) in [("b", 2), ("é", 1), ("B", 0), ("a", 3), ("_", 1)] {
        put(store, &id(name), &notes(0..events)).await;
    }
    let line = |name, events, updated_ms| SessionInfo::new(id(name), events, updated_ms);
    assert_eq!(store.list(None, 3).await, Ok(vec![line("B", 0, 0), line("_", 1, 1000), line("a", 3, 1002)]));
    assert_eq!(store.list(Some(&id("a")), usize::MAX).await, Ok(vec![line("b", 2, 1001), line("é", 1, 1000)]));
    assert_eq!(store.list(Some(&id("é")), 3).await, Ok(vec![]));
}

async fn ids_are_only_data(Place { store, .. }: &Place) {
    let longest = "é".repeat(128);
    let names =
        ["'; DROP TABLE events; --", "%", "../up", "1", "01", "1.0", "chat", "Chat", "chat ", "{\"\\}", &longest];
    for name in names {
        put(store, &id(name), &[note(0, name)]).await;
    }
    store.delete(&id("%")).await.unwrap();
    for name in names.into_iter().filter(|name| *name != "%") {
        assert_eq!(log(store, &id(name)).await, Ok(vec![note(0, name)]));
    }
}

async fn a_refusal_does_not_fail_its_neighbours(Place { store, .. }: &Place) {
    join_all((0..1000).map(async |n| {
        let chat = id(n.to_string());
        let epoch = store.acquire(&chat).await.unwrap();
        let (epoch, events, outcome) = match n % 4 {
            0 => (epoch - 1, notes(0..2), Err(StoreError::Fenced)),
            1 => (epoch, notes(1..2), Err(StoreError::Conflict)),
            _ => (epoch, vec![note(0, chat.as_str()), note(1, "more")], Ok(())),
        };
        assert_eq!(store.append(&chat, epoch, &events, None).await, outcome);
        assert_eq!(log(store, &chat).await, Ok(if outcome.is_ok() { events } else { vec![] }));
    }))
    .await;
}

async fn of_racing_appends_one_wins(Place { store, .. }: &Place) {
    let chat = id("chat");
    let epoch = store.acquire(&chat).await.unwrap();
    let rivals: Vec<_> = (0..20).map(|n| vec![note(0, &n.to_string()), note(1, &n.to_string())]).collect();
    let outcomes = join_all(rivals.iter().map(|events| store.append(&chat, epoch, events, None))).await;
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Err(StoreError::Conflict)).count(), 19);
    let winner = outcomes.iter().position(Result::is_ok).unwrap();
    assert_eq!(log(store, &chat).await.unwrap(), rivals[winner]);
}

async fn large_records_come_back_whole(Place { store, .. }: &Place) {
    let events: Vec<_> =
        [9 << 20, 1, 3 << 20, 0].iter().zip(0..).map(|(&len, seq)| note(seq, &"\0".repeat(len))).collect();
    put(store, &id("chat"), &events).await;
    assert!(log(store, &id("chat")).await.unwrap() == events);
}
