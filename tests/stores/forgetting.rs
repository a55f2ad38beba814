//! Redaction and retention.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use foldlog::{
    Api, CancellationToken, Error, Event, EventKind, Header, Message, Route, Runtime, RuntimeMessage, SessionRequest,
    Settings, Summarizer, Summary, SummaryCall, SummaryError, Tenant, async_trait,
    provider::Profile,
    ractor::call,
    store::{self, MemoryStore, SqliteStore, Store, StoreError},
};
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    host::{WINDOW, assert_in_step, builder, chat, start, words},
    support::{Place, event, eventually, id, log, noise, note, notes, on_every_store, put, scratch},
    traces::Traces,
};

on_every_store!(
    a_text_is_redacted_from_everything_and_the_turn_goes_on,
    redacting_a_stored_session_fences_its_writer_only_if_the_text_is_there,
    only_old_sessions_expire,
    what_another_process_deleted_stays_deleted,
    the_size_is_that_of_the_records,
    even_the_shortest_run_expires_sessions_if_it_is_set_to,
);

const SECRET: &str = "vault/Zq7xKEY.pem";
/// The part of it that no escape changes.
const CORE: &str = "Zq7xKEY";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn thinking(then: serde_json::Value) -> Message {
    let thinking = json!({"type": "thinking", "thinking": "One step more.", "signature": "c2lnbmVk"});
    Message::from_value(&json!({"role": "assistant", "content": [thinking, then]})).unwrap()
}

async fn a_text_is_redacted_from_everything_and_the_turn_goes_on(Place { store, .. }: &Place) {
    // With no summarizer, the digest quotes the user.
    let runtime = Runtime::builder().store(store.clone()).counter(|text: &str| text.len() as u64 / 4);
    let session = runtime.start().await.unwrap().session("chat").await.unwrap();
    let route = Route::new(Api::Anthropic, "test", "model").window(10 * WINDOW);
    session.set_header(Header::new(route).system(format!("Sign with {SECRET}."))).await.unwrap();
    session.pin_text(SECRET).await.unwrap();
    let call = |id, name, input| thinking(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
    let turn = session.begin_turn(format!("Use {SECRET}.")).await.unwrap();
    turn.append(call("1", "read", json!({"path": SECRET}))).await.unwrap();
    turn.append(Message::tool_result(Api::Anthropic, "1", words(r"vault\/Zq7xKEY.pem").repeat(20))).await.unwrap();
    turn.append(call("2", "todo_write", json!({"todos": [{"content": SECRET, "status": "pending"}]}))).await.unwrap();
    turn.append(Message::tool_result(Api::Anthropic, "2", "Noted.")).await.unwrap();
    turn.append(Message::assistant(words("done"))).await.unwrap();
    turn.end().await.unwrap();
    let compact =
        async || session.compact_command(SECRET, &CancellationToken::new()).await.unwrap().compaction.unwrap();
    compact().await;
    session.undo(false).await.unwrap();
    compact().await;
    let turn = session.begin_turn("Go on.").await.unwrap();
    turn.pre_step().await.unwrap();
    turn.append(thinking(json!({"type": "text", "text": "Going."}))).await.unwrap();
    session.steer("And then?").await.unwrap();
    assert!(turn.pre_step().await.unwrap().to_json().contains("c2lnbmVk"));

    let holding = |events: Vec<Event>| events.into_iter().filter(|event| has(&event.encode(), CORE));
    let before: Vec<_> = holding(log(store, session.id()).await.unwrap()).collect();
    for kind in ["request/header", "pin", "message", "todos", "command/run", "checkpoint", "compaction/undo"] {
        assert!(before.iter().any(|event| event.kind.name() == kind), "{kind}");
    }
    let done = session.redact(SECRET).await.unwrap();
    assert_eq!(done.events, before.iter().map(|event| event.seq).collect::<Vec<_>>());
    let events = log(store, session.id()).await.unwrap();
    assert_eq!(events.last().unwrap().kind, EventKind::Redaction(done));
    assert_eq!(holding(events).count(), 0);
    assert!(!has(&store.snapshot(session.id()).await.unwrap().unwrap().encode(), CORE));
    assert!(session.search(CORE, 0, 1).await.unwrap().hits.is_empty());

    let request = turn.pre_step().await.unwrap().to_json();
    assert!(request.contains("Sign with [redacted].") && !request.contains(CORE) && !request.contains("c2lnbmVk"));
    turn.append(Message::assistant("Done.")).await.unwrap();
    turn.end().await.unwrap();
    session.undo(true).await.unwrap();
    assert!(!session.view().await.unwrap().request().unwrap().to_json().contains(CORE));
    assert_in_step(&session, store).await;
}

async fn redacting_a_stored_session_fences_its_writer_only_if_the_text_is_there(Place { store, .. }: &Place) {
    let session = chat(&start(store.clone()).await, "chat", 2).await;
    put(store, &id("other"), &[note(0, SECRET)]).await;
    assert!(store::redact(store, session.id(), SECRET).await.unwrap().events.is_empty());
    let seq = session.inject(SECRET).await.unwrap();
    assert_eq!(store::redact(store, session.id(), SECRET).await.unwrap().events, [seq]);
    assert_eq!(session.inject("late").await, Err(StoreError::Fenced.into()));
    store::verify(store, session.id()).await.unwrap();
    assert_eq!(log(store, &id("other")).await.unwrap(), [note(0, SECRET)]);
    assert_eq!(store::redact(store, &id("none"), SECRET).await, Err(StoreError::NoSession.into()));
}

#[tokio::test]
async fn no_file_of_sqlite_keeps_a_redacted_text() {
    let (_folder, path) = scratch();
    let store = SqliteStore::open(&path).await.unwrap();
    // Sessions share pages, so deleting some makes SQLite move the rows of the others.
    let mut random = fastrand::Rng::with_seed(1);
    let mut writers = Vec::new();
    for name in ["chat", "a", "b", "c", "d"].map(id) {
        writers.push((store.acquire(&name).await.unwrap(), name));
    }
    for seq in 0..150 {
        let appends = writers.iter().map(|(epoch, name)| {
            let bytes = random.usize(..600);
            let text = noise(&mut random, bytes) + if name.as_str() == "chat" { SECRET } else { "" };
            let store = &store;
            async move { store.append(name, *epoch, &[note(seq, &text)], None).await }
        });
        futures_util::future::try_join_all(appends).await.unwrap();
    }
    for name in ["a", "b", "c"] {
        store.delete(&id(name)).await.unwrap();
    }
    let before = Traces::of(&path, "chat");
    assert!(before.are_on_disk(&path));
    assert_eq!(store::redact(&store, &id("chat"), SECRET).await.unwrap().replaced, 150);
    assert!(!before.without_what_stays(&path).are_on_disk(&path));
}

/// Answers with the secret, once it is told to.
#[derive(Clone, Default)]
struct Quoting {
    asked: Arc<Mutex<bool>>,
    answer: Arc<Notify>,
}

#[async_trait]
impl Summarizer for Quoting {
    fn profile(&self) -> Profile {
        Profile::new("test", "model")
    }

    async fn summarize(&self, _: SummaryCall) -> Result<Summary, SummaryError> {
        *self.asked.lock().unwrap() = true;
        self.answer.notified().await;
        Ok(Summary::new(words(SECRET)))
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_in_flight_does_not_bring_the_text_back() {
    let (store, model) = (MemoryStore::new(), Quoting::default());
    let runtime = Runtime::builder().store(store.clone()).summarizer(model.clone());
    let runtime = runtime.counter(|text: &str| text.len() as u64 / 4).start().await.unwrap();
    let session = chat(&runtime, "chat", 0).await;
    let turn = session.begin_turn(SECRET).await.unwrap();
    while !*model.asked.lock().unwrap() {
        turn.append(Message::assistant(words("answer"))).await.unwrap();
        session.steer("More.").await.unwrap();
        turn.pre_step().await.unwrap();
    }
    // The summary is ready, and is committed as soon as the turn has ended: just behind the redaction.
    model.answer.notify_one();
    let (done, ended) = tokio::join!(session.redact(SECRET), turn.end());
    done.and(ended.map(|()| foldlog::Redaction::default())).unwrap();
    session.settle().await;
    assert!(!log(&store, session.id()).await.unwrap().iter().any(|event| has(&event.encode(), CORE)));
    assert_in_step(&session, &store).await;
}

async fn only_old_sessions_expire(Place { store, .. }: &Place) {
    let runtime = start(store.clone()).await;
    chat(&runtime, "new", 1).await;
    runtime.session("empty").await.unwrap();
    for name in ["old", "older"] {
        put(store, &id(name), &notes(0..2)).await;
    }
    store::fork(store, &id("old"), 1, &id("fork")).await.unwrap();
    let names = |sessions: Vec<store::SessionInfo>| sessions.iter().map(|it| it.id.to_string()).collect::<Vec<_>>();
    put(store, &id("imported"), &notes(0..2)).await;
    store::mark_imported(store, &id("imported")).await.unwrap();
    assert_eq!(names(store::expired(store, DAY).await.unwrap()), ["old", "older"]);
    assert_eq!(store::expire(store, Duration::MAX).await, Ok(vec![]));
    assert_eq!(store.delete_unchanged(&id("old"), 1).await, Err(StoreError::Conflict));
    assert_eq!(store.delete_unchanged(&id("none"), 1).await, Err(StoreError::NoSession));

    assert_eq!(names(runtime.expire(DAY).await.unwrap()), ["old", "older"]);
    put(store, &id("ancient"), &notes(0..1)).await;
    assert_eq!(names(store::expire(store, DAY).await.unwrap()), ["ancient"]);
    assert_eq!(names(store.list(None, 10).await.unwrap()), ["empty", "fork", "imported", "new"]);
}

async fn what_another_process_deleted_stays_deleted(place: &Place) {
    let runtime = builder(place.store.clone()).idle_timeout(Duration::from_millis(1)).start().await.unwrap();
    let late = chat(&runtime, "late", 1).await;
    let _reopened = chat(&runtime, "reopened", 1).await;
    eventually(async || (runtime.stats().live_sessions == 0).then_some(())).await;
    let other = place.reopen().await;
    for name in ["late", "reopened"] {
        other.delete(&id(name)).await.unwrap();
    }
    assert_eq!(late.inject("late").await, Err(StoreError::NoSession.into()));
    assert_eq!(late.status().await.unwrap().nodes, 0);
    assert_eq!(other.list(None, 10).await, Ok(vec![]));
    assert_eq!(runtime.session("reopened").await.unwrap().inject("first").await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_late_message_is_refused_even_after_the_session_was_put_away() {
    let runtime = start(MemoryStore::new()).await;
    drop(chat(&runtime, "chat", 1).await);
    runtime.delete("chat").await.unwrap();
    tokio::time::sleep(DAY / 24).await;
    let inject = |reply| RuntimeMessage::new(id("chat"), SessionRequest::Inject("late".into(), reply));
    assert_eq!(call!(runtime.actor(), inject).unwrap(), Err(Error::Store(StoreError::NoSession)));
    assert_eq!(runtime.store().list(None, 10).await, Ok(vec![]));
    runtime.session("chat").await.unwrap();
    assert_eq!(call!(runtime.actor(), inject).unwrap(), Ok(0));
}

async fn the_size_is_that_of_the_records(place: &Place) {
    let store = &place.store;
    let events = [note(0, &noise(&mut fastrand::Rng::with_seed(1), 10_000)), event(1, json!("safe-point"))];
    put(store, &id("chat"), &events).await;
    let bytes = store.size(&id("chat")).await.unwrap();
    // A letter or digit holds six bits.
    assert!(if place.location.is_empty() { 10_000..10_200 } else { 7_400..8_000 }.contains(&bytes), "{bytes}");
    assert_eq!(store.size(&id("none")).await, Err(StoreError::NoSession));

    store::fork(store, &id("chat"), 1, &id("fork")).await.unwrap();
    let with_snapshot = store.size(&id("fork")).await.unwrap();
    assert!(with_snapshot > bytes + 200);
    let totals = store::totals(store).await.unwrap();
    assert_eq!((totals[0].sessions, totals[0].bytes), (2, bytes + with_snapshot));
    // Redacting from every session makes the ledger, which is no session.
    store::redact_all(store, SECRET).await.unwrap();
    let footprint = place.reopen().await.footprint().await.unwrap();
    assert!(footprint.sessions == 2 && footprint.bytes >= totals[0].bytes, "{footprint:?}");
}

fn expiring() -> Settings {
    Settings::from_toml("expireAfterDays = 30").unwrap()
}

async fn even_the_shortest_run_expires_sessions_if_it_is_set_to(Place { store, .. }: &Place) {
    put(store, &id("old"), &notes(0..2)).await;
    let runtime = start(store.clone()).await;
    chat(&runtime, "new", 1).await;
    assert!(matches!(runtime.set_tenant("acme", Tenant::new().settings(expiring())), Err(Error::Settings(_))));
    runtime.shutdown().await;
    assert_eq!(store.list(None, 10).await.unwrap().len(), 2);

    builder(store.clone()).settings(expiring()).start().await.unwrap().shutdown().await;
    assert_eq!(store.list(None, 10).await.unwrap().iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_running_runtime_goes_on_expiring_sessions() {
    let runtime = builder(MemoryStore::new()).settings(expiring()).start().await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    put(runtime.store(), &id("old"), &notes(0..2)).await;
    tokio::time::sleep(DAY / 24).await;
    assert_eq!(runtime.store().list(None, 10).await, Ok(vec![]));
}
