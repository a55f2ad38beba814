//! Stopping, crashing, and two servers on one database.

use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::{
    model::Model,
    server::{Server, eventually, named},
};

#[tokio::test]
async fn a_signal_ends_turns_summaries_and_streams_cleanly() {
    for signal in ["INT", "TERM"] {
        let (model, folder) = (Model::start().await, tempfile::tempdir().unwrap());
        let store = folder.path().join("a.db");
        let options = ["--store", store.to_str().unwrap(), "--window", "6000"];
        let mut server = Server::start(&model.url, &options).await;
        server.talk("a", 1).await;
        server.talk("b", 5).await;
        let stop = async {
            model.holding().await;
            model.holding().await;
            server.signal(signal).await;
        };
        let (events, turn, summary, ()) = tokio::join!(
            server.events("a", None).await.collect::<Vec<_>>(),
            server.send("a", "hold"),
            server.ask("POST /sessions/b/compact", json!({ "focus": "hold" })),
            stop
        );
        assert_eq!((turn.0, &summary.1["code"]), (503, &json!("cancelled")));
        assert_eq!(events.last().unwrap().fields, json!({ "outcome": "ended" }));
        assert!(server.exit().await.success() && !server.log().contains("WARN"), "{}", server.log());

        let server = Server::start(&model.url, &options).await;
        assert_eq!(server.get("/sessions/b").await["compacting"], false);
        assert!(server.history("a").await.starts_with(&events));
    }
}

#[tokio::test]
async fn a_killed_server_loses_no_message() {
    let (model, folder) = (Model::start().await, tempfile::tempdir().unwrap());
    let store = folder.path().join("a.db");
    let options = ["--store", store.to_str().unwrap()];
    let mut server = Server::start(&model.url, &options).await;
    tokio::select! {
        reply = server.say("a", "hold") => panic!("it was not held: {reply}"),
        () = model.holding() => {}
    }
    server.signal("KILL").await;
    server.exit().await;

    let server = Server::start(&model.url, &options).await;
    server.say("a", "Hello").await;
    assert!(model.last_step().contains(r#""content":"hold""#));
    assert_eq!(named(&server.history("a").await, "turn/end")[0]["outcome"], "interrupted");
}

#[tokio::test]
async fn servers_on_one_postgresql_hand_a_session_over() {
    let Some(url) = postgres() else { return };
    let (model, options) = (Model::start().await, ["--store", url.as_str()]);
    let start = || Server::start(&model.url, &options);
    let (mut first, mut second, third) = tokio::join!(start(), start(), start());
    let id = &format!("server-test-{:x}", fastrand::u64(..));
    let refused_for = async |server: &Server, owner: &Server| {
        let (status, answer) = server.send(id, "Refused").await;
        assert!(status == 409 && answer["owner"].as_str().unwrap().contains(&owner.pid()), "{answer}");
    };

    first.say(id, "One").await;
    refused_for(&second, &first).await;
    assert_eq!(second.ask(&format!("DELETE /sessions/{id}"), Value::Null).await.0, 409);
    assert_eq!(second.get(&format!("/sessions/{id}")).await, first.get(&format!("/sessions/{id}")).await);

    // A clean stop gives the session up at once, and a crash when the lease lapses.
    first.signal("TERM").await;
    assert!(first.exit().await.success());
    second.say(id, "Two").await;
    refused_for(&third, &second).await;
    second.signal("KILL").await;
    second.exit().await;
    eventually(async || (third.send(id, "Three").await.0 == 200).then_some(())).await;

    let last = model.last_step();
    assert!(["One", "Two", "Three"].iter().all(|text| last.matches(&format!("\"{text}\"")).count() == 1), "{last}");
    assert!(!last.contains("Refused"));
    third.ok(&format!("DELETE /sessions/{id}"), Value::Null).await;
}

#[tokio::test]
async fn an_idle_session_moves_to_another_server_and_its_events_follow() {
    let Some(url) = postgres() else { return };
    let (model, options) = (Model::start().await, ["--store", url.as_str(), "--idle-seconds", "1"]);
    let (first, second) = tokio::join!(Server::start(&model.url, &options), Server::start(&model.url, &options));
    let id = &format!("server-test-{:x}", fastrand::u64(..));
    first.say(id, "One").await;
    let events = first.events(id, None).await;
    eventually(async || (second.send(id, "Two").await.0 == 200).then_some(())).await;
    assert!(events.any(async |event| event.fields.to_string().contains("Heard: Two")).await);
    second.ok(&format!("DELETE /sessions/{id}"), Value::Null).await;
}

#[tokio::test]
async fn a_server_that_has_lost_a_session_neither_deletes_nor_cancels_it() {
    let Some(url) = postgres() else { return };
    let (model, options) = (Model::start().await, ["--store", url.as_str()]);
    let (first, second) = tokio::join!(Server::start(&model.url, &options), Server::start(&model.url, &options));
    let id = &format!("server-test-{:x}", fastrand::u64(..));
    first.say(id, "One").await;
    first.signal("STOP").await;
    eventually(async || (second.send(id, "Two").await.0 == 200).then_some(())).await;
    first.signal("CONT").await;
    for line in [format!("DELETE /sessions/{id}"), format!("POST /sessions/{id}/cancel")] {
        let (status, answer) = first.ask(&line, Value::Null).await;
        assert!(status == 409 && answer["owner"].as_str().unwrap().contains(&second.pid()), "{answer}");
    }
    second.ok(&format!("DELETE /sessions/{id}"), Value::Null).await;
}

#[tokio::test]
async fn a_session_in_memory_can_be_read_while_the_store_fails() {
    let (model, folder) = (Model::start().await, tempfile::tempdir().unwrap());
    let store = folder.path().join("a.db");
    let server = Server::start(&model.url, &["--store", store.to_str().unwrap()]).await;
    server.say("a", "Hello").await;
    let status = server.get("/sessions/a").await;
    let other = rusqlite::Connection::open(&store).unwrap();
    other.execute_batch("ALTER TABLE sessions RENAME TO gone").unwrap();
    let (code, refusal) = server.send("a", "Lost").await;
    assert!(code == 503 && refusal["logged"].is_null(), "{code} {refusal}");
    assert_eq!(server.get("/sessions/a").await, status);
}

#[allow(clippy::explicit_write, reason = "the harness hides what `eprintln!` prints")]
fn postgres() -> Option<String> {
    let url = std::env::var("FOLDLOG_POSTGRES").ok();
    if url.is_none() {
        crate::common::left_out("servers on PostgreSQL, because FOLDLOG_POSTGRES is not set");
    }
    url
}
