//! Folding, overflow and recall, in every form.

use foldlog::Api;
use serde_json::json;

use crate::{
    agent::{APIS, Agent, KEY},
    model::{BYTES_PER_TOKEN, Model},
    support::{Proxy, http},
};

#[tokio::test]
async fn a_history_that_outgrows_an_unknown_window_goes_on_in_one_session() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    model.set_window(8000);
    for mut agent in Agent::all().map(Agent::with_long_files) {
        agent.steps(&proxy, 12).await;
        assert!(agent.body().to_string().len() > 12_000 * BYTES_PER_TOKEN);
        assert!(model.last().body.contains("Read the files."));
    }
    assert_eq!(proxy.sessions().await.len(), 8);
    assert!(proxy.metric("resends").await >= 8);
    assert_eq!(proxy.metric("failures").await, 0);
}

#[tokio::test]
async fn recall_is_answered_inside_one_reply_and_only_the_model_sees_it() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    for mut agent in Agent::all() {
        agent.step(&proxy).await;
        model.say("Looking.", &["recall_search"]);
        model.say("Found.", &["read"]);
        let reply = agent.step(&proxy).await;
        let last = model.last();
        assert!(!agent.received.contains("recall_search"), "{}", agent.received);
        assert_eq!(reply.message.calls().len(), 1);
        assert_eq!(reply.message.text().contains("Looking."), agent.streams);
        assert!(reply.message.text().ends_with("Found."));
        assert_eq!(reply.usage.unwrap().prompt_tokens as usize, last.body.len() / BYTES_PER_TOKEN);
        assert_eq!(last.body.matches("needle in hay").count(), 2, "{}", last.body);
        assert_is_one_stream(&agent);

        // The proxy's call comes first, so the client's must be numbered anew.
        model.say("Both.", &["recall_search", "read"]);
        assert_eq!(agent.step(&proxy).await.message.calls().len(), 1);
        assert!(!agent.received.contains("recall_search"), "{}", agent.received);
        assert_is_one_stream(&agent);
        agent.step(&proxy).await;
        let later = model.last().body;
        assert_eq!(later.matches("Looking.").count(), 1, "{later}");
        // Its definition, and both calls.
        assert!(later.matches(r#""name":"recall_search""#).count() >= 3, "{later}");
    }
    assert_eq!(proxy.sessions().await.len(), 8);
    assert_eq!(proxy.metric("recalls").await, 16);
}

/// It starts and ends once, and nothing in it is numbered with a gap.
fn assert_is_one_stream(agent: &Agent) {
    let events = agent.events();
    for once in ["message_start", "message_stop", "response.created", "response.completed"] {
        assert!(events.iter().filter(|event| event["type"] == once).count() <= 1, "{}", agent.received);
    }
    for pointer in ["/index", "/output_index", "/sequence_number", "/choices/0/delta/tool_calls/0/index"] {
        let mut numbers: Vec<_> = events.iter().filter_map(|event| event.pointer(pointer)?.as_u64()).collect();
        numbers.dedup();
        assert!(numbers.iter().copied().eq(0..numbers.len() as u64), "{pointer}: {}", agent.received);
    }
}

#[tokio::test]
async fn a_model_that_only_recalls_is_stopped() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    for mut agent in Agent::all() {
        (0..11).for_each(|_| model.say("Again.", &["recall_search"]));
        let reply = agent.step(&proxy).await;
        assert!(reply.message.calls().is_empty());
        assert!(!reply.finish_reason.unwrap().contains("tool"));
        assert!(model.last().body.contains("No more lookups"));
        agent.ask("Go on.");
        agent.step(&proxy).await;
    }
    assert_eq!(proxy.sessions().await.len(), 8);
}

#[tokio::test]
async fn summaries_use_the_clients_key_and_model_and_no_key_is_stored() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 6000").await;
    for api in APIS {
        let before = model.seen().len();
        let mut agent = Agent::new(api, true);
        for _ in 0..10 {
            model.say(&"a long and winding reply ".repeat(150), &[]);
            agent.step(&proxy).await;
            agent.ask("More.");
        }
        let summary = model.seen().into_iter().skip(before).find(|seen| seen.is_summary()).unwrap();
        assert_eq!(summary.headers["authorization"], format!("Bearer {KEY}"));
        assert_eq!(summary.uri, agent.path());
        assert!(
            summary.json().get("max_output_tokens").is_none(),
            "the client gave no cap, and may not be allowed one"
        );
        for field in ["model", "tools"] {
            assert_eq!(summary.json()[field], model.last().json()[field]);
        }
    }
    for file in std::fs::read_dir(proxy.home.path()).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(KEY));
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077, 0);
    }
}

#[tokio::test]
async fn tokens_are_counted_for_the_folded_request() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    for (api, path) in [
        (Api::Anthropic, "/v1/messages/count_tokens"),
        (Api::Responses, "/v1/responses/input_tokens"),
        (Api::Gemini, "/v1beta/models/m:countTokens"),
    ] {
        let mut agent = Agent::new(api, false).with_long_files();
        agent.steps(&proxy, 14).await;
        agent.ask("The newest words.");
        let body = if api == Api::Gemini { json!({ "generateContentRequest": agent.body() }) } else { agent.body() };
        model.respond("counted");
        let answer = http().post(format!("{}{path}", proxy.url)).bearer_auth(KEY).body(body.to_string()).send().await;
        assert_eq!(answer.unwrap().text().await.unwrap(), "counted");
        let counted = model.last();
        assert!(counted.body.len() < body.to_string().len() * 3 / 4 && counted.body.contains("The newest words."));
        assert!(counted.json().as_object().unwrap().keys().all(|field| body.get(field).is_some()));
    }
}

#[tokio::test]
async fn only_a_cap_that_leaves_no_room_is_lowered() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 40000").await;
    let agent = Agent::new(Api::Anthropic, false);
    for (given, sent) in [(500, 500), (30_000, 30_000), (128_000, 10_000)] {
        let mut body = agent.body();
        body["max_tokens"] = given.into();
        body["thinking"] = json!({ "type": "enabled", "budget_tokens": given - 1 });
        agent.request(&proxy, &body).send().await.unwrap();
        let seen = model.last().json();
        assert_eq!(seen["max_tokens"], sent);
        assert!(seen["thinking"]["budget_tokens"].as_u64().unwrap() < sent);
    }
}

#[tokio::test]
async fn claude_4_is_sent_its_thinking_across_an_edit_only_while_it_thinks() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    for (thinking, is_kept) in [(json!({ "type": "adaptive" }), true), (json!(null), false)] {
        let mut agent = Agent::new(Api::Anthropic, false);
        let thought = json!({ "type": "thinking", "thinking": "An old thought.", "signature": "signed" });
        let reply =
            json!({ "role": "assistant", "content": [thought, { "type": "text", "text": is_kept.to_string() }] });
        for system in ["Be brief.", "Be brief. It is a new day."] {
            let mut body = agent.body();
            body["model"] = "claude-opus-4-6".into();
            body["system"] = system.into();
            body["thinking"] = thinking.clone();
            model.respond(axum::Json(json!({ "content": reply["content"], "stop_reason": "end_turn" })));
            agent.request(&proxy, &body).send().await.unwrap().text().await.unwrap();
            agent.history.push(reply.clone());
            agent.ask("Go on.");
        }
        assert_eq!(model.last().body.contains("An old thought."), is_kept);
    }
}

#[tokio::test]
async fn a_large_cap_does_not_undo_a_guess_at_the_window() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    model.set_window(8000);
    let mut agent = Agent { cap: Some(16_000), ..Agent::new(Api::Responses, true).with_long_files() };
    agent.steps(&proxy, 15).await;
    assert_eq!(proxy.metric("resends").await, 1);
    assert_eq!(model.last().json()["max_output_tokens"], 16_000);
}
