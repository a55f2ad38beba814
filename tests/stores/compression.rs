//! Headers that are stored as their difference from an earlier one.

use foldlog::{
    Event, EventKind, Header, Seq, Session,
    store::{self, MemoryStore, StoreError},
};

use crate::{
    host::{header, start},
    support::{Place, id, log, noise, on_every_database},
};

on_every_database!(
    what_a_header_repeats_is_stored_once_and_any_event_can_be_read,
    redacting_one_header_leaves_the_others_readable,
    damage_to_a_header_is_named_by_those_that_need_it,
);

const PROMPT_BYTES: usize = 10_000;
const SECRET: &str = "vault/Zq7xKEY.pem";

/// One of several long system prompts, after a line that changes.
fn prompt(number: u64, line: &str) -> Header {
    header().system(line).system(noise(&mut fastrand::Rng::with_seed(number), PROMPT_BYTES))
}

async fn open(place: &Place) -> Session {
    start(place.store.clone()).await.session("chat").await.unwrap()
}

async fn set_all(session: &Session, headers: impl IntoIterator<Item = Header>) {
    for header in headers {
        session.set_header(header).await.unwrap();
        session.inject("Between two headers.").await.unwrap();
    }
}

fn clocked(number: u64) -> impl Iterator<Item = Header> {
    (0..20).map(move |second| prompt(number, &format!("It is second {second}.")))
}

fn kinds(events: &[Event]) -> Vec<&EventKind> {
    events.iter().map(|event| &event.kind).collect()
}

async fn what_a_header_repeats_is_stored_once_and_any_event_can_be_read(place: &Place) {
    let (store, name) = (&place.store, id("chat"));
    let plain = start(MemoryStore::new()).await;
    for session in [open(place).await, plain.session("chat").await.unwrap()] {
        set_all(&session, clocked(1).chain(clocked(2))).await;
    }
    // Each of the two prompts once, and less than that for the other 78 events.
    assert!(store.size(&name).await.unwrap() < 3 * PROMPT_BYTES as u64);

    let events = log(plain.store(), &name).await.unwrap();
    for from in 0..events.len() {
        let read = store.read(&name, from as Seq, 5).await.unwrap();
        assert!(kinds(&read) == kinds(&events[from..events.len().min(from + 5)]), "from {from}");
    }
    assert!(kinds(&store.read(&name, 1, 100).await.unwrap()) == kinds(&events[1..]));
}

async fn redacting_one_header_leaves_the_others_readable(place: &Place) {
    let session = open(place).await;
    set_all(&session, [prompt(1, SECRET)].into_iter().chain(clocked(1))).await;
    let before = log(&place.store, session.id()).await.unwrap();
    assert_eq!(session.redact(SECRET).await.unwrap().events, [0]);
    set_all(&session, clocked(1)).await;

    let after = log(&place.reopen().await, session.id()).await.unwrap();
    assert!(after[1..before.len()] == before[1..]);
    assert!(!serde_json::to_string(&after).unwrap().contains(SECRET));
    store::verify(&place.store, session.id()).await.unwrap();
}

async fn damage_to_a_header_is_named_by_those_that_need_it(place: &Place) {
    let session = open(place).await;
    set_all(&session, clocked(1).take(2)).await;
    place.execute("DELETE FROM {events} WHERE seq = 0").await;
    let read = place.store.read(session.id(), 2, 1).await;
    assert!(
        matches!(&read, Err(StoreError::Damaged { seq: 2, reason }) if reason.contains("earlier header")),
        "{read:?}"
    );

    // The next header does not depend on the lost one.
    set_all(&session, [prompt(1, "Later.")]).await;
    assert_eq!(place.store.read(session.id(), 4, 2).await.unwrap().len(), 2);
}
