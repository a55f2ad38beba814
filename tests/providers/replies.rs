//! Which replies count as a summary, and how the others fail.

use std::{path::Path, time::Duration};

use axum::{body::Body, http::StatusCode};
use foldlog::{
    Api::{self, Anthropic, OpenAi},
    CancellationToken, ProviderError, Summarizer, Summary, SummaryError, Usage, limits,
};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::mpsc;

use crate::support::{KEY, Mock, call, chat, delta, events, plain_request, says, stalled};

async fn read(api: Api, body: impl Into<String>) -> Result<Summary, SummaryError> {
    Mock::answering(200, body).await.summarize(api).await
}

fn provider_error(outcome: Result<Summary, SummaryError>) -> ProviderError {
    match outcome {
        Err(SummaryError::Provider(error)) => error,
        other => panic!("not a provider's error: {other:?}"),
    }
}

#[tokio::test]
async fn recorded_replies_are_read() {
    let Some(shared) = std::env::var_os("FOLDLOG_SHARED") else {
        return crate::common::left_out("recorded replies, because FOLDLOG_SHARED is not set");
    };
    let recorded = |name| std::fs::read_to_string(Path::new(&shared).join("providers/recorded").join(name)).unwrap();
    for (api, name, cached) in [(OpenAi, "chat-stream.sse", 3), (Anthropic, "messages-stream.sse", 11)] {
        let summary = read(api, recorded(name)).await.unwrap();
        assert_eq!(summary.blocks, ["Hello! How can I help you today?"]);
        let Usage { prompt_tokens, cached_tokens, completion_tokens, .. } = summary.usage.unwrap();
        assert_eq!((prompt_tokens, cached_tokens, completion_tokens), (12, cached, 10));
    }
    for (api, name) in [
        (OpenAi, "chat-stream-max-tokens.sse"),
        (OpenAi, "chat-stream-window-full.sse"),
        (Anthropic, "messages-stream-max-tokens.sse"),
    ] {
        assert_eq!(read(api, recorded(name)).await, Err(SummaryError::Truncated), "{name}");
    }
    for (api, name) in [(OpenAi, "chat-stream-overflow.json"), (Anthropic, "messages-stream-overflow.json")] {
        let error = provider_error(Mock::answering(400, recorded(name)).await.summarize(api).await);
        assert_eq!((error.overflow, error.limit), (true, Some(2048)), "{name}");
    }
}

#[tokio::test]
async fn only_a_known_complete_reason_passes() {
    for api in [OpenAi, Anthropic] {
        let ending = async |reason| read(api, says(api, "Text", reason)).await;
        for reason in ["stop", "STOP", "end_turn", "stop_sequence", "eos"] {
            assert_eq!(ending(reason).await.unwrap().blocks, ["Text"]);
        }
        for reason in ["length", "model_length", "max_tokens", "model_context_window_exceeded"] {
            assert_eq!(ending(reason).await, Err(SummaryError::Truncated));
        }
        for reason in ["tool_calls", "tool_use"] {
            assert_eq!(ending(reason).await, Err(SummaryError::ToolCall));
        }
        for reason in ["refusal", "content_filter"] {
            assert!(matches!(ending(reason).await, Err(SummaryError::Refused(_))));
        }
        for reason in ["", "error", "insufficient_system_resource"] {
            assert!(matches!(ending(reason).await, Err(SummaryError::Broken(_))));
        }
        assert!(matches!(ending("brand_new").await, Err(SummaryError::Failed(why)) if why.contains("brand_new")));
    }
    let then_stop = events(&["length", "stop"].map(|reason| json!({ "choices": [{ "finish_reason": reason }] })));
    assert_eq!(read(OpenAi, then_stop).await, Err(SummaryError::Truncated));
}

#[tokio::test]
async fn a_reply_with_no_text_fails() {
    let tool_call = json!({ "tool_calls": [{ "id": "1", "function": { "name": "rm", "arguments": "{}" } }] });
    for (delta, error) in [
        (json!({ "content": " \n" }), SummaryError::Empty),
        (json!({ "content": null, "reasoning_content": "Hm" }), SummaryError::Empty),
        (json!({ "content": "<think>Hm</think>\n" }), SummaryError::Empty),
        (json!({ "content": "<think>Hm" }), SummaryError::Empty),
        (tool_call, SummaryError::ToolCall),
        (json!({ "refusal": "No" }), SummaryError::Refused("it answered with a refusal".into())),
    ] {
        assert_eq!(read(OpenAi, chat(delta, "stop")).await, Err(error));
    }
}

#[tokio::test]
async fn reasoning_is_left_out() {
    let blocks = json!([{ "type": "thinking", "text": "Hm" }, { "type": "text", "text": "Text" }]);
    for content in [json!("<think>Hm</think>\n\nText"), blocks] {
        assert_eq!(read(OpenAi, chat(json!({ "content": content }), "stop")).await.unwrap().blocks, ["Text"]);
    }
    let thinking = events(&[
        json!({ "type": "content_block_start", "content_block": { "type": "thinking", "thinking": "" } }),
        json!({ "type": "content_block_delta", "delta": { "type": "thinking_delta", "thinking": "Hm" } }),
    ]);
    let body = thinking + &says(Anthropic, "One", "") + &says(Anthropic, "Two", "end_turn");
    assert_eq!(read(Anthropic, body).await.unwrap().blocks, ["One", "Two"]);
}

#[tokio::test]
async fn errors_inside_a_stream_are_classified() {
    let start = events(&[delta(json!({ "content": "So far" }))]);
    let error = r#"{"message":"the request exceeds the available context size"}"#;
    for body in [
        format!("{start}data: {{\"error\":{error}}}\n\n"),
        format!("{start}data: {{\"x_groq\":{{\"error\":{error}}}}}\n\n"),
        format!("{start}event: error\ndata: {error}\n\n"),
        format!("{start}error: {error}\n\ndata: [DONE]\n\n"),
        format!("{start}error: {error}"),
        format!("{start}data: {{\"error\":{error}}}"),
        format!("{start}{{\"error\":{error}}}\n"),
        format!("{{\n  \"error\": {error}\n}}"),
    ] {
        let error = provider_error(read(OpenAi, &body).await);
        assert_eq!((error.status, error.overflow), (200, true), "{body}");
    }
}

#[tokio::test]
async fn a_server_that_does_not_stream_is_understood() {
    let chat = json!({ "choices": [{ "message": { "content": "Text" }, "finish_reason": "stop" }] });
    let messages = json!({ "content": [{ "type": "text", "text": "Text" }], "stop_reason": "end_turn" });
    assert_eq!(read(OpenAi, format!("{chat:#}")).await.unwrap().blocks, ["Text"]);
    assert_eq!(read(Anthropic, messages.to_string()).await.unwrap().blocks, ["Text"]);
    assert!(matches!(read(OpenAi, "<html>Sign in</html>").await, Err(SummaryError::Failed(_))));
}

#[tokio::test]
async fn a_stream_that_breaks_can_be_retried() {
    let whole = says(OpenAi, "Text", "stop");
    for body in [String::new(), whole[..30].into(), format!("data: {{oops\n\n{whole}")] {
        assert!(matches!(read(OpenAi, body).await, Err(SummaryError::Broken(_))));
    }
    let reset = Mock::start(|_| {
        let fail = stream::once(async {
            tokio::task::yield_now().await;
            Err(std::io::Error::other("reset"))
        });
        Body::from_stream(stream::iter([Ok(events(&[delta(json!({ "content": "So far" }))]))]).chain(fail))
    });
    assert!(matches!(reset.await.summarize(OpenAi).await, Err(SummaryError::Broken(_))));
}

#[tokio::test]
async fn an_endless_event_or_reply_is_refused() {
    let event = events(&[delta(json!({ "content": "x".repeat(100_000) }))]);
    for (piece, limit) in [("x".repeat(100_000), limits::STREAM_EVENT_BYTES), (event, limits::SUMMARY_BYTES)] {
        let mock =
            Mock::start(move |_| Body::from_stream(stream::repeat(piece.clone()).map(std::io::Result::Ok))).await;
        assert_eq!(mock.summarize(OpenAi).await, Err(SummaryError::Failed(limit.to_string())));
    }
}

#[tokio::test]
async fn headers_say_when_and_whether_to_retry() {
    let refused = async |name: &'static str, value: &'static str| {
        let mock = Mock::start(move |_| (StatusCode::TOO_MANY_REQUESTS, [(name, value)], "Try again in 9s")).await;
        let error = provider_error(mock.summarize(OpenAi).await);
        assert_eq!(mock.seen().len(), 1);
        error
    };
    for (name, value, millis) in [
        ("retry-after", "3", 3000),
        ("retry-after-ms", "250", 250),
        ("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT", 0),
        ("retry-after", "-1", 9000),
        ("retry-after", "1e999", 9000),
    ] {
        let error = refused(name, value).await;
        assert_eq!((error.rate_limited, error.retry_after), (true, Some(Duration::from_millis(millis))), "{value}");
    }
    assert!(!refused("x-should-retry", "false").await.retryable);
}

#[tokio::test]
async fn a_key_that_the_provider_quotes_is_hidden() {
    let body = json!({ "error": { "message": format!("Incorrect key: {KEY}") } }).to_string();
    for (api, status) in [(OpenAi, 401), (Anthropic, 200)] {
        let error = provider_error(Mock::answering(status, &body).await.summarize(api).await);
        assert_eq!(error.message, "Incorrect key: [hidden]");
    }
}

#[tokio::test]
async fn dropping_or_cancelling_a_call_closes_its_connection() {
    for by_token in [false, true] {
        let (started, mut starts) = mpsc::unbounded_channel();
        let mock = Mock::start(move |_| {
            let closed = CancellationToken::new();
            started.send(closed.clone()).unwrap();
            stalled(events(&[delta(json!({ "content": "So far" }))]), &closed)
        });
        let mock = mock.await;
        let (summarizer, call) = (mock.summarizer(OpenAi), call(plain_request(OpenAi).await));
        let cancel = call.cancel.clone();
        let task = tokio::spawn({
            let summarizer = summarizer.clone();
            async move { summarizer.summarize(call).await }
        });
        let closed = starts.recv().await.unwrap();
        assert!(!closed.is_cancelled());
        if by_token {
            cancel.cancel()
        } else {
            task.abort()
        }
        tokio::time::timeout(Duration::from_secs(30), closed.cancelled()).await.expect("the connection stays open");
    }
}
