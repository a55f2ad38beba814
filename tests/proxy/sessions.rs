//! Which session a request lands in.

use std::sync::Arc;

use foldlog::{Api, store};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    agent::{APIS, Agent},
    common::left_out,
    model::Model,
    support::Proxy,
};

#[tokio::test]
async fn a_retry_an_edit_and_a_changed_first_message_stay_in_their_session() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    for api in APIS {
        let mut agent = Agent::new(api, true);
        agent.steps(&proxy, 2).await;
        agent.clone().step(&proxy).await;
        let first_try = model.last().body;
        agent.step(&proxy).await;
        assert_eq!(model.last().body, first_try);

        let mut typo = agent.clone();
        typo.ask("Tpyo.");
        typo.steps(&proxy, 2).await;
        agent.ask("Typo.");
        agent.step(&proxy).await;
        assert!(!model.last().body.contains("Tpyo."));

        agent.ask("Read the files, on a new day.");
        agent.history.swap_remove(0);
        agent.step(&proxy).await;
        assert!(model.last().body.contains("on a new day"));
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
    assert_eq!(model.last().json()["input"], json!(agent.history[..agent.history.len() - 3]));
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
    let proxy = Proxy::start(&model, "--tenant-header x-team").await;
    let mut agent = Agent::new(Api::OpenAi, true);
    model.say("A hidden step.", &["recall_search"]);
    agent.streams = false;
    agent.step(&proxy).await;
    Agent { key: "another-made-up-key", ..agent.clone() }.step(&proxy).await;
    assert!(!model.last().body.contains("A hidden step."));
    agent.step(&proxy).await;
    assert!(model.last().body.contains("A hidden step."));
    assert_eq!(proxy.sessions().await.len(), 2);

    // Behind a gateway, the key may change.
    for key in ["first-token", "refreshed-token"] {
        agent.key = key;
        agent.request(&proxy, &agent.body()).header("x-team", "blue").send().await.unwrap();
    }
    assert_eq!(proxy.sessions().await.len(), 3);

    // Any header that carries a key tells tenants apart.
    for (name, sessions) in [("x-auth-token", 4), ("x-virtual-key", 5), ("idempotency-key", 6), ("x-trace", 6)] {
        agent.request(&proxy, &agent.body()).header(name, name).send().await.unwrap();
        assert_eq!(proxy.sessions().await.len(), sessions, "{name}");
    }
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
            assert!(model.last().body.len() < agent.body().to_string().len() * 3 / 4);
            sent.push(model.last().body);
        }
        assert_eq!(proxy.sessions().await.len(), APIS.len());
    }
    assert!(sent[..APIS.len()] == sent[APIS.len()..]);
}

#[tokio::test]
async fn after_a_restart_each_of_many_agents_with_one_opening_finds_its_session() {
    let model = Model::start().await;
    let first = Proxy::start(&model, "").await;
    let mut agents = vec![Agent::new(Api::Anthropic, false); 40];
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
