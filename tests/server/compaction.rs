//! What the user and the model can do about compaction.

use serde_json::{Value, json};

use crate::{
    model::{Model, WINDOW},
    server::{Server, eventually, named},
};

async fn triggers(server: &Server, session: &str) -> Vec<Value> {
    named(&server.history(session).await, "compaction/start").iter().map(|start| start["trigger"].clone()).collect()
}

#[tokio::test]
async fn preview_compact_search_read_and_undo() {
    let (model, server) = Model::served().await;
    server.ok("PUT /sessions/a", Value::Null).await;
    assert_eq!(server.get("/sessions/a/preview").await, Value::Null);
    assert_eq!(server.ok("POST /sessions/a/compact", Value::Null).await["text"], "No compactable history yet.");
    server.talk("a", 5).await;
    let (status, request) = (server.get("/sessions/a").await, server.get("/sessions/a/request").await);
    let preview = server.get("/sessions/a/preview").await;
    assert_eq!(server.get("/sessions/a").await, status);

    let compacted = server.ok("POST /sessions/a/compact", json!({ "focus": "the lighthouse" })).await;
    assert_eq!(compacted["compaction"]["summary"]["shadowed"], preview["take"]);
    assert!(model.summaries()[0].to_string().contains("the lighthouse"));
    assert!(server.get("/sessions/a").await["tokens"].as_u64() < status["tokens"].as_u64());

    let seq = &server.get("/sessions/a/search?query=MARKER-0").await["hits"][0]["seq"];
    assert_eq!(server.get(&format!("/sessions/a/messages/{seq}?offset=2000")).await["text"], "marker-0");
    assert_eq!(server.ok("POST /sessions/a/undo", Value::Null).await["undone"], compacted["compaction"]["id"]);
    assert_eq!(server.get("/sessions/a/request").await, request);
}

#[tokio::test]
async fn the_model_reads_the_meter_compacts_and_recalls() {
    let (_model, server) = Model::served().await;
    server.talk("a", 5).await;
    assert!(server.say("a", "call context_status {}").await.contains("/ 6,000 tokens used"));
    assert!(server.say("a", "call compact_now {}").await.starts_with("Compacted"));
    assert_eq!(named(&server.history("a").await, "notice").len(), 1);
    assert!(server.say("a", r#"call recall_search {"query":"marker-1"}"#).await.contains("harbour marker-1"));
    assert!(server.say("a", r#"call recall_read {"seq":2}"#).await.contains("harbour marker-0"));
}

#[tokio::test]
async fn a_long_conversation_fits_keeps_its_pins_and_is_measured() {
    let model = Model::start().await;
    let server = Server::start(&model.url, &["--window", "6000", "--instructions", "No puns."]).await;
    let seq = server.send("a", "The code is 4711.").await.1["seq"].as_u64().unwrap() - 1;
    let pin = server.ok("POST /sessions/a/pins", json!({ "text": "Never sail at night." })).await["pin"].clone();
    server.ok("POST /sessions/a/pins", json!({ "seq": seq })).await;
    server.ok("POST /sessions/a/context", json!({ "text": "It is raining." })).await;
    server.talk("a", 40).await;
    assert!(model.steps()[1].to_string().contains("It is raining."));
    for step in &model.steps()[1..] {
        let step = step.to_string();
        assert!(["No puns.", "Never sail at night.", "The code is 4711."].iter().all(|kept| step.contains(kept)));
    }
    let status = server.get("/sessions/a").await;
    assert!(status["compactions"].as_u64().unwrap() >= 2 && status["pins"][0]["pin"] == pin, "{status}");
    server.ok(&format!("DELETE /sessions/a/pins/{pin}"), Value::Null).await;
    server.say("a", "Hello").await;
    assert!(!model.last_step().contains("Never sail at night."));

    let metrics = async || server.request("GET /metrics").send().await.unwrap().text().await.unwrap();
    let names = ["compactions_total{trigger=", "tokens_saved_total{by=", "summary_queue_depth{"];
    let text = metrics().await;
    assert!(names.iter().all(|name| text.contains(&format!("\nfoldlog_{name}"))), "{text}");
    assert!(!server.log().contains("harbour"));
}

#[tokio::test]
async fn an_overflow_is_recovered_from_and_teaches_the_window() {
    let model = Model::start().await;
    let server = Server::start(&model.url, &[]).await;
    server.talk("a", 20).await;
    assert_eq!(triggers(&server, "a").await[0], "overflow");
    assert_eq!(server.get("/sessions/a").await["window"], WINDOW);
    assert!(server.say("a", r#"call squares {"count":10000}"#).await.contains("1 squared is 1"));
}

#[tokio::test]
async fn a_completed_todo_or_a_mark_is_a_safe_point() {
    let (_model, server) = Model::served().await;
    for session in ["todo", "mark"] {
        server.talk(session, 7).await;
        assert!(triggers(&server, session).await.is_empty());
    }
    server.say("todo", r#"call todo_write {"todos":[{"content":"Sail","status":"completed"}]}"#).await;
    server.ok("POST /sessions/mark/safe-point", Value::Null).await;
    server.say("mark", "Next").await;
    for session in ["todo", "mark"] {
        assert_eq!(eventually(async || triggers(&server, session).await.pop()).await, "safe_point");
    }
}

#[tokio::test]
async fn a_hook_vetoes_focuses_or_writes_the_summary() {
    let (model, server) = Model::served().await;
    let compact = async |hook| {
        server.talk("a", 3).await;
        server.ok("PUT /sessions/a/hook", hook).await;
        server.ask("POST /sessions/a/compact", Value::Null).await
    };
    let (status, vetoed) = compact(json!({ "verdict": "veto" })).await;
    assert!(status == 409 && vetoed["error"].as_str().unwrap().contains("vetoed"));
    let (_, supplied) = compact(json!({ "verdict": "summary", "text": "Ships." })).await;
    assert_eq!((&supplied["compaction"]["summary"]["text"], model.summaries().len()), (&json!("Ships."), 0));
    compact(json!({ "verdict": "focus", "text": "the lighthouse" })).await;
    compact(json!({ "verdict": "proceed" })).await;
    assert!(model.summaries().iter().map(|call| call.to_string().contains("the lighthouse")).eq([true, false]));
    eventually(async || (server.log().matches("compacted").count() == 3).then_some(())).await;
}

#[tokio::test]
async fn cancel_calls_off_a_compaction() {
    let (model, server) = Model::served().await;
    server.talk("a", 5).await;
    let before = server.get("/sessions/a/request").await;
    let cancel = async {
        model.holding().await;
        assert_eq!(server.get("/sessions/a").await["compacting"], true);
        server.ok("POST /sessions/a/cancel", Value::Null).await
    };
    let ((status, answer), _) =
        tokio::join!(server.ask("POST /sessions/a/compact", json!({ "focus": "hold" })), cancel);
    assert_eq!((status, &answer["code"]), (409, &json!("cancelled")));
    assert_eq!(server.get("/sessions/a/request").await, before);
    server.ok("POST /sessions/a/compact", Value::Null).await;
}
