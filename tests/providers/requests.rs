//! What a summary call sends.

use axum::http::StatusCode;
use foldlog::{
    Api::{Anthropic, OpenAi},
    Header, Message, Route, Summarizer, SummaryError,
    provider::HttpSummarizer,
    settings::CapField,
};
use serde_json::{Value, json};

use crate::support::{KEY, Mock, Seen, call, header, plain_request, request, says};

#[tokio::test]
async fn the_request_is_repeated_byte_for_byte() {
    let mock = Mock::answering(200, says(OpenAi, "Text", "stop")).await;
    let odd = r#"{"content":"caf\u00e9","x":1.50,"role":"assistant"}"#;
    let tool = r#"{"type":"function","function":{"name":"ls"}}"#;
    let messages = vec![Message::parse(odd).unwrap(), Message::user("Summarize.")];
    let request = request(header(OpenAi).system("Be brief.").tool(tool).unwrap(), messages).await;
    let summarizer = mock.summarizer(OpenAi).header("x-team", "blue").unwrap().field("temperature", 0);
    summarizer.summarize(call(request.clone())).await.unwrap();

    let [Seen { uri, headers, text, .. }] = &mock.seen()[..] else { panic!("not one request") };
    let added = r#","stream_options":{"include_usage":true},"temperature":0,"stream":true}"#;
    assert_eq!(*text, request.to_json().strip_suffix('}').unwrap().to_owned() + added);
    assert!(text.contains(odd));
    assert_eq!(uri, "/v1/chat/completions");
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!([&headers["x-foldlog-purpose"], &headers["x-team"]], ["compaction", "blue"]);
    assert!(!headers.contains_key("x-deepseek-harness-compact"));
}

#[tokio::test]
async fn deepseek_gets_its_own_purpose_header() {
    let mock = Mock::answering(200, says(OpenAi, "Text", "stop")).await;
    let request = request(Header::new(Route::new(OpenAi, "mock", "deepseek-chat")), vec!["Summarize.".into()]).await;
    mock.summarizer(OpenAi).summarize(call(request)).await.unwrap();
    assert_eq!(mock.seen()[0].headers["x-deepseek-harness-compact"], "1");
}

#[tokio::test]
async fn a_refused_field_is_respelt_once_and_remembered() {
    for (asked, refused, taken) in [
        (CapField::MaxTokens, "max_tokens", "max_completion_tokens"),
        (CapField::MaxCompletionTokens, "max_completion_tokens", "max_tokens"),
    ] {
        let mock = Mock::start(move |seen| {
            match [refused, "stream_options"].into_iter().find(|field| seen.body.get(field).is_some()) {
                Some(field) => {
                    let detail = json!([{ "loc": ["body", field], "msg": "Extra inputs are not permitted" }]);
                    (StatusCode::UNPROCESSABLE_ENTITY, json!({ "message": { "detail": detail } }).to_string())
                }
                None => (StatusCode::OK, says(OpenAi, "Text", "stop")),
            }
        });
        let mock = mock.await;
        let route = Route::new(OpenAi, "mock", "m").max_output(500).cap_field(asked);
        let request = request(Header::new(route), vec!["Summarize.".into()]).await;
        let summarizer = mock.summarizer(OpenAi);
        for requests in [3, 4] {
            summarizer.summarize(call(request.clone())).await.unwrap();
            assert_eq!(mock.seen().len(), requests);
            assert_eq!(mock.seen()[requests - 1].body[taken], 500);
        }
    }
}

#[tokio::test]
async fn respelling_ends_when_it_does_not_help() {
    for (refusal, requests) in [("max_tokens is too large", 1), ("Unknown: max_tokens, max_completion_tokens", 2)] {
        let mock = Mock::answering(400, refusal).await;
        assert!(matches!(mock.summarize(OpenAi).await, Err(SummaryError::Provider(_))));
        assert_eq!(mock.seen().len(), requests);
    }
}

#[tokio::test]
async fn a_request_in_the_other_form_is_not_sent() {
    let mock = Mock::answering(200, "").await;
    let outcome = mock.summarizer(OpenAi).summarize(call(plain_request(Anthropic).await)).await;
    assert!(matches!(outcome, Err(SummaryError::Failed(_))));
    assert!(mock.seen().is_empty());
}

/// Whether the system prompt is marked, and which messages are.
async fn marks(
    messages: Vec<Message>,
    repeats_prefix: bool,
    set_up: fn(HttpSummarizer) -> HttpSummarizer,
) -> (bool, Vec<usize>) {
    let mock = Mock::answering(200, says(Anthropic, "Text", "end_turn")).await;
    let messages = [messages, vec![Message::user("Summarize.")]].concat();
    let mut call = call(request(header(Anthropic).system("Be brief."), messages.clone()).await);
    call.repeats_prefix = repeats_prefix;
    set_up(mock.summarizer(Anthropic)).summarize(call).await.unwrap();

    let Seen { uri, headers, body, .. } = &mock.seen()[0];
    assert_eq!(uri, "/v1/messages");
    assert_eq!([&headers["x-api-key"], &headers["anthropic-version"]], [KEY, "2023-06-01"]);
    let sent = body["messages"].as_array().unwrap();
    let texts = sent.iter().map(|message| Message::from_value(message).unwrap().to_plain_text());
    assert!(texts.eq(messages.iter().map(Message::to_plain_text)));
    let marked =
        |blocks: &Value| blocks.as_array().into_iter().flatten().any(|block| block["cache_control"].is_object());
    (marked(&body["system"]), (0..sent.len()).filter(|at| marked(&sent[*at]["content"])).collect())
}

#[tokio::test]
async fn anthropic_gets_at_most_four_cache_marks() {
    let same = std::convert::identity;
    let plain = |count| vec![Message::user(r#"It says "cache_control":{"type":"ephemeral"}."#); count];
    let block = |block| vec![Message::from_value(&json!({ "role": "assistant", "content": [block] })).unwrap()];
    let hosts = block(json!({ "type": "text", "text": "Hi", "cache_control": { "type": "ephemeral", "ttl": "1h" } }));
    let thinking = block(json!({ "type": "thinking", "thinking": "Hm", "signature": "s" }));

    assert_eq!(marks(plain(3), true, same).await, (true, vec![2]));
    assert_eq!(marks(plain(3), false, same).await, (false, vec![]));
    assert_eq!(marks(plain(100), true, same).await, (true, vec![59, 79, 99]));
    assert_eq!(marks([plain(2), thinking].concat(), true, same).await, (true, vec![1]));
    assert_eq!(marks([plain(30), hosts.clone(), plain(2)].concat(), true, same).await, (false, vec![30, 32]));
    assert_eq!(marks([vec![hosts; 4].concat(), plain(2)].concat(), true, same).await, (false, vec![0, 1, 2, 3]));
    let automatic = |summarizer: HttpSummarizer| summarizer.field("cache_control", json!({ "type": "ephemeral" }));
    assert_eq!(marks(plain(100), true, automatic).await, (true, vec![79, 99]));
}
