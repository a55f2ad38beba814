//! Requests that an agent makes beside its steps.

use foldlog::Api;
use serde_json::json;

use crate::{
    agent::{APIS, Agent},
    model::{Ids, Model, Said},
    support::Proxy,
};

#[tokio::test]
async fn a_question_about_the_history_is_folded_and_leaves_no_trace() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    model.set_window(8000);
    for api in APIS {
        let mut agent = Agent::new(api, true).with_long_files();
        agent.steps(&proxy, 10).await;
        let mut question = Agent { has_tools: false, ..agent.clone() };
        agent.steps(&proxy, 2).await;

        question.ask("Write a snapshot of the state.");
        model.say("A snapshot.", &[]);
        let response = question.request(&proxy, &question.body()).send().await.unwrap();
        assert!(response.text().await.unwrap().contains("A snapshot."));
        assert!(model.last().text.contains("Write a snapshot"));

        // A piece of the history goes on from no session.
        question.history.drain(1..question.history.len() - if api == Api::Responses { 4 } else { 3 });
        let body = question.body();
        question.request(&proxy, &body).send().await.unwrap().text().await.unwrap();
        assert_eq!(model.last().text, body.to_string());
    }
    assert_eq!(proxy.sessions().await.len(), APIS.len());
    assert_eq!(proxy.rewinds().await, [0; APIS.len()]);
    assert_eq!(proxy.metric("failures").await, 0);
}

#[tokio::test]
async fn a_long_question_goes_whole_and_gets_the_providers_refusal() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    model.set_window(8000);
    for (mut agent, has_tools) in Agent::all().flat_map(|agent| [(agent.clone(), true), (agent, false)]) {
        agent.has_tools = has_tools;
        agent.ask(&format!("Summarize this. {} Be brief.", "the river runs under the bridge\n".repeat(2000)));
        let answer = agent.request(&proxy, &agent.body()).send().await.unwrap().text().await.unwrap();
        assert!(answer.contains("too long") || answer.contains("context_length_exceeded"), "{answer}");
        assert_eq!(model.take_seen().into_iter().map(|seen| seen.text).collect::<Vec<_>>(), [agent.body().to_string()]);
    }
}

#[tokio::test]
async fn a_request_that_cannot_recall_goes_whole_while_that_fits() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 60000").await;
    let mut agent = Agent::new(Api::Anthropic, false);
    agent.fold(&proxy, &model).await;
    let mut compacting = agent.clone();
    compacting.ask("CRITICAL: Respond with TEXT ONLY. Summarize.");
    let mut without_calls = agent.body();
    without_calls["tool_choice"] = json!({ "type": "none" });
    for body in [compacting.body(), without_calls, Agent { has_tools: false, ..agent.clone() }.body()] {
        agent.request(&proxy, &body).send().await.unwrap();
        assert_eq!(model.last().body, body);
    }
}

#[tokio::test]
async fn a_request_beside_a_step_or_between_two_stores_no_second_history() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    model.set_mind(Ids::Random, |_| Ok(Said { text: "On.".into(), thought: None, calls: vec!["read"] }));
    let mut agent = Agent::new(Api::OpenAi, false);
    agent.fold(&proxy, &model).await;
    let mut aside = agent.clone();
    aside.ask("Suggest what to ask next.");

    let upstream = model.respond_slowly("data: {\"choices\": [{\"delta\": {\"content\": \"Hi\"}}]}\n\n");
    let under_way = agent.request(&proxy, &agent.body()).send().await.unwrap();
    aside.clone().step(&proxy).await;
    assert!(model.last().text.contains("Removed by the system"));
    drop(under_way);
    upstream.closed().await;

    agent.step(&proxy).await;
    let mut aside = agent.clone();
    aside.ask("Suggest what to ask next.");
    aside.step(&proxy).await;
    agent.steps(&proxy, 2).await;
    assert!(!model.last().text.contains("Suggest"));
    assert_eq!(proxy.sessions().await.len(), 1);
}

#[tokio::test]
async fn a_conversation_with_no_tools_is_folded_in_one_session() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 6000").await;
    model.set_window(6000);
    let mut agent = Agent { has_tools: false, ..Agent::new(Api::Anthropic, true) };
    for number in 0..10 {
        model.say(&format!("{number}: {}", "a long and winding reply ".repeat(150)), &[]);
        agent.step(&proxy).await;
        agent.ask("More.");
    }
    assert!(model.last().body.get("tools").is_none());
    assert_eq!(proxy.sessions().await.len(), 1);
}
