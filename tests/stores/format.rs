//! The version of the format: when a store is raised, and what a later release's records do.

use foldlog::{
    Event, Purpose, Seq,
    store::{self, StoreError},
};
use serde_json::json;

use crate::support::{Place, event, id, log, note, notes, on_every_database, put};

on_every_database!(
    a_store_is_raised_by_the_first_record_that_needs_it,
    an_append_that_fails_raises_nothing,
    a_record_of_a_later_version_is_not_damage,
    a_logged_keep_warm_call_stays_on_the_bill,
);

pub fn of_version_2(seq: Seq) -> Event {
    event(seq, json!({"note": {"name": "rating", "data": {"stars": 5}}}))
}

async fn a_store_is_raised_by_the_first_record_that_needs_it(place: &Place) {
    put(&place.store, &id("old"), &notes(0..3)).await;
    place.reopen().await;
    assert_eq!(place.version().await, 1);

    let events = [note(0, "before"), of_version_2(1), note(2, "after")];
    assert_eq!(events.each_ref().map(|event| event.encode()[0]), [1, 2, 1]);
    put(&place.store, &id("new"), &events).await;
    put(&place.store, &id("later"), &notes(0..1)).await;
    assert_eq!(place.version().await, 2);
    let store = place.reopen().await;
    assert_eq!(log(&store, &id("old")).await.unwrap(), notes(0..3));
    assert_eq!(log(&store, &id("new")).await.unwrap(), events);
}

async fn an_append_that_fails_raises_nothing(place: &Place) {
    let (store, name) = (&place.store, id("s"));
    let stale = store.acquire(&name).await.unwrap();
    let epoch = store.acquire(&name).await.unwrap();
    assert_eq!(store.append(&name, stale, &[of_version_2(0)], None).await, Err(StoreError::Fenced));
    assert_eq!(store.append(&name, epoch, &[of_version_2(1)], None).await, Err(StoreError::Conflict));
    // A row in the way fails the transaction after it has begun to write.
    place.execute(&format!("INSERT INTO {{events}} SELECT key, 0, {} FROM {{sessions}}", place.blob(b"x"))).await;
    store.append(&name, epoch, &[of_version_2(0)], None).await.unwrap_err();
    assert_eq!(place.version().await, 1);
}

async fn a_record_of_a_later_version_is_not_damage(place: &Place) {
    put(&place.store, &id("s"), &notes(0..2)).await;
    let payload = b"anything";
    let checksum = crc32fast::hash(&[&[3], &payload[..]].concat()).to_be_bytes();
    let record = place.blob(&[&[3], &checksum[..], payload].concat());
    place.execute(&format!("UPDATE {{events}} SET record = {record} WHERE seq = 1")).await;
    assert_eq!(store::verify(&place.store, &id("s")).await, Err(StoreError::Newer { found: 3, supported: 2 }));
}

async fn a_logged_keep_warm_call_stays_on_the_bill(place: &Place) {
    let usage = json!({"prompt_tokens": 900, "cached_tokens": 900, "completion_tokens": 1});
    let spend = json!({"spend": {"purpose": "keep_warm", "provider": "test", "model": "model", "usage": usage}});
    put(&place.store, &id("s"), &[note(0, "before"), event(1, spend), note(2, "after")]).await;
    let view = store::load(&place.reopen().await, &id("s")).await.unwrap();
    let [charge] = view.bill().charges() else { panic!("{:?}", view.bill()) };
    assert_eq!((charge.purpose, charge.usage.cached_tokens), (Purpose::KeepWarm, 900));
}
