//! The version of the format: when a store is raised, and what a later release's records do.

use foldlog::{
    Purpose,
    store::{self, StoreError},
};
use serde_json::json;

use crate::support::{Place, VERSION, event, id, log, note, notes, on_every_database, put};

on_every_database!(
    a_new_store_and_its_records_have_one_version,
    a_store_is_raised_only_by_opening_it_to_write,
    a_record_of_a_later_version_is_not_damage,
    a_logged_keep_warm_call_stays_on_the_bill,
);

async fn a_new_store_and_its_records_have_one_version(place: &Place) {
    assert_eq!(place.version().await, VERSION);
    assert_eq!(notes(0..1)[0].encode()[0], VERSION);
}

async fn a_store_is_raised_only_by_opening_it_to_write(place: &Place) {
    put(&place.store, &id("old"), &notes(0..3)).await;
    for earlier in 1..VERSION {
        place.set_version(earlier).await;
        let reader = store::open_read_only(&place.location).await.unwrap();
        assert_eq!(log(&reader, &id("old")).await.unwrap(), notes(0..3));
        assert_eq!(place.version().await, earlier);

        // Several processes may be upgraded at once.
        let writers = futures_util::future::join_all((0..4).map(|_| place.reopen())).await;
        assert_eq!(place.version().await, VERSION);
        assert_eq!(log(&writers[0], &id("old")).await.unwrap(), notes(0..3));
    }
}

async fn a_record_of_a_later_version_is_not_damage(place: &Place) {
    put(&place.store, &id("s"), &notes(0..2)).await;
    let payload = b"anything";
    let checksum = crc32fast::hash(&[&[VERSION + 1], &payload[..]].concat()).to_be_bytes();
    let record = place.blob(&[&[VERSION + 1], &checksum[..], payload].concat());
    place.execute(&format!("UPDATE {{events}} SET record = {record} WHERE seq = 1")).await;
    assert_eq!(
        store::verify(&place.store, &id("s")).await,
        Err(StoreError::Newer { found: (VERSION + 1).into(), supported: VERSION.into() })
    );
}

async fn a_logged_keep_warm_call_stays_on_the_bill(place: &Place) {
    let usage = json!({"prompt_tokens": 900, "cached_tokens": 900, "completion_tokens": 1});
    let spend = json!({"spend": {"purpose": "keep_warm", "provider": "test", "model": "model", "usage": usage}});
    put(&place.store, &id("s"), &[note(0, "before"), event(1, spend), note(2, "after")]).await;
    let view = store::load(&place.reopen().await, &id("s")).await.unwrap();
    let [charge] = view.bill().charges() else { panic!("{:?}", view.bill()) };
    assert_eq!((charge.purpose, charge.usage.cached_tokens), (Purpose::KeepWarm, 900));
}
