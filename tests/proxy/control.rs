//! Pins, pauses, compactions and the status over HTTP, and shadow mode.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use foldlog::Api;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    agent::{APIS, Agent, KEY},
    model::Model,
    support::{Proxy, foldlog, http},
};

const RULE: &str = "Never push to main.";
const CONVERSATION: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

async fn ask(proxy: &Proxy, key: &str, method: Method, path: &str, body: &str) -> (u16, Value) {
    let request = http().request(method, format!("{}/foldlog/conversations/{path}", proxy.url));
    let response = request.bearer_auth(key).body(body.to_owned()).send().await.unwrap();
    (response.status().as_u16(), serde_json::from_str(&response.text().await.unwrap()).unwrap())
}

async fn printed(proxy: &Proxy, line: &str) -> String {
    let output = foldlog(&proxy.home).args(line.split_whitespace()).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn a_pin_is_in_every_request_until_it_is_removed() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 8000").await;
    let (pins, pin) = (format!("{CONVERSATION}/pins"), json!({ "text": RULE }).to_string());
    for api in APIS {
        let mut agent = Agent { conversation: Some(CONVERSATION), ..Agent::new(api, true) }.with_long_files();
        agent.step(&proxy).await;
        let (status, answer) = ask(&proxy, KEY, Method::POST, &pins, &pin).await;
        assert_eq!((status, &answer["pins"]), (200, &json!([RULE])), "{answer}");
        for _ in 0..10 {
            agent.step(&proxy).await;
            assert_eq!(model.last().text.matches(RULE).count(), 1, "{api:?}");
        }
        assert_eq!(ask(&proxy, KEY, Method::DELETE, &pins, "").await.1["pins"], json!([]));
        agent.step(&proxy).await;
        assert!(!model.last().text.contains(RULE), "{api:?}");
    }
    assert_eq!(ask(&proxy, KEY, Method::POST, &pins, "Be good.").await.0, 400);
}

#[tokio::test]
async fn nothing_is_folded_during_a_pause_and_a_compaction_can_be_asked_for() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "--window 20000").await;
    let mut agent = Agent::new(Api::OpenAi, false).with_long_files();
    agent.steps(&proxy, 2).await;
    assert_eq!(ask(&proxy, KEY, Method::POST, "current/pause", "").await.1["is_paused"], true);
    for _ in 0..13 {
        let own = agent.body().to_string();
        agent.step(&proxy).await;
        assert!(model.last().text == own);
    }
    assert!(printed(&proxy, "status --line").await.contains("paused"));

    ask(&proxy, KEY, Method::POST, "current/resume", "").await;
    agent.steps(&proxy, 2).await;
    assert!(model.last().text.contains("recall_search"));
    assert_eq!(ask(&proxy, KEY, Method::POST, "current/compact", "").await.1["compactions"], 1);
    agent.step(&proxy).await;
    assert!(model.last().text.contains("Files were read."));
}

#[tokio::test]
async fn neither_another_key_nor_a_token_that_only_names_the_owner_reaches_a_conversation() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let mut agent = Agent::new(Api::OpenAi, false);
    agent.steps(&proxy, 2).await;
    let (status, own) = ask(&proxy, KEY, Method::GET, "current", "").await;
    assert_eq!(status, 200);
    assert_eq!(ask(&proxy, "another-key", Method::GET, own["session"].as_str().unwrap(), "").await.0, 404);
    // With no id of its own, a conversation may be shared by two people who open alike.
    assert_eq!(ask(&proxy, KEY, Method::POST, "current/pins", r#"{"text": "x"}"#).await.0, 409);

    let claims = BASE64_URL_SAFE_NO_PAD.encode(r#"{"tid": "directory", "oid": "user"}"#);
    agent.key = format!("e30.{claims}.signed").leak();
    agent.steps(&proxy, 2).await;
    assert_eq!(ask(&proxy, &format!("e30.{claims}.forged"), Method::GET, "current", "").await.0, 403);
}

#[tokio::test]
async fn shadow_mode_changes_nothing_and_reports_what_folding_would_have_saved() {
    for api in APIS {
        let model = Model::start().await;
        let proxy = Proxy::start(&model, "--shadow --window 60000").await;
        let mut agent = Agent::new(api, true).with_long_files();
        for _ in 0..45 {
            let own = agent.body().to_string();
            agent.step(&proxy).await;
            assert_eq!(model.take_seen().iter().map(|seen| &seen.text).collect::<Vec<_>>(), [&own]);
        }
        let (_, status) = ask(&proxy, KEY, Method::GET, "current", "").await;
        let costs = &status["costs"];
        assert!(costs["sent"]["tokens"].as_u64() < costs["sent_alone"]["tokens"].as_u64(), "{api:?}: {costs}");
        assert_eq!(ask(&proxy, KEY, Method::POST, "current/compact", "").await.0, 409);
        assert!(printed(&proxy, "status --line").await.starts_with("foldlog: shadow"));
    }
}

#[tokio::test]
async fn status_and_stats_tell_of_a_running_proxy_and_of_one_that_was_killed() {
    let model = Model::start().await;
    let mut proxy = Proxy::start(&model, "--window 8000").await;
    assert_eq!(printed(&proxy, "status --line").await, "foldlog: on\n");
    let mut agent = Agent::new(Api::OpenAi, false);
    agent.fold(&proxy, &model).await;
    assert!(printed(&proxy, "status --line").await.contains("k/8k"));
    let status: Value = serde_json::from_str(&printed(&proxy, "status --json --store log.db").await).unwrap();
    let steps = model.seen().iter().filter(|seen| !seen.is_summary()).count();
    assert_eq!((&status["proxies"][0]["steps"], &status["store"]["sessions"]), (&json!(steps), &json!(1)));

    let inspected: Value = serde_json::from_str(&printed(&proxy, "inspect --json --store log.db").await).unwrap();
    for by in ["day", "project", "session"] {
        let stats = printed(&proxy, &format!("stats --json --store log.db --since 1h --by {by}")).await;
        assert_eq!(serde_json::from_str::<Value>(&stats).unwrap()["rows"][0]["costs"], inspected["costs"]);
    }
    proxy.process.kill().await.unwrap();
    assert_eq!(printed(&proxy, "status --line").await, "foldlog: off\n");
}
