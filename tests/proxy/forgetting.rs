//! What was redacted or deleted stays away, though the client sends it again.

use std::process::Stdio;

use foldlog::{Api, store};

use crate::{
    agent::{APIS, Agent},
    embedded::Embedded,
    model::Model,
    support::{Proxy, foldlog},
};

const SECRET: &str = "made-up-secret-4711";

#[tokio::test(start_paused = true)]
async fn a_redacted_text_is_neither_sent_on_nor_stored_again() {
    for api in APIS {
        let host = Embedded::start(Some(8000)).await;
        let mut agent = Agent::new(api, true).with_long_files();
        agent.ask(&format!("The password is {SECRET}."));
        for _ in 0..10 {
            host.step(&mut agent).await;
        }
        let store = host.runtime.store();
        let id = store.list(None, 10).await.unwrap().remove(0).id;
        host.runtime.session(&id).await.unwrap().redact(SECRET).await.unwrap();
        host.model.take_seen();

        let mut question = Agent { has_tools: false, history: Vec::new(), ..agent.clone() };
        question.ask(SECRET);
        for client in [&mut agent.clone(), &mut agent, &mut question] {
            host.step(client).await;
        }
        assert!(host.model.seen().iter().all(|seen| !seen.text.contains(SECRET) && seen.text.contains("[redacted]")));
        host.proxy.shutdown().await;
        assert_eq!(store.list(None, 10).await.unwrap().len(), 1);
        assert!(store::search(store, &id, SECRET, 0, 1).await.unwrap().hits.is_empty());
    }
}

#[tokio::test]
async fn a_deleted_conversation_is_served_and_not_stored_again() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    let mut agent = Agent::new(Api::Anthropic, true);
    agent.steps(&proxy, 4).await;
    let mut edited = agent.clone();
    edited.ask("Something else.");
    agent.fold(&proxy, &model).await;
    let id = proxy.sessions().await.remove(0).id;
    let mut delete = foldlog(&proxy.home);
    delete.args(["delete", "--store", "log.db", "--session", id.as_str()]).stdout(Stdio::null());
    assert!(delete.status().await.unwrap().success());

    agent.steps(&proxy, 3).await;
    assert!(model.last().text.contains("Removed by the system"));
    edited.steps(&proxy, 2).await;
    assert!(proxy.sessions().await.is_empty());
    Agent::new(Api::Anthropic, true).step(&proxy).await;
    assert_eq!(proxy.sessions().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_refused_for_its_key_adds_nothing_to_its_session() {
    let host = Embedded::start(None).await;
    let mut agent = Agent::new(Api::OpenAi, false);
    host.step(&mut agent).await;
    let mut refused = agent.clone();
    refused.ask(SECRET);
    host.model.respond(axum::http::StatusCode::UNAUTHORIZED);
    assert_eq!(host.ask(&refused, &refused.body().to_string()).await.0, 401);
    host.step(&mut agent).await;
    host.proxy.shutdown().await;
    let sessions = host.runtime.store().list(None, 10).await.unwrap();
    let events = host.runtime.store().read(&sessions[0].id, 0, 100).await.unwrap();
    assert_eq!(sessions.len(), 1);
    assert!(events.iter().all(|event| !String::from_utf8_lossy(&event.encode()).contains(SECRET)));
}
