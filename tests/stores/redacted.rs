//! A redacted text stays away: from shortened copies, from later messages, and from every session.

use foldlog::{
    Api, Error, Event, Header, Message, ModelTool, Preset, Pruner, Route, Settings, ToolCall,
    store::{self, StoreError},
};
use serde_json::json;

use crate::{
    host::{WINDOW, assert_in_step, builder, chat, compact, start, words},
    support::{Place, id, log, on_every_store},
};

on_every_store!(
    a_redacted_text_is_not_stored_again,
    no_part_of_it_is_left_in_a_shortened_copy,
    the_ledger_is_no_session_of_the_hosts,
);

const SECRET: &str = "Zq7x/KEY-0a1b2c3d4e5f6g7h8i9j-Wv5u-ENDS";
const LEDGER: &str = "foldlog:forgotten";

/// Whether an event has this many bytes in a row of the secret.
fn has_run(event: &Event, length: usize) -> bool {
    let record = event.encode();
    SECRET.as_bytes().windows(length).any(|run| record.windows(length).any(|window| window == run))
}

fn call(id: &str, name: &str, input: serde_json::Value) -> Message {
    let call = json!({"type": "tool_use", "id": id, "name": name, "input": input});
    Message::from_value(&json!({"role": "assistant", "content": [call]})).unwrap()
}

fn header() -> Header {
    Header::new(Route::new(Api::Anthropic, "test", "model").window(10 * WINDOW)).model_tools(ModelTool::RECALL)
}

async fn a_redacted_text_is_not_stored_again(Place { store, .. }: &Place) {
    let runtime = start(store.clone()).await;
    let session = runtime.session("chat").await.unwrap();
    let first = session.steer(format!("Use {SECRET}.")).await.unwrap();
    session.redact(SECRET).await.unwrap();
    runtime.shutdown().await;

    let session = start(store.clone()).await.session("chat").await.unwrap();
    for _ in 0..2 {
        session.set_header(header().system(SECRET)).await.unwrap();
    }
    session.pin_text(SECRET).await.unwrap();
    let turn = session.begin_turn(format!("Use {SECRET}.")).await.unwrap();
    let thinking = json!({"type": "thinking", "thinking": SECRET, "signature": "c2lnbmVk"});
    let sign = json!({"type": "tool_use", "id": "1", "name": "sign", "input": {"key": SECRET}});
    turn.append(Message::from_value(&json!({"role": "assistant", "content": [thinking, sign]})).unwrap())
        .await
        .unwrap();
    turn.append(Message::tool_result(Api::Anthropic, "1", SECRET.replace('/', r"\/"))).await.unwrap();
    let request = turn.pre_step().await.unwrap().to_json();
    assert!(request.contains(r#"{"key":"[redacted]"}"#) && !request.contains("KEY") && !request.contains("c2lnbmVk"));

    let events = log(store, session.id()).await.unwrap();
    assert!(!events.iter().chain(&log(store, &id(LEDGER)).await.unwrap()).any(|event| has_run(event, 6)));
    assert_eq!(events[first as usize].message(), events[turn.id() as usize + 1].message());
    assert_eq!(events.iter().filter(|event| event.kind.name() == "request/header").count(), 1);
    assert_in_step(&session, store).await;
}

async fn no_part_of_it_is_left_in_a_shortened_copy(Place { store, .. }: &Place) {
    let (mut settings, mut pruner) = (Settings::preset(Preset::Default), Pruner::default());
    (pruner.threshold_chars, pruner.head_chars, pruner.tail_chars) = (600, 200, 100);
    settings.pruner = Some(pruner);
    let session = builder(store.clone()).settings(settings).start().await.unwrap().session("chat").await.unwrap();
    session.set_header(header()).await.unwrap();
    let turn = session.begin_turn("Read them.").await.unwrap();
    // The pruner's cuts, and the ends of what a search quotes, fall in the secret at one place after another.
    for n in (0..200).step_by(7) {
        let result = format!("{}{SECRET}{}{SECRET}{}", ".".repeat(n), words("x").repeat(2), ".".repeat(n / 2));
        turn.append(call(&format!("r{n}"), "read", json!({ "n": n }))).await.unwrap();
        turn.append(Message::tool_result(Api::Anthropic, &format!("r{n}"), format!("needle{result}"))).await.unwrap();
    }
    assert!(session.prune().await.unwrap() > 0);
    turn.append(call("s", "recall_search", json!({"query": "needle"}))).await.unwrap();
    let found = turn.dispatch(&ToolCall::new("s", "recall_search", r#"{"query":"needle"}"#)).await.unwrap();
    turn.append(found.unwrap()).await.unwrap();
    turn.append(Message::assistant(words("done"))).await.unwrap();
    turn.end().await.unwrap();
    compact(&session).await;
    session.undo(true).await.unwrap();
    let own_part = session.steer(&SECRET[..20]).await.unwrap();

    session.redact(SECRET).await.unwrap();
    let events = log(store, session.id()).await.unwrap();
    let holding: Vec<_> = events.iter().filter(|event| has_run(event, 6)).map(|event| event.seq).collect();
    assert_eq!(holding, [own_part], "only the user's own message keeps a part");
    assert_in_step(&session, store).await;
}

#[tokio::test]
async fn every_session_is_redacted_though_one_is_damaged() {
    let place = Place::sqlite().await.unwrap();
    let (store, runtime) = (&place.store, start(place.store.clone()).await);
    chat(&runtime, "a-damaged", 1).await;
    place.execute(&format!("UPDATE {{events}} SET record = {} WHERE seq = 1", place.blob(b"x"))).await;
    for name in ["b", "c"] {
        chat(&runtime, name, 1).await.inject(SECRET).await.unwrap();
    }
    let clean = chat(&runtime, "clean", 1).await;

    let outcomes = store::redact_all(store, SECRET).await.unwrap();
    assert_eq!(outcomes.iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>(), ["a-damaged", "b", "c"]);
    assert!(matches!(outcomes[0].1, Err(Error::Store(StoreError::Damaged { seq: 1, .. }))));
    for (name, outcome) in &outcomes[1..] {
        assert_eq!(outcome.as_ref().unwrap().replaced, 1);
        assert!(!log(store, name).await.unwrap().iter().any(|event| has_run(event, 6)));
    }
    clean.inject("Its writer goes on.").await.unwrap();
}

async fn the_ledger_is_no_session_of_the_hosts(Place { store, .. }: &Place) {
    let runtime = start(store.clone()).await;
    for name in ["a", "z"] {
        chat(&runtime, name, 1).await.redact(SECRET).await.unwrap();
    }
    assert_eq!(log(store, &id(LEDGER)).await.unwrap().len(), 1);
    assert_eq!(store.list(Some(&id("a")), 1).await.unwrap()[0].id, id("z"));
    assert_eq!(store::totals(store).await.unwrap()[0].sessions, 2);
    assert_eq!(runtime.session(LEDGER).await.err(), Some(Error::InvalidId));
    assert_eq!(runtime.delete(LEDGER).await, Err(Error::InvalidId));
    assert_eq!(store::redact(store, &id(LEDGER), "tenant").await, Err(Error::InvalidId));
    assert_eq!(store::fork(store, &id("a"), 0, &id(LEDGER)).await, Err(Error::InvalidId));
}
