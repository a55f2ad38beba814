//! Rewind, stop, sync, tenants, the bill and forgetting.

use serde_json::{Value, json};

use crate::{
    model::Model,
    server::{KEY, Server, answer, named},
};

#[tokio::test]
async fn a_reply_is_regenerated_and_the_old_one_can_be_returned_to() {
    let (model, server) = Model::served().await;
    let (_, first) = server.send("a", "One").await;
    server.say("a", "Two").await;
    assert_eq!(server.ask("POST /sessions/a/resume", Value::Null).await.0, 409);
    let rewound = server.ok("POST /sessions/a/rewind", json!({ "before": first["seq"] })).await;
    assert_eq!(server.ok("POST /sessions/a/resume", Value::Null).await["reply"], "Heard: One");
    assert!(!model.last_step().contains("Two"));
    server.ok("POST /sessions/a/rewind", json!({ "after": rewound["left"] })).await;
    assert!(server.get("/sessions/a/request").await.to_string().contains("Heard: Two"));
    assert_eq!(server.ask("POST /sessions/a/rewind", json!({ "after": 999 })).await.0, 404);
}

#[tokio::test]
async fn an_aborted_request_is_not_taken_up_again() {
    let (model, server) = Model::served().await;
    let abort = async {
        model.holding().await;
        server.ok("POST /sessions/a/abort", Value::Null).await
    };
    let (sent, aborted) = tokio::join!(server.send("a", "hold"), abort);
    assert_eq!((sent.0, aborted), (409, json!({ "ended_turn": true })));
    assert_eq!(named(&server.history("a").await, "turn/end")[0]["outcome"], "aborted");
    assert_eq!(server.ask("POST /sessions/a/resume", Value::Null).await.0, 409);
}

#[tokio::test]
async fn a_stateless_client_never_sees_the_servers_tool_calls() {
    let (model, server) = Model::served().await;
    let said = |role: &str, text: &Value| json!({ "role": role, "content": text });
    let mut messages = vec![said("user", &json!(r#"call squares {"count":2}"#))];
    let first = server.ok("POST /sessions/a/sync", json!({ "messages": messages })).await;
    messages.extend([said("assistant", &first["reply"]), said("user", &json!("Thanks"))]);
    assert_eq!(server.ok("POST /sessions/a/sync", json!({ "messages": messages })).await["reply"], "Heard: Thanks");
    assert!(model.last_step().contains("tool_calls"));
    assert_eq!(named(&server.history("a").await, "message").len(), 6);

    messages[2] = said("user", &json!("Edited"));
    server.ok("POST /sessions/a/sync", json!({ "messages": messages })).await;
    assert!(model.last_step().contains("tool_calls") && !model.last_step().contains("Thanks"));
    assert_eq!(server.ask("POST /sessions/a/sync", json!({ "messages": [] })).await.0, 400);
}

async fn ask_as(server: &Server, tenant: &str, line: &str, body: Value) -> (u16, Value) {
    let request = server.request(line).header("x-tenant", tenant).header("content-type", "application/json");
    answer(request.body(body.to_string())).await
}

#[tokio::test]
async fn a_tenant_has_its_own_key_sessions_and_bill() {
    let (model, server) = Model::served().await;
    let (key, hello) = (format!("{KEY}-acme"), json!({ "text": "harbour ".repeat(250) }));
    server.ok("PUT /tenants/acme", json!({ "key": key })).await;
    for _ in 0..5 {
        assert_eq!(ask_as(&server, "acme", "POST /sessions/a/messages", hello.clone()).await.0, 200);
    }
    assert_eq!(ask_as(&server, "acme", "POST /sessions/a/compact", json!({})).await.0, 200);
    assert_eq!(model.keys(), vec![key.clone(); 6]);
    server.say("own", "Hello").await;

    for line in ["GET /sessions/a", "POST /sessions/a/messages", "DELETE /sessions/a", "GET /sessions/own/bill"] {
        assert_eq!(ask_as(&server, "other", line, hello.clone()).await.0, 403, "{line}");
    }
    for line in ["GET /sessions", "GET /bill", "GET /metrics", "POST /expire", "DELETE /tenants/acme"] {
        assert_eq!(ask_as(&server, "acme", line, json!({})).await.0, 403, "{line}");
    }

    let (account, totals) = (server.get("/sessions/a/bill").await, server.get("/bill").await);
    let calls = [model.steps()[..5].to_vec(), model.summaries()].concat();
    let charged: usize = calls.iter().map(|body| body.to_string().len() / 5).sum();
    let charges = account["bill"].as_array().unwrap().iter();
    assert_eq!(charges.map(|charge| charge["usage"]["prompt_tokens"].as_u64().unwrap()).sum::<u64>(), charged as u64);
    assert_eq!([&totals[0]["tenant"], &totals[1]["tenant"]], [&Value::Null, &json!("acme")]);
    assert_eq!([&totals[1]["bill"], &totals[1]["bytes"]], [&account["bill"], &account["bytes"]]);

    server.ok("POST /sessions/a/fork", json!({ "at": 4, "id": "b" })).await;
    let fork = server.get("/sessions/b/bill").await;
    assert_eq!([&fork["tenant"], &fork["parent"], &fork["bill"]], [&json!("acme"), &json!("a"), &json!([])]);

    server.ok("DELETE /tenants/acme", Value::Null).await;
    assert_eq!(ask_as(&server, "acme", "POST /sessions/a/messages", hello).await.0, 409);
    assert_eq!(model.keys().len(), 7);
    assert!(!server.log().contains(&key));
}

#[tokio::test]
async fn a_secret_is_redacted_and_old_sessions_expire() {
    let (model, server) = Model::served().await;
    server.say("a", "It is hunter2").await;
    assert_eq!(server.ok("POST /sessions/a/redact", json!({ "text": "hunter2" })).await["replaced"], 2);
    server.say("a", "Again").await;
    assert!(model.last_step().contains("It is [redacted]") && !model.last_step().contains("hunter2"));

    assert_eq!(server.ok("POST /expire", json!({ "older_than_seconds": 3600 })).await, json!([]));
    let expire =
        async |dry_run| server.ok("POST /expire", json!({ "older_than_seconds": 0, "dry_run": dry_run })).await;
    crate::server::eventually(async || (expire(true).await != json!([])).then_some(())).await;
    server.get("/sessions/a").await;
    assert_eq!(expire(false).await[0]["id"], "a");
    assert_eq!(server.ask("GET /sessions/a", Value::Null).await.0, 404);
}
