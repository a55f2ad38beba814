//! Steps sent with the client, and its set-up.

use std::time::Duration;

use axum::{http::StatusCode, response::Redirect};
use foldlog::{
    Api::{Anthropic, OpenAi},
    CancellationToken, Usage, limits,
    provider::{Client, ConfigError, HttpSummarizer, Reply, SendError},
};
use tokio::net::TcpListener;

use crate::support::{KEY, Mock, plain_request, stalled};

async fn send(mock: Mock) -> Result<Reply, SendError> {
    Client::new(OpenAi, &mock.url).unwrap().send(&plain_request(OpenAi).await, &[]).await
}

#[tokio::test]
async fn a_reply_keeps_the_providers_json() {
    let chat = r#"{"role":"assistant","content":"caf\u00e9","extra":1.50}"#;
    let blocks = r#"[{"type":"thinking","thinking":"","signature":"s"},{"type":"text","text":"Hi"}]"#;
    let chat_usage = r#""usage":{"prompt_tokens":9,"completion_tokens":2}"#;
    for (api, body, message) in [
        (OpenAi, format!(r#"{{"choices":[{{"message":{chat},"finish_reason":"x"}}],{chat_usage}}}"#), chat.into()),
        (
            Anthropic,
            format!(
                r#"{{"id":"1","content":{blocks},"stop_reason":"x","usage":{{"input_tokens":9,"output_tokens":2}}}}"#
            ),
            format!(r#"{{"role":"assistant","content":{blocks}}}"#),
        ),
    ] {
        let (mock, request) = (Mock::answering(200, body).await, plain_request(api).await);
        let reply = Client::new(api, &mock.url).unwrap().send(&request, &[("x-step", "7")]).await.unwrap();
        assert_eq!(reply.message.json(), message);
        assert_eq!((reply.usage, reply.finish_reason.as_deref()), (Some(Usage::new(9, 2)), Some("x")));
        assert_eq!(mock.seen()[0].text, request.to_json());
        assert_eq!(mock.seen()[0].headers["x-step"], "7");
        assert!(!mock.seen()[0].headers.contains_key("x-foldlog-purpose"));
    }
}

#[tokio::test]
async fn failures_are_typed() {
    for status in [200, 400] {
        let outcome = send(Mock::answering(status, r#"{"error":"prompt is too long"}"#).await).await;
        assert!(matches!(outcome, Err(SendError::Provider(error)) if error.overflow));
    }
    for body in ["", "<html>", "[]", r#"{"choices":[]}"#, r#"{"choices":[{"message":{"role":7}}]}"#] {
        assert!(matches!(send(Mock::answering(200, body).await).await, Err(SendError::Malformed(_))), "{body}");
    }
    let huge = Mock::answering(200, " ".repeat(limits::STREAM_EVENT_BYTES.max + 1)).await;
    assert_eq!(send(huge).await.unwrap_err(), limits::STREAM_EVENT_BYTES.into());

    let silent = Mock::start(|_| stalled("{".into(), &CancellationToken::new())).await;
    let timeout = Duration::from_millis(20);
    let client = Client::new(OpenAi, &silent.url).unwrap().timeout(timeout);
    assert_eq!(client.send(&plain_request(OpenAi).await, &[]).await.unwrap_err(), SendError::TimedOut(timeout));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Mock::answering(200, "").await;
    let url = elsewhere.url.clone();
    let outcome = send(Mock::start(move |_| Redirect::temporary(&url)).await).await;
    assert!(matches!(outcome, Err(SendError::Provider(error)) if error.status == 307 && !error.retryable));
    assert!(elsewhere.seen().is_empty());
}

#[tokio::test]
async fn base_urls_are_taken_as_users_write_them() {
    let mock = Mock::start(|_| StatusCode::NOT_FOUND).await;
    for (api, base, path) in [
        (OpenAi, "/", "/v1/chat/completions"),
        (OpenAi, "/v1/ ", "/v1/chat/completions"),
        (OpenAi, "/api/paas/v4", "/api/paas/v4/chat/completions"),
        (OpenAi, "/v1/chat/completions", "/v1/chat/completions"),
        (OpenAi, "/deployments/d?api-version=1", "/deployments/d/chat/completions?api-version=1"),
        (Anthropic, "/v1", "/v1/messages"),
        (Anthropic, "/anthropic", "/anthropic/v1/messages"),
        (Anthropic, "/v1/messages", "/v1/messages"),
    ] {
        let client = Client::new(api, &format!("{}{base}", mock.url)).unwrap();
        client.send(&plain_request(api).await, &[]).await.unwrap_err();
        assert_eq!(mock.seen().last().unwrap().uri, path);
    }
    for url in ["", "localhost:8080", "ftp://example.com", "http://"] {
        assert!(matches!(Client::new(OpenAi, url), Err(ConfigError::Url(_))), "{url}");
    }
}

#[tokio::test]
async fn no_error_or_debug_text_shows_a_key() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let client = Client::new(OpenAi, &format!("http://me:{KEY}@{address}/{KEY}?key={KEY}")).unwrap().key(KEY).unwrap();
    let broken = client.send(&plain_request(OpenAi).await, &[]).await.unwrap_err();
    assert!(matches!(broken, SendError::Broken(_)));
    let bad_key = client.clone().key(&format!("{KEY}\nmore")).unwrap_err();
    let bad_name = client.clone().header(&format!("api-key: {KEY}"), "").unwrap_err();
    let bad_url = Client::new(OpenAi, &format!("htp://me:{KEY}@host")).unwrap_err();
    let shown = format!("{:?}", (HttpSummarizer::with_client(client, "m"), broken, bad_key, bad_name, bad_url));
    assert!(!shown.contains(KEY), "{shown}");
}
