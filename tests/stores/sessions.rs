//! Sessions of a real runtime on every store: reopening them, and keeping house.

use std::sync::LazyLock;

use foldlog::{
    Error, EventKind, Message, Seq,
    limits::{ID_BYTES, MESSAGE_BYTES},
    store::{self, MemoryStore, StoreError},
};

use crate::{
    host::{assert_in_step, chat, compact, start},
    support::{Place, id, log, on_every_store},
};

on_every_store!(
    another_runtime_goes_on_where_one_shut_down,
    a_writer_whose_session_was_taken_is_refused,
    another_tenant_cannot_take_a_session_from_its_writer,
    a_fork_at_any_seq_is_sound,
    a_copy_is_the_same_and_replaces_nothing,
    a_deleted_session_starts_afresh,
    ids_and_queries_are_only_data,
    a_message_is_kept_up_to_the_limit_and_refused_past_it,
);

/// On PostgreSQL the second runtime is another owner, so this needs the lease to have been released.
async fn another_runtime_goes_on_where_one_shut_down(place: &Place) {
    let first = start(place.store.clone()).await;
    let session = chat(&first, "chat", 6).await;
    compact(&session).await;
    session.inject("after the snapshot").await.unwrap();
    let (before, events) = (session.view().await.unwrap(), log(&place.store, session.id()).await.unwrap());
    first.shutdown().await;
    assert!(place.store.snapshot(session.id()).await.unwrap().is_some());

    let session = start(place.reopen().await).await.session("chat").await.unwrap();
    let after = session.view().await.unwrap();
    assert_eq!(after.request().unwrap().to_json(), before.request().unwrap().to_json());
    let grown = log(&place.store, session.id()).await.unwrap();
    assert!(matches!(grown.strip_prefix(&events[..]), Some([event]) if event.kind == EventKind::Boundary));
    assert_in_step(&session, &place.store).await;
}

async fn a_writer_whose_session_was_taken_is_refused(Place { store, .. }: &Place) {
    let (first, second) = (start(store.clone()).await, start(store.clone()).await);
    let old = chat(&first, "chat", 1).await;
    let turn = old.begin_turn("kept").await.unwrap();
    let new = second.session("chat").await.unwrap();
    assert_eq!(turn.append(Message::assistant("late")).await, Err(StoreError::Fenced.into()));
    assert_eq!(old.inject("late").await, Err(StoreError::Fenced.into()));
    drop(turn);
    new.inject("new").await.unwrap();
    let view = new.view().await.unwrap();
    assert_eq!(view.surface()[2..].iter().map(|node| node.item.message.text()).collect::<Vec<_>>(), ["kept", "new"]);
    assert_in_step(&new, store).await;

    first.session("chat").await.unwrap();
    old.inject("taken back").await.unwrap();
    assert_eq!(new.inject("late").await, Err(StoreError::Fenced.into()));
    assert_in_step(&old, store).await;
}

async fn a_fork_at_any_seq_is_sound(Place { store, .. }: &Place) {
    let runtime = start(store.clone()).await;
    let session = chat(&runtime, "chat", 4).await;
    let compaction = compact(&session).await;
    session.inject("later").await.unwrap();
    let events = log(store, session.id()).await.unwrap();
    for at in 0..events.len() as Seq {
        let fork = id(format!("fork at {at}"));
        store::fork(store, session.id(), at, &fork).await.unwrap();
        let mut forked = log(store, &fork).await.unwrap();
        assert_eq!(&forked.last_mut().unwrap().fork.take().unwrap().parent, session.id());
        assert!(forked.starts_with(&events[..=at as usize]));
        let verified = store::verify(store, &fork).await.unwrap();
        assert_eq!((verified.open_compaction, verified.compactions), (None, u64::from(at >= compaction.summary_seq)));
        let last = match at {
            _ if at == compaction.id => at + 1,
            _ if (compaction.id..compaction.end_seq).contains(&at) => compaction.end_seq,
            _ => at,
        };
        assert_eq!(verified.events, last + 1);
        assert_in_step(&chat(&runtime, fork.as_str(), 1).await, store).await;
    }
    let past = events.len() as Seq;
    assert_eq!(store::fork(store, session.id(), past, &id("new")).await, Err(Error::UnknownSeq(past)));
    assert_eq!(store::fork(store, &id("none"), 0, &id("new")).await, Err(StoreError::NoSession.into()));
    assert_eq!(log(store, &id("new")).await, Err(StoreError::NoSession));
    assert_eq!(store::fork(store, &id("fork at 0"), 0, session.id()).await, Err(StoreError::Exists.into()));
    assert_eq!(session.inject("its writer was not disturbed").await, Ok(past));
}

async fn a_copy_is_the_same_and_replaces_nothing(place: &Place) {
    let (source, back, store) = (MemoryStore::new(), MemoryStore::new(), &place.store);
    let session = chat(&start(source.clone()).await, "chat", 4).await;
    compact(&session).await;
    let events = log(&source, session.id()).await.unwrap();
    assert_eq!(store::copy(&source, store, session.id()).await, Ok(events.len() as u64));
    assert_eq!(store::copy(&source, store, session.id()).await, Err(StoreError::Exists));
    assert_in_step(&session, store).await;
    store::copy(store, &back, session.id()).await.unwrap();
    assert_eq!(log(&back, session.id()).await, Ok(events));
    assert_in_step(&chat(&start(place.reopen().await).await, "chat", 1).await, store).await;
}

async fn a_deleted_session_starts_afresh(Place { store, .. }: &Place) {
    let runtime = start(store.clone()).await;
    let session = chat(&runtime, "chat", 4).await;
    compact(&session).await;
    runtime.delete("chat").await.unwrap();
    assert_eq!(store.list(None, 10).await, Ok(vec![]));
    assert_eq!(runtime.delete("chat").await, Err(StoreError::NoSession.into()));
    assert_eq!(session.inject("late").await, Err(StoreError::NoSession.into()));
    runtime.session("chat").await.unwrap();
    assert_eq!(session.inject("first").await, Ok(0));
    assert!(store.snapshot(session.id()).await.unwrap().is_none());
    assert_in_step(&session, store).await;
}

async fn ids_and_queries_are_only_data(Place { store, .. }: &Place) {
    let runtime = start(store.clone()).await;
    let texts = ["'); DELETE FROM foldlog_events; --", "100%", "a_c", ".*", "$1", "NULL", "\\"];
    for name in texts {
        let session = runtime.session(name).await.unwrap();
        for text in texts {
            session.inject(format!("1000 abc {}", text.replace('_', "_\0"))).await.unwrap();
        }
        let found = session.search(&name.replace('_', "_\0"), 0, 10).await.unwrap();
        assert_eq!(found.hits.iter().map(|hit| texts[hit.seq as usize]).collect::<Vec<_>>(), [name]);
    }
    assert_eq!(runtime.session("x".repeat(ID_BYTES.max + 1)).await.err(), Some(ID_BYTES.into()));
    for name in ["", "a\0b", "line\n"] {
        assert_eq!(runtime.session(name).await.err(), Some(Error::InvalidId));
    }
    assert_eq!(store.list(None, 100).await.unwrap().len(), texts.len());
}

async fn a_message_is_kept_up_to_the_limit_and_refused_past_it(Place { store, .. }: &Place) {
    static MESSAGES: LazyLock<[Message; 2]> = LazyLock::new(|| {
        let room = MESSAGE_BYTES.max - Message::user("").json().len();
        [room, room + 1].map(|length| Message::user("x".repeat(length)))
    });
    let [largest, too_large] = &*MESSAGES;
    let session = start(store.clone()).await.session("chat").await.unwrap();
    assert_eq!(session.inject(too_large.clone()).await, Err(MESSAGE_BYTES.into()));
    assert_eq!(session.inject(largest.clone()).await, Ok(0));
    assert_eq!(log(store, session.id()).await.unwrap()[0].message().unwrap().1, largest);
}

async fn another_tenant_cannot_take_a_session_from_its_writer(place: &Place) {
    let session = start(place.store.clone()).await.tenant_session("acme", "chat").await.unwrap();
    let turn = session.begin_turn("Hello.").await.unwrap();
    let before = log(&place.store, session.id()).await.unwrap();

    let other = start(place.store.clone()).await;
    assert_eq!(other.tenant_session("another", "chat").await.err(), Some(Error::WrongTenant));
    assert_eq!(log(&place.store, session.id()).await.unwrap(), before);
    turn.append(Message::assistant("Still here.")).await.unwrap();
}
