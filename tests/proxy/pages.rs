//! Who may see the pages of sessions. `tests/cli/browser.rs` opens them in a browser.

use axum::{Json, http::StatusCode};
use foldlog::Api;
use reqwest::Url;
use serde_json::json;

use crate::{
    agent::{Agent, KEY},
    model::Model,
    support::{Proxy, http},
};

#[tokio::test]
async fn only_the_operators_token_opens_a_page() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    Agent::new(Api::OpenAi, false).steps(&proxy, 2).await;
    let id = proxy.sessions().await[0].id.to_string();
    let (list, token) = proxy.pages.split_once("?token=").unwrap();
    let page = Url::parse_with_params(list, [("id", &id)]).unwrap().to_string();

    for url in [list, &page, &format!("{page}&has=0")] {
        let get = || http().get(url);
        let joint = if url.contains('?') { '&' } else { '?' };
        let with_token = |token: &str| http().get(format!("{url}{joint}token={token}"));
        let from_a_web_page = get().header("origin", "http://page.test").header("host", "page.test");
        let others = [get(), get().bearer_auth(KEY), get().bearer_auth("another-key"), from_a_web_page];
        for request in others.into_iter().chain([with_token(""), with_token(KEY)]) {
            let response = request.send().await.unwrap();
            assert_eq!(response.status(), 403, "{url}");
            assert!(!response.text().await.unwrap().contains("Read the files"));
        }
        for request in [get().bearer_auth(token), with_token(token)] {
            let response = request.send().await.unwrap();
            assert_eq!(response.status(), 200, "{url}");
            assert_eq!(response.headers()["cache-control"], "no-store");
            assert!(!response.headers().contains_key("access-control-allow-origin"));
            assert_eq!(response.text().await.unwrap().contains("Read the files"), !url.contains("has="));
        }
    }
    for (url, status) in [(format!("{list}?id=other"), 404), (format!("{page}&has=9999"), 204)] {
        assert_eq!(http().get(url).bearer_auth(token).send().await.unwrap().status(), status);
    }
    assert_eq!(model.seen().len(), 2, "no request for a page goes upstream");
}

#[tokio::test]
async fn a_refused_step_is_on_the_page_without_the_key() {
    let model = Model::start().await;
    let proxy = Proxy::start(&model, "").await;
    let mut agent = Agent::new(Api::OpenAi, false);
    agent.steps(&proxy, 2).await;
    let error = json!({ "error": { "message": format!("{KEY} is over its quota") } });
    model.respond((StatusCode::TOO_MANY_REQUESTS, Json(error)));
    assert_eq!(agent.request(&proxy, &agent.body()).send().await.unwrap().status(), 429);
    agent.step(&proxy).await;

    let url = Url::parse_with_params(&proxy.pages, [("id", proxy.sessions().await[0].id.as_str())]).unwrap();
    let page = http().get(url).send().await.unwrap().text().await.unwrap();
    let is_listed = |line: &str| line.contains("Step 3") && line.contains("429: [hidden] is over its quota");
    assert!(page.lines().any(is_listed) && !page.contains(KEY));
}
