//! Bad requests and bad options.

use serde_json::{Value, json};

use crate::{
    model::Model,
    server::{answer, command},
};

#[tokio::test]
async fn a_bad_request_gets_its_cause_and_changes_nothing() {
    let (_model, server) = Model::served().await;
    server.say("a", "Hello").await;
    let before = server.get("/sessions").await;
    let check = |(status, body): (u16, Value), wanted, cause: &str| {
        assert!(status == wanted && body["error"].as_str().unwrap().contains(cause), "{cause}: {status} {body}");
    };
    let (none, text) = (|| Value::Null, |text: &str| json!({ "text": text }));
    for (line, body, status, cause) in [
        ("POST /sessions/b/messages", text(" \n"), 400, "empty"),
        ("POST /sessions/b/messages", json!({}), 422, "missing field `text`"),
        ("POST /sessions/b/messages", json!({ "txet": "Hi" }), 422, "unknown field `txet`"),
        ("POST /sessions/b/messages", none(), 415, "application/json"),
        ("POST /sessions/b/messages", text(&"x".repeat(8 << 20)), 413, "limit"),
        ("POST /sessions/%00/messages", text("Hi"), 400, "control characters"),
        ("POST /sessions/%FF/messages", text("Hi"), 400, "UTF-8"),
        (&format!("PUT /sessions/{}", "x".repeat(257)), none(), 422, "256 bytes"),
        ("GET /sessions/b", none(), 404, "no such session"),
        ("GET /sessions/b/events", none(), 404, "no such session"),
        ("GET /sessions/b/search?query=x", none(), 404, "no such session"),
        ("POST /sessions/b/compact", none(), 404, "no such session"),
        ("DELETE /sessions/b", none(), 404, "no such session"),
        ("GET /sessions/a/search", none(), 400, "missing field `query`"),
        ("GET /sessions/a/search?query=", none(), 400, "empty"),
        ("GET /sessions/a/events?from=-1", none(), 400, "from"),
        ("GET /sessions/a/messages/two", none(), 400, "two"),
        ("GET /sessions/a/messages/18446744073709551615", none(), 404, "no message has seq"),
        ("POST /sessions/a/compact", json!({ "focus": "x".repeat(9000) }), 422, "focus"),
        ("POST /sessions/a/undo", none(), 409, "no compaction to undo"),
        ("POST /sessions/a/pins", json!({ "seq": 99 }), 404, "no message has seq 99"),
        ("POST /sessions/a/pins", text(&"harbour ".repeat(5000)), 422, "pins would take"),
        ("DELETE /sessions/a/pins/1", none(), 404, "no pin has id 1"),
        ("PUT /sessions/a/hook", json!({ "verdict": "maybe" }), 422, "unknown variant `maybe`"),
        ("GET /sessions/a/compact", none(), 405, "Method Not Allowed"),
        ("GET /nowhere", none(), 404, "Not Found"),
    ] {
        check(server.ask(line, body).await, status, cause);
    }
    for (line, name, value, status, cause) in [
        ("POST /sessions/a/messages", "content-type", "application/json", 400, "EOF"),
        ("GET /sessions/a/events", "last-event-id", "soon", 400, "Last-Event-ID"),
        ("GET /sessions/a", "host", "page.test", 403, "no web page"),
        ("POST /sessions/a/compact", "origin", "http://page.test", 403, "no web page"),
    ] {
        check(answer(server.request(line).header(name, value)).await, status, cause);
    }
    assert_eq!(server.get("/sessions").await, before);
}

#[tokio::test]
async fn a_bad_option_is_named() {
    let (model, folder) = (Model::start().await, tempfile::tempdir().unwrap());
    for (url, options, code, cause) in [
        ("not a URL", &[][..], 1, "base URL"),
        (&model.url, &["--window", "0"], 2, "--window"),
        (&model.url, &["--fields", "[]"], 2, "--fields"),
        (&model.url, &["--config", "missing.toml"], 1, "settings"),
        (&model.url, &["--store", "."], 1, "store"),
    ] {
        let output = command(url).args(options).current_dir(&folder).output().await.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(code) && said.contains(cause), "{said}");
    }
}
