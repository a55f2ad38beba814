//! Messages, steering, cancelling and events.

use futures_util::{StreamExt, future::join_all};
use serde_json::{Value, json};

use crate::{
    model::Model,
    server::{KEY, named},
};

#[tokio::test]
async fn the_agent_runs_its_tools_and_tells_the_model_of_mistakes() {
    let (_model, server) = Model::served().await;
    assert_eq!(server.say("a", "Hello").await, "Heard: Hello");
    for (call, result) in [
        (r#"squares {"count":3}"#, "3 squared is 9"),
        (r#"squares {"count":"many"}"#, "Wrong arguments"),
        (r#"squares {"count":99999}"#, "from 1 to 10000"),
        ("rm {}", "no tool named"),
        (r#"todo_write {"todos":[{"content":"Sail","status":"pending"}]}"#, "1 items"),
    ] {
        let reply = server.say("a", &format!("call {call}")).await;
        assert!(reply.contains(result), "{reply}");
    }
    assert!(server.say("a", "call clock {}").await.parse::<u64>().unwrap() > 1_700_000_000);
    let status = server.get("/sessions/a").await;
    assert_eq!([&status["in_turn"], &status["window"]], [&json!(false), &json!(6000)]);
    assert_eq!(status["todos"], json!([{ "text": "Sail", "status": "pending" }]));
}

#[tokio::test]
async fn sessions_are_apart_and_one_that_waits_delays_no_other() {
    let (model, server) = Model::served().await;
    let others = async {
        model.holding().await;
        join_all((0..30).map(async |nth| {
            let id = format!("a%2F%20{nth}");
            assert_eq!(server.say(&id, &format!("I am {nth}")).await, format!("Heard: I am {nth}"));
            assert_eq!(server.get(&format!("/sessions/{id}/request")).await.to_string().matches("I am").count(), 2);
        }))
        .await;
        model.release();
    };
    tokio::join!(server.say("slow", "hold"), others);
    assert_eq!(server.get("/sessions").await.as_array().unwrap().len(), 31);
    assert_eq!(server.get("/sessions?after=a%2F%208").await[0]["id"], "a/ 9");
    server.ok("DELETE /sessions/slow", Value::Null).await;
    assert_eq!(server.ask("GET /sessions/slow", Value::Null).await.0, 404);
}

#[tokio::test]
async fn a_message_in_an_open_turn_steers_it() {
    let (model, server) = Model::served().await;
    let steer = async {
        model.holding().await;
        assert_eq!(server.get("/sessions/a").await["in_turn"], true);
        assert_eq!(server.send("a", "Turn left").await.0, 202);
        model.release();
    };
    let (reply, ()) = tokio::join!(server.say("a", "hold"), steer);
    assert_eq!(reply, "Heard: Turn left");
    assert_eq!(named(&server.history("a").await, "turn/start").len(), 1);
}

#[tokio::test]
async fn messages_that_race_are_each_logged_once_and_answered() {
    let (model, server) = Model::served().await;
    let texts: Vec<_> = (0..8).flat_map(|sender| (0..4).map(move |nth| format!("<{sender}.{nth}>"))).collect();
    join_all(texts.chunks(4).map(async |texts| {
        for text in texts {
            assert!(matches!(server.send("a", text).await.0, 200 | 202));
        }
    }))
    .await;
    assert_eq!(server.get("/sessions/a").await["in_turn"], false);
    let last = model.last_step();
    assert!(texts.iter().all(|text| last.matches(&format!("\"{text}\"")).count() == 1), "{last}");
}

#[tokio::test]
async fn cancel_ends_a_turn_and_keeps_its_message() {
    let (model, server) = Model::served().await;
    let cancel = async {
        model.holding().await;
        assert_eq!(server.ask("POST /sessions/a/compact", Value::Null).await.1["code"], "busy");
        server.ok("POST /sessions/a/cancel", Value::Null).await
    };
    let (sent, cancelled) = tokio::join!(server.send("a", "hold"), cancel);
    assert_eq!(
        (sent, cancelled),
        ((409, json!({ "error": "the run was stopped", "logged": true })), json!({ "ended_turn": true }))
    );
    assert_eq!(server.ok("POST /sessions/a/cancel", Value::Null).await["ended_turn"], false);
    server.say("a", "Again").await;
    assert!(model.last_step().contains(r#""content":"hold""#));
}

#[tokio::test]
async fn a_turn_goes_on_when_its_client_hangs_up() {
    let (model, server) = Model::served().await;
    tokio::select! {
        reply = server.say("a", "hold") => panic!("it was not held: {reply}"),
        () = model.holding() => model.release(),
    }
    let events = server.events("a", None).await;
    let events: Vec<_> = events.take_while(|event| std::future::ready(event.name != "turn/end")).collect().await;
    assert!(events.last().unwrap().fields.to_string().contains("Heard: hold"));
}

#[tokio::test]
async fn a_models_failure_ends_the_turn_with_its_cause() {
    let (model, server) = Model::served().await;
    for (session, text, cause, steps) in
        [("a", "status 401", "401: No", 1), ("b", "status 429", "429: No", 5), ("c", "for ever", "100 steps", 100)]
    {
        let before = model.steps().len();
        let (status, answer) = server.send(session, text).await;
        assert!(status == 502 && answer["error"].as_str().unwrap().contains(cause), "{answer}");
        assert_eq!(model.steps().len() - before, steps);
        assert_eq!(server.get(&format!("/sessions/{session}")).await["in_turn"], false);
        assert!(!answer.to_string().contains(KEY));
    }
    assert_eq!(server.say("a", "Hello").await, "Heard: Hello");
    assert!(!server.log().contains(KEY));
}

#[tokio::test]
async fn events_arrive_live_and_resume_after_the_last_id() {
    let (_model, server) = Model::served().await;
    server.ok("PUT /sessions/a", Value::Null).await;
    let live = server.events("a", None).await;
    server.say("a", "One").await;
    let mut seen: Vec<_> = live.take(3).collect().await;
    server.say("a", "Two").await;
    seen.extend(server.events("a", Some(seen[2].seq)).await.take(6).collect::<Vec<_>>().await);
    assert_eq!(seen, server.history("a").await);
    let turn = ["turn/start", "message", "message", "turn/end"];
    assert!(seen.iter().map(|event| &event.name).eq([&["request/header"][..], &turn, &turn].concat()));
}
