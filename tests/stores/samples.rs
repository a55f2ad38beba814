//! A store of each version of the format, as that version wrote it. Every later release must open them whole.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use foldlog::{
    Api, CancellationToken, Event, Header, Message, ModelTool, Preset, ProviderError, Pruner, RewindTo, Route, Runtime,
    Seq, Session, Settings, ToolCall, Usage,
    error::FailureCode,
    event::Trigger,
    settings::CapField,
    store::{self, Store},
};
use serde::de::value::U32Deserializer;
use serde_json::{Value, json};

use crate::{
    host::{WINDOW, assert_in_step, builder, compact, start, words},
    process::Process,
    support::{Place, VERSION, event, id, log, on_every_database, put},
};

/// The kinds of event in version 1. Later versions may have more.
const KINDS: usize = 20;
/// Those that version 2 adds.
const NEWER_KINDS: usize = 7;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/samples")
}

/// The samples for one kind of database, each with the events that it was written with.
fn samples(place: &Place) -> Vec<(PathBuf, Vec<Value>)> {
    let extension = if place.is_postgres() { "sql" } else { "sqlite" };
    let files = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let with_events = |path: PathBuf| {
        let lines = fs::read_to_string(path.with_extension("jsonl")).unwrap();
        (path, lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    };
    let samples: Vec<_> = files.filter(|path| path.extension().unwrap() == extension).map(with_events).collect();
    assert!(!samples.is_empty());
    samples
}

/// Whether `now` says all that `then` did. It may have fields that were added since.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

async fn assert_reads_whole(location: &str, written: &[Value]) -> Arc<dyn Store> {
    let (reader, name) = (store::open_read_only(location).await.unwrap(), id("sample"));
    let events = log(&reader, &name).await.unwrap();
    assert_eq!(events.len(), written.len());
    for (event, written) in events.iter().zip(written) {
        assert!(keeps(&serde_json::to_value(event).unwrap(), written), "event {} reads differently", event.seq);
    }
    assert!(kinds(&events) >= KINDS);
    // A snapshot that is taken as current and disagrees with today's fold fails this. Raise its version.
    store::verify(&reader, &name).await.unwrap();
    reader
}

async fn assert_opens_whole(location: &str, written: &[Value]) {
    let (reader, name) = (assert_reads_whole(location, written).await, id("sample"));
    let runtime = start(store::open(location).await.unwrap()).await;
    let session = runtime.session(name).await.unwrap();
    session.undo(true).await.unwrap();
    let turn = session.begin_turn(words("more").repeat(4)).await.unwrap();
    assert!(!turn.pre_step().await.unwrap().is_over());
    turn.append(Message::assistant("Done.")).await.unwrap();
    turn.end().await.unwrap();
    // That step may have compacted all that the sample had.
    for message in [Message::user("Go on."), Message::assistant(words("long").repeat(6)), Message::user("Thanks.")] {
        session.append(message).await.unwrap();
    }
    compact(&session).await;
    assert_in_step(&session, &reader).await;
}

fn kinds(events: &[Event]) -> usize {
    events.iter().map(|event| event.kind.name()).collect::<BTreeSet<_>>().len()
}

on_every_database!(every_sample_opens_whole, a_kill_while_a_store_is_raised_loses_nothing);

async fn every_sample_opens_whole(place: &Place) {
    for (sample, written) in samples(place) {
        let old = place.restored_from(&sample).await;
        assert_opens_whole(&old.location, &written).await;
        assert_eq!(old.version().await, VERSION);
    }
}

/// `FOLDLOG_KILLS` is how often for each sample. A kill comes sooner if the last one found the store raised, and later
/// if it did not, so the kills close in on the raise.
async fn a_kill_while_a_store_is_raised_loses_nothing(place: &Place) {
    let kills = std::env::var("FOLDLOG_KILLS").map_or(3, |kills| kills.parse().unwrap());
    let (mut delay, mut raised, mut not_raised) = (Duration::from_millis(20), 0, 0);
    for (sample, written) in samples(place) {
        for _ in 0..kills {
            let old = place.restored_from(&sample).await;
            let version = old.version().await;
            if version == VERSION {
                break;
            }
            let host = Process::spawn(&old.location, &["new".into()], Duration::ZERO);
            tokio::time::sleep(delay).await;
            host.kill();

            assert_reads_whole(&old.location, &written).await;
            let now = old.version().await;
            assert!(now == version || now == VERSION);
            *if now == VERSION { &mut raised } else { &mut not_raised } += 1;
            delay = delay.mul_f64(if now == VERSION { 0.8 } else { 1.25 });
            old.reopen().await;
            assert_reads_whole(&old.location, &written).await;
            assert_eq!(old.version().await, VERSION);
        }
    }
    println!("{not_raised} kills came before the raise was committed, and {raised} after");
}

fn assert_named_as_serialized(name: &str, value: impl serde::Serialize) {
    match serde_json::to_value(value).unwrap() {
        Value::Object(variant) => assert_eq!(variant.keys().collect::<Vec<_>>(), [name]),
        unit => assert_eq!(unit, name),
    }
}

/// Every variant of an enum without fields. Serde numbers them from 0, so none that is added can be missed.
fn variants<T: serde::de::DeserializeOwned>() -> Vec<T> {
    let variant = |index| T::deserialize(U32Deserializer::<serde::de::value::Error>::new(index)).ok();
    // An enum with an `Unknown` variant takes every index.
    let variants: Vec<T> = (0..u8::MAX.into()).map_while(variant).collect();
    assert!(variants.len() > 1);
    variants
}

#[tokio::test]
async fn each_name_is_the_one_that_is_stored() {
    for event in log(&sample().await, &id("sample")).await.unwrap() {
        assert_named_as_serialized(event.kind.name(), &event.kind);
        if let Some((source, _)) = event.message() {
            assert_named_as_serialized(source.name(), source);
        }
    }
    for trigger in variants::<Trigger>() {
        assert_named_as_serialized(trigger.name(), trigger);
    }
    for code in variants::<FailureCode>() {
        assert_named_as_serialized(code.name(), code);
    }
    // This one's name shows only as a field of a request.
    for field in variants::<CapField>() {
        let mut route = Route::new(Api::OpenAi, "test", "model").window(WINDOW).max_output(200);
        route.cap_field = field;
        let session = start(store::MemoryStore::new()).await.session("chat").await.unwrap();
        session.set_header(Header::new(route)).await.unwrap();
        let request = session.begin_turn("Hello.").await.unwrap().pre_step().await.unwrap();
        assert_eq!(json!(request)[json!(field).as_str().unwrap()], 200);
    }
}

/// What a new sample would hold is checked on every run, so that it can be written when it is needed.
#[tokio::test]
async fn a_new_sample_would_hold_every_kind_of_event() {
    assert_eq!(kinds(&log(&sample().await, &id("sample")).await.unwrap()), KINDS + NEWER_KINDS);
}

#[cfg(all(unix, feature = "postgres"))]
#[tokio::test]
#[ignore = "writes the sample of a new version: see docs/code.md"]
async fn write() {
    use std::{env, process::Command};

    use foldlog::store::{PostgresOptions, PostgresStore, SqliteStore};

    let Ok(version) = env::var("FOLDLOG_SAMPLE") else {
        return crate::support::left_out("writing a sample, because FOLDLOG_SAMPLE does not name one");
    };
    let schema = crate::cluster::Schema::new().await.expect("run this under .ci/postgres");
    let (source, name, path) = (sample().await, id("sample"), folder().join(version));
    fs::create_dir_all(folder()).unwrap();
    store::copy(&source, &SqliteStore::open(path.with_extension("sqlite")).await.unwrap(), &name).await.unwrap();

    let options = schema.url.parse::<PostgresOptions>().unwrap().owner("sample");
    store::copy(&source, &PostgresStore::open_with(options).await.unwrap(), &name).await.unwrap();
    let mut dump = Command::new(Path::new(&env::var("FOLDLOG_POSTGRES_BIN").unwrap()).join("pg_dump"));
    let dump = crate::support::run(dump.args(["--inserts", "--no-owner", "-n", &schema.name, &schema.url]));
    // What is left runs in any schema, and needs no psql.
    let framing = ["--", "\\", "SET ", "SELECT pg_catalog.set_config", "CREATE SCHEMA"];
    let sql = dump.lines().filter(|line| !line.is_empty() && !framing.iter().any(|start| line.starts_with(start)));
    let sql: String = sql.map(|line| line.replace(&format!("{}.", schema.name), "") + "\n").collect();
    fs::write(path.with_extension("sql"), sql).unwrap();

    let events = log(&source, &name).await.unwrap();
    let lines: String = events.iter().map(|event| serde_json::to_string(event).unwrap() + "\n").collect();
    fs::write(path.with_extension("jsonl"), lines).unwrap();
}

/// A store with a session that has been through everything.
async fn sample() -> Arc<dyn Store> {
    let (store, cancel) = (store::MemoryStore::new(), CancellationToken::new());
    let (mut settings, mut pruner) = (Settings::preset(Preset::Default), Pruner::default());
    (pruner.threshold_chars, pruner.head_chars, pruner.tail_chars) = (600, 200, 100);
    (settings.pruner, settings.background) = (Some(pruner), false);
    let header = Header::new(Route::new(Api::Anthropic, "test", "model").window(WINDOW).max_output(200))
        .system("Be brief.")
        .tool(r#"{"name": "read", "input_schema": {"type": "object"}}"#)
        .unwrap()
        .model_tools(&[ModelTool::CompactNow])
        .instructions("Écris en français.");
    let calling = |call: &str, name: &str, input: Value| {
        let thinking = json!({"type": "thinking", "thinking": "One step more.", "signature": "c2lnbmVk"});
        let call = json!({"type": "tool_use", "id": call, "name": name, "input": input});
        Message::from_value(&json!({"role": "assistant", "content": [thinking, call], "unknown": 1})).unwrap()
    };

    let runtime = builder(store.clone()).settings(settings.clone()).start().await.unwrap();
    let session = runtime.session("sample").await.unwrap();
    session.set_header(header).await.unwrap();
    let turn = session.begin_turn(words("你好")).await.unwrap();
    session.pin_message(turn.id() + 1).await.unwrap();
    let pin = session.pin_text("Keep the tests green.").await.unwrap();
    turn.pre_step().await.unwrap();
    let read = calling("1", "read", json!({"path": "src/lib.rs"}));
    turn.append_reply(read, Some(Usage::new(400, 20))).await.unwrap();
    turn.append(Message::tool_result(Api::Anthropic, "1", words("file").repeat(3))).await.unwrap();
    let todos = json!({"todos": [{"content": "Read the file", "status": "completed"}]});
    turn.append(calling("2", "todo_write", todos)).await.unwrap();
    turn.append(Message::tool_error(Api::Anthropic, "2", words("noted"))).await.unwrap();
    session.inject(words("context")).await.unwrap();
    session.prune().await.unwrap();
    session.unpin(pin).await.unwrap();
    turn.append(calling("3", "compact_now", json!({}))).await.unwrap();
    let answer = turn.dispatch(&ToolCall::new("3", "compact_now", "{}")).await.unwrap().unwrap();
    turn.append(answer).await.unwrap();
    session.undo(false).await.unwrap();
    turn.request_error(&ProviderError::classify(400, "prompt is too long: 3100 tokens > 3000 maximum")).await.unwrap();

    // Another runtime, with the digest as its summarizer, finds the turn open.
    let runtime = Runtime::builder().store(store).settings(settings).counter(|text: &str| text.len() as u64 / 4);
    let runtime = runtime.start().await.unwrap();
    let session = runtime.session("sample").await.unwrap();
    let turn = session.resume_turn().await.unwrap();
    turn.append(Message::assistant(words("answer").repeat(3))).await.unwrap();
    session.steer("Thanks.").await.unwrap();
    turn.append(Message::assistant("Done.")).await.unwrap();
    session.compact_command("", &cancel).await.unwrap();
    turn.end().await.unwrap();
    session.compact_command("the file", &cancel).await.unwrap().compaction.unwrap();
    let last = add_version_2(&session).await;
    runtime.shutdown().await;
    add_by_hand(runtime.store(), last).await;
    runtime.store().clone()
}

/// Returns the seq of a message that is on the surface.
async fn add_version_2(session: &Session) -> Seq {
    let header = session.view().await.unwrap().header().unwrap().clone().translating();
    session.set_header(header.field("top_k", 5).unwrap().http_header("anthropic-beta", "x").unwrap()).await.unwrap();
    let turn = session.begin_turn("The password is hunter2.").await.unwrap();
    let asked = turn.id() + 1;
    let calls = [
        (Api::Responses, json!({"type": "function_call", "call_id": "4", "name": "read", "arguments": "{}"})),
        (Api::Gemini, json!({"role": "model", "parts": [{"functionCall": {"id": "4", "name": "read", "args": {}}}]})),
    ];
    for (api, call) in calls {
        turn.append(Message::from_value(&call).unwrap()).await.unwrap();
        turn.append(Message::tool_result(api, "4", "Read.")).await.unwrap();
    }
    for refusal in ["Request body is larger than 900000 bytes", "`thinking` must be passed back to the API."] {
        turn.pre_step().await.unwrap();
        turn.request_error(&ProviderError::classify(400, refusal)).await.unwrap();
    }
    let mut usage = Usage::new(900, 1);
    (usage.cache_write_tokens, usage.hour_cache_write_tokens) = (500, 200);
    turn.abort(None, Some(usage)).await.unwrap();
    session.rewind(RewindTo::Before(asked + 1)).await.unwrap();
    session.redact("hunter2").await.unwrap();
    session.set_tenant("acme").await.unwrap();
    asked
}

/// The records that take a failing provider, a client that changes its history, a proxy, or a later release.
async fn add_by_hand(store: &dyn Store, message: Seq) {
    let name = id("sample");
    let next = log(store, &name).await.unwrap().len() as Seq;
    let item = json!({"message": {"role": "user", "content": "Said better."}, "tokens": 4});
    let charge = json!({"purpose": "failed_compaction", "provider": "p", "model": "m", "usage": Usage::new(9, 1)});
    let mut relayed = log(store, &name)
        .await
        .unwrap()
        .iter()
        .rev()
        .map(|event| json!(event.kind))
        .find(|kind| kind["request/header"].is_object())
        .unwrap();
    relayed["request/header"]["header"]["relay"] = json!({"late_tools": true, "prompt_varies": true});
    let kinds = [
        json!({"note": {"name": "rating", "data": {"stars": 5}}}),
        json!({"message/revision": {"original": message, "revised": ["user", item], "checked": true}}),
        json!({"compaction/start": {"trigger": "manual", "command": null}}),
        json!({"compaction/end": {"compaction": next + 2, "error": "cancelled", "charge": charge}}),
        relayed,
    ];
    let mut events: Vec<_> = kinds.into_iter().zip(next..).map(|(kind, seq)| event(seq, kind)).collect();
    events[0].fork = serde_json::from_value(json!({"parent": "elder", "time_ms": 1})).unwrap();
    put(store, &name, &events).await;
}
