//! Requests that an agent makes beside its steps.

use foldlog::Api;

use crate::{
    agent::{APIS, Agent},
    model::{BYTES_PER_TOKEN, Model},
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
        assert!(model.last().body.contains("Write a snapshot"));

        // A piece of the history goes on from no session.
        question.history.drain(1..question.history.len() - if api == Api::Responses { 4 } else { 3 });
        let body = question.body();
        question.request(&proxy, &body).send().await.unwrap().text().await.unwrap();
        assert_eq!(model.last().body, body.to_string());
    }
    assert_eq!(proxy.sessions().await.len(), APIS.len());
    assert_eq!(proxy.rewinds().await, [0; APIS.len()]);
    assert_eq!(proxy.metric("failures").await, 0);
}

#[tokio::test]
async fn a_long_question_is_folded_only_if_it_is_refused() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    for mut agent in Agent::all() {
        agent.has_tools = false;
        agent.history.clear();
        agent.ask(&format!("Summarize this. {} Be brief.", "the river runs under the bridge\n".repeat(2000)));
        let body = agent.body();
        for window in [100_000, 8000] {
            model.set_window(window);
            model.say("A summary.", &[]);
            let response = agent.request(&proxy, &body).send().await.unwrap();
            assert!(response.text().await.unwrap().contains("A summary."));
            let sent = model.last().body;
            let asked = body.to_string();
            assert_eq!(sent == asked, asked.len() < window * BYTES_PER_TOKEN);
            assert!(sent.contains("Summarize this.") && sent.contains("Be brief."));
        }
    }
    assert!(proxy.sessions().await.is_empty());
}

#[tokio::test]
async fn a_request_beside_a_step_or_between_two_stores_no_second_history() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let mut agent = Agent::new(Api::OpenAi, false);
    agent.step(&proxy).await;
    let mut aside = agent.clone();
    aside.ask("Suggest what to ask next.");

    let upstream = model.respond_slowly(": ping\n\n");
    let under_way = agent.request(&proxy, &agent.body()).send().await.unwrap();
    aside.clone().step(&proxy).await;
    drop(under_way);
    upstream.closed().await;

    model.say("A hidden step.", &["recall_search"]);
    agent.step(&proxy).await;
    aside.step(&proxy).await;
    agent.step(&proxy).await;
    assert!(model.last().body.contains("A hidden step.") && !model.last().body.contains("Suggest"));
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
    assert!(model.last().json().get("tools").is_none());
    assert_eq!(proxy.sessions().await.len(), 1);
}
