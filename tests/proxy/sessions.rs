//! Which session a request lands in.

use std::sync::Arc;

use foldlog::{Api, store};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    agent::{APIS, Agent},
    common::left_out,
    model::{Ids, Model, Said},
    support::Proxy,
};

#[tokio::test]
async fn a_retry_an_edit_and_a_changed_first_message_stay_in_their_session() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    model.set_mind(Ids::Random, |_| Ok(Said { text: "On.".into(), thought: Some("Hm.".into()), calls: vec!["read"] }));
    for api in APIS {
        let mut agent = Agent::new(api, true);
        agent.steps(&proxy, 2).await;
        agent.clone().step(&proxy).await;
        let first_try = model.last().text;
        agent.step(&proxy).await;
        assert_eq!(model.last().text, first_try);

        let mut typo = agent.clone();
        typo.ask("Tpyo.");
        typo.step(&proxy).await;
        agent.ask("Typo.");
        agent.step(&proxy).await;
        assert!(!model.last().text.contains("Tpyo."));

        agent.ask("Read the files, on a new day.");
        agent.history.swap_remove(0);
        agent.step(&proxy).await;
        assert!(model.last().text.contains("on a new day"));
    }
    assert_eq!(proxy.sessions().await.len(), APIS.len());
}

#[tokio::test]
async fn after_the_providers_compaction_the_agent_goes_on_in_one_new_session() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let mut agent = Agent::new(Api::Responses, true);
    agent.steps(&proxy, 2).await;
    agent.history.truncate(1);
    agent.history.push(json!({ "type": "compaction", "id": "cmp_1", "encrypted_content": "opaque" }));
    agent.steps(&proxy, 3).await;
    assert_eq!(model.last().body["input"], json!(agent.history[..agent.history.len() - 3]));
    assert_eq!(proxy.rewinds().await, [0, 0]);
}

#[tokio::test]
async fn two_agents_that_part_get_a_session_each_and_keep_it() {
    for shared_steps in [0, 2] {
        let model = Model::start().await;
        let proxy = Proxy::start(&model, "").await;
        let mut one = Agent::new(Api::Anthropic, true);
        one.steps(&proxy, shared_steps).await;
        let mut other = one.clone();
        for _ in 0..6 {
            one.step(&proxy).await;
            other.step(&proxy).await;
        }
        let rewinds = proxy.rewinds().await;
        assert!(rewinds.len() == 2 && rewinds.iter().all(|count| *count <= 2), "{rewinds:?}");
    }
}

#[tokio::test]
async fn a_session_is_reached_only_by_its_tenant() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--tenant-header x-team --window 8000").await;
    let mut agent = Agent::new(Api::OpenAi, false);
    agent.fold(&proxy, &model).await;
    model.say("A hidden step.", &["recall_search"]);
    agent.step(&proxy).await;
    let has_hidden_step = || model.last().text.contains(r#""name":"recall_search","arguments""#);
    agent.request(&proxy, &agent.body()).send().await.unwrap();
    assert!(has_hidden_step());
    for (name, value) in [("x-team", "blue"), ("x-auth-token", "t"), ("session-id", "other")] {
        agent.request(&proxy, &agent.body()).header(name, value).send().await.unwrap();
        assert!(!has_hidden_step(), "{name}");
    }
    let mut for_user = agent.body();
    for_user["user"] = "someone".into();
    agent.request(&proxy, &for_user).send().await.unwrap();
    assert!(!has_hidden_step());
    Agent { key: "another-made-up-key", ..agent.clone() }.step(&proxy).await;
    assert!(!has_hidden_step());
    for name in ["idempotency-key", "x-trace"] {
        agent.request(&proxy, &agent.body()).header(name, "new").send().await.unwrap();
        assert!(has_hidden_step(), "{name}");
    }

    // Behind a gateway, the key may change.
    let before = proxy.sessions().await.len();
    let mut agent = Agent::new(Api::OpenAi, false);
    for key in ["first-token", "refreshed-token", "later-token"] {
        agent.key = key;
        let response = agent.request(&proxy, &agent.body()).header("x-team", "red").send().await.unwrap();
        agent.received = response.text().await.unwrap();
        agent.take_reply();
    }
    assert_eq!(proxy.sessions().await.len(), before + 1);
}

#[tokio::test]
async fn after_a_kill_the_next_request_is_the_same_byte_for_byte() {
    let mut sent = Vec::new();
    for is_killed in [false, true] {
        let model = Model::start().await;
        let mut proxy = Proxy::start(&model, "--window 12000").await;
        let mut agents = APIS.map(|api| Agent::new(api, true).with_long_files());
        for agent in &mut agents {
            agent.steps(&proxy, 12).await;
        }
        if is_killed {
            proxy.process.kill().await.unwrap();
            proxy = Proxy::start_in(proxy.home.clone(), &model, "--store log.db --window 12000").await;
        }
        for agent in &mut agents {
            agent.step(&proxy).await;
            assert!(model.last().text.len() < agent.body().to_string().len() * 3 / 4);
            sent.push(model.last().text);
        }
        assert_eq!(proxy.sessions().await.len(), APIS.len());
    }
    assert!(sent[..APIS.len()] == sent[APIS.len()..]);
}

#[tokio::test]
async fn after_a_restart_each_of_many_agents_with_one_opening_finds_its_session() {
    let model = Model::start().await;
    let first = Proxy::start(&model, "").await;
    let mut agents = vec![Agent::new(Api::Anthropic, false); 30];
    for agent in &mut agents {
        agent.step(&first).await;
    }
    let second = Proxy::start_in(first.home.clone(), &model, "--store log.db").await;
    for agent in &mut agents {
        agent.step(&second).await;
    }
    assert_eq!(second.sessions().await.len(), agents.len());
}

#[tokio::test]
async fn two_proxies_on_one_database_take_turns_in_a_session() {
    let Ok(url) = std::env::var("FOLDLOG_POSTGRES") else { return left_out("two proxies: set FOLDLOG_POSTGRES") };
    let model = Model::start().await;
    let home = Arc::new(TempDir::new().unwrap());
    let flags = format!("--store {url} --window 8000");
    let proxies = [Proxy::start_in(home.clone(), &model, &flags).await, Proxy::start_in(home, &model, &flags).await];
    let store = store::open_read_only(&url).await.unwrap();
    let before = store.list(None, 10_000).await.unwrap();

    model.set_window(8000);
    let mut agent = Agent::new(Api::Anthropic, true).with_long_files();
    agent.key = format!("key-{}", fastrand::u64(..)).leak();
    for step in 0..20 {
        agent.step(&proxies[usize::from(step % 3 == 1)]).await;
    }
    let mut sessions = store.list(None, 10_000).await.unwrap();
    sessions.retain(|session| !before.contains(session));
    assert_eq!(sessions.len(), 1);
    store::verify(&*store, &sessions[0].id).await.unwrap();
    assert_eq!(proxies[0].metric("failures").await + proxies[1].metric("failures").await, 0);
}

/// Google's Python SDK does this.
#[tokio::test]
async fn a_signature_that_comes_back_in_url_safe_base64_is_the_same() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let mut agent = Agent::new(Api::Gemini, false);
    for step in 0..5 {
        let signature = format!("Cq4BAVSoXO+k3mZ/7fHtR2wLd9XbYpUe{step}+A/=");
        let part = serde_json::json!({ "functionCall": { "name": "read", "args": {} }, "thoughtSignature": signature });
        let candidate = serde_json::json!({ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" });
        model.respond(axum::Json(serde_json::json!({ "candidates": [candidate] })));
        agent.step(&proxy).await;
        let reply = agent.history.len() - 2;
        agent.history[reply]["parts"][0]["thoughtSignature"] = signature.replace('+', "-").replace('/', "_").into();
    }
    assert_eq!((proxy.rewinds().await, proxy.metric("forks").await), (vec![0], 0));
}

#[tokio::test]
async fn going_back_to_a_step_brings_back_its_result_though_that_was_folded_since() {
    for (api, flags) in crate::agent::APIS.into_iter().zip(["--window 8000", "--window 5000"].into_iter().cycle()) {
        let model = Model::start().await;
        let proxy = Proxy::start(&model, flags).await;
        let (mut agent, mut earlier) = (Agent::new(api, false), Vec::new());
        for step in 0..16 {
            agent.file = format!("{}end-of-file-{step}.", crate::agent::long_file());
            agent.step(&proxy).await;
            earlier.push(agent.clone());
        }
        for (step, mut agent) in earlier.into_iter().enumerate().rev().step_by(5) {
            agent.step(&proxy).await;
            assert!(model.last().text.contains(&format!("bridge\\nend-of-file-{step}.")), "{api:?}, step {step}");
        }
    }
}
