//! Folding, overflow and recall, in every form.

use axum::http::StatusCode;
use foldlog::Api;
use regex::Regex;
use serde_json::json;

use crate::{
    agent::{APIS, Agent, KEY},
    model::{BYTES_PER_TOKEN, Ids, Model, Said},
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
        assert!(model.last().text.contains("Read the files."));
    }
    assert_eq!(proxy.sessions().await.len(), 8);
    assert!(proxy.metric("resends").await >= 8);
    assert_eq!(proxy.metric("failures").await, 0);
}

#[tokio::test]
async fn recall_is_answered_inside_one_reply_and_only_the_model_sees_it() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    for mut agent in Agent::all() {
        agent.fold(&proxy, &model).await;
        model.say("Looking.", &["recall_search"]);
        model.say("Found.", &["read"]);
        let reply = agent.step(&proxy).await;
        let last = model.last();
        assert!(!agent.received.contains("recall_search"), "{}", agent.received);
        assert_eq!(reply.message.calls().len(), 1);
        assert!(reply.message.text().starts_with("Looking."));
        assert_eq!(reply.usage.unwrap().completion_tokens, 2 * 9);
        assert!(reply.message.text().ends_with("Found."));
        assert_eq!(reply.usage.unwrap().prompt_tokens as usize, last.text.len() / BYTES_PER_TOKEN);
        assert_eq!(last.text.matches("needle in hay").count(), 2, "{}", last.text);
        assert_is_one_stream(&agent);

        // The proxy's call comes first, so the client's must be numbered anew.
        model.say("Both.", &["recall_search", "read"]);
        assert_eq!(agent.step(&proxy).await.message.calls().len(), 1);
        assert!(!agent.received.contains("recall_search"), "{}", agent.received);
        assert_is_one_stream(&agent);
        agent.step(&proxy).await;
        let later = model.last().text;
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
async fn recall_that_will_not_end_loses_its_tools_and_never_ends_empty() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    for mut agent in Agent::all() {
        agent.fold(&proxy, &model).await;
        (0..8).for_each(|_| model.say("", &["recall_search"]));
        assert_eq!(agent.step(&proxy).await.message.calls().len(), 1);
        assert!(!model.last().body["tools"].to_string().contains("recall_search"));

        (0..10).for_each(|_| model.say("", &["recall_search"]));
        let response = agent.request(&proxy, &agent.body()).send().await.unwrap();
        assert!(agent.streams || response.status() == 502);
        assert!(response.text().await.unwrap().contains("gave no answer"));
        agent.step(&proxy).await;
        assert!(model.last().body["tools"].to_string().contains("recall_search"));
    }
    assert_eq!(proxy.sessions().await.len(), 8);
}

#[tokio::test]
async fn a_refusal_after_a_recall_keeps_its_status_while_nothing_has_been_sent() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    for mut agent in Agent::all().filter(|agent| !agent.streams || agent.api == Api::OpenAi) {
        agent.fold(&proxy, &model).await;
        model.say("", &["recall_search"]);
        model.respond((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")], "slow down"));
        let response = agent.request(&proxy, &agent.body()).send().await.unwrap();
        assert_eq!((response.status().as_u16(), response.headers()["retry-after"].to_str().unwrap()), (429, "7"));
    }
}

#[tokio::test]
async fn an_answer_that_must_have_a_format_has_no_text_of_a_recall_before_it() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    for mut agent in Agent::all() {
        agent.fold(&proxy, &model).await;
        let mut body = agent.body();
        let format = json!({ "type": "json_schema" });
        match agent.api {
            Api::OpenAi => body["response_format"] = format,
            Api::Anthropic => body["output_config"] = json!({ "format": format }),
            Api::Responses => body["text"] = json!({ "format": format }),
            _ => body["generationConfig"] = json!({ "responseMimeType": "application/json" }),
        }
        model.say("[1]", &["recall_search"]);
        model.say("[2]", &[]);
        agent.received = agent.request(&proxy, &body).send().await.unwrap().text().await.unwrap();
        assert_eq!(agent.take_reply().message.text(), "[2]");
        assert_is_one_stream(&agent);
    }
}

#[tokio::test]
async fn a_passing_fault_is_not_reported_as_the_overflow_that_a_fallback_met() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    model.set_window(8000);
    for mut agent in Agent::all().map(Agent::with_long_files) {
        agent.steps(&proxy, 12).await;
        model.set_mind(Ids::Counted, |_| Err(StatusCode::INTERNAL_SERVER_ERROR));
        assert_eq!(agent.request(&proxy, &agent.body()).send().await.unwrap().status(), 500);
        model.set_mind(Ids::Counted, |_| Ok(Said { text: "On. ".repeat(60), thought: None, calls: vec!["read"] }));
    }
}

#[tokio::test]
async fn a_call_with_a_copied_placeholder_never_reaches_the_client() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    let placeholder = Regex::new(r"\[Removed by the system[^\]]*\]").unwrap();
    for mut agent in Agent::all() {
        agent.fold(&proxy, &model).await;
        model.say(placeholder.find(&model.last().text).unwrap().as_str(), &["read", "write"]);
        model.say("I will read it first.", &["read"]);
        let calls = agent.step(&proxy).await.message.calls();
        assert_eq!(calls.iter().map(|call| &*call.name).collect::<Vec<_>>(), ["read"], "{}", agent.received);
        assert_eq!(model.last().text.matches("This call was not run").count(), 2);
        assert_is_one_stream(&agent);
    }
}

#[tokio::test]
async fn where_the_provider_can_add_tools_later_the_opening_stays_as_it_was() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    let mut codex = Agent::new(Api::Responses, true);
    codex.history.insert(0, json!({ "type": "additional_tools", "role": "developer", "tools": [] }));
    codex.fold(&proxy, &model).await;
    let sent = model.last().body;
    assert_eq!((&sent["tools"], &sent["input"][0]), (&codex.body()["tools"], &codex.history[0]));
    assert_eq!(sent["input"][2]["tools"][0]["name"], "recall_search");

    let mut claude = Agent::new(Api::Anthropic, false);
    claude.fold(&proxy, &model).await;
    let ask =
        || claude.request(&proxy, &claude.body()).header("anthropic-beta", "mid-conversation-tool-changes-1").send();
    ask().await.unwrap();
    let sent = model.last().body;
    assert_eq!(sent["tools"][1]["defer_loading"], true);
    assert_eq!(sent["messages"][1]["content"][0]["tool"]["name"], "recall_search");

    // A server that refuses it gets them in the list.
    model.respond((StatusCode::BAD_REQUEST, "unknown block"));
    assert_eq!(ask().await.unwrap().status(), 200);
    let sent = model.last();
    assert!(
        sent.text.contains("recall_search") && !sent.text.contains("tool_addition") && !sent.text.contains("defer")
    );
}

#[tokio::test]
async fn summaries_use_the_clients_key_and_model_and_no_key_is_stored() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 20000").await;
    for api in APIS {
        let before = model.seen().len();
        let mut agent = Agent::new(api, true);
        for _ in 0..24 {
            model.say(&"a long and winding reply ".repeat(150), &[]);
            agent.step(&proxy).await;
            agent.ask("More.");
        }
        let summary = model.seen().into_iter().skip(before).find(|seen| seen.is_summary()).unwrap();
        assert_eq!(summary.headers["authorization"], format!("Bearer {KEY}"));
        assert_eq!(summary.uri, agent.path());
        assert!(summary.body.get("max_output_tokens").is_none(), "the client gave no cap, and may not be allowed one");
        for field in ["model", "tools"] {
            assert_eq!(summary.body[field], agent.body()[field]);
        }
    }
    // Records are compressed, so a search of the files alone would miss a key in an event.
    let store = foldlog::store::open_read_only(proxy.home.path().join("log.db").to_str().unwrap()).await.unwrap();
    for session in store.list(None, usize::MAX).await.unwrap() {
        let events = store.read(&session.id, 0, usize::MAX).await.unwrap();
        assert!(events.len() as u64 >= session.events && !serde_json::to_string(&events).unwrap().contains(KEY));
    }
    for file in std::fs::read_dir(proxy.home.path()).unwrap().map(|entry| entry.unwrap().path()) {
        if file.is_dir() {
            continue;
        }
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
        assert!(counted.text.len() < body.to_string().len() * 3 / 4 && counted.text.contains("The newest words."));
        assert!(counted.body.as_object().unwrap().keys().all(|field| body.get(field).is_some()));
    }
}

#[tokio::test]
async fn a_cap_is_lowered_only_once_it_has_been_refused() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 40000").await;
    let agent = Agent::new(Api::Anthropic, false);
    let mut body = agent.body();
    body["max_tokens"] = 128_000.into();
    body["thinking"] = json!({ "type": "enabled", "budget_tokens": 127_999 });
    agent.request(&proxy, &body).send().await.unwrap();
    assert_eq!(model.last().text, body.to_string());

    let message = "input length and `max_tokens` exceed context limit: 90 + 128000 > 40000";
    model.respond((StatusCode::BAD_REQUEST, axum::Json(json!({ "error": { "message": message } }))));
    assert_eq!(agent.request(&proxy, &body).send().await.unwrap().status(), 200);
    (body["max_tokens"], body["thinking"]["budget_tokens"]) = (10_000.into(), 5000.into());
    assert_eq!(model.last().text, body.to_string());
}

#[tokio::test]
async fn claude_4_is_sent_its_thinking_across_a_fold_only_while_it_thinks() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    let thinker = |_: &_| Ok(Said { text: "On.".into(), thought: Some("An old thought.".into()), calls: vec!["read"] });
    model.set_mind(Ids::Random, thinker);
    for (thinking, is_kept) in [(json!({ "type": "adaptive" }), true), (json!(null), false)] {
        let mut agent = Agent::new(Api::Anthropic, false).with_long_files();
        while agent.history.len() == 1 || !model.last().text.contains("Removed by the system") {
            let mut body = agent.body();
            (body["model"], body["thinking"]) = ("claude-opus-4-6".into(), thinking.clone());
            agent.received = agent.request(&proxy, &body).send().await.unwrap().text().await.unwrap();
            agent.take_reply();
        }
        assert_eq!(model.last().text.contains("An old thought."), is_kept);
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
    assert_eq!(model.last().body["max_output_tokens"], 16_000);
}
