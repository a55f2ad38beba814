//! The client and the summarizer in the Responses and Gemini forms.

use foldlog::{
    Api::{Gemini, Responses},
    Header, Route, Summarizer, SummaryError, Usage,
    provider::Client,
};
use serde_json::{Value, json};

use crate::support::{KEY, Mock, call, events, header, request};

fn response(output: Value) -> Value {
    json!({ "status": "completed", "output": output, "usage": { "input_tokens": 9, "output_tokens": 2 } })
}

fn output_text() -> Value {
    json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "Text" }] })
}

fn candidate(parts: Value, reason: &str) -> Value {
    let usage = json!({ "promptTokenCount": 9, "candidatesTokenCount": 2 });
    json!({ "candidates": [{ "content": { "parts": parts }, "finishReason": reason }], "usageMetadata": usage })
}

#[tokio::test]
async fn a_summary_is_streamed_with_the_sessions_headers() {
    let completed = json!({ "type": "response.completed", "response": response(json!([output_text()])) });
    let said = candidate(json!([{ "text": "Hm", "thought": true }, { "text": "Text" }]), "STOP");
    for (api, event, uri, key, stream) in [
        (Responses, completed, "/v1/responses", "authorization", json!(true)),
        (Gemini, said, "/v1beta/models/m:streamGenerateContent?alt=sse", "x-goog-api-key", Value::Null),
    ] {
        let mock = Mock::answering(200, events(&[event])).await;
        let request = request(header(api).http_header("x-beta", "on").unwrap(), vec!["Summarize.".into()]).await;
        let summary = mock.summarizer(api).summarize(call(request)).await.unwrap();
        assert_eq!((summary.blocks, summary.usage), (vec!["Text".into()], Some(Usage::new(9, 2))));
        let seen = &mock.seen()[0];
        assert_eq!((&*seen.uri, &seen.body["stream"]), (uri, &stream));
        assert!(seen.headers[key].to_str().unwrap().ends_with(KEY) && seen.headers["x-beta"] == "on");
    }
}

#[tokio::test]
async fn only_a_complete_reply_with_no_call_is_a_summary() {
    let function_call = json!({ "type": "function_call", "call_id": "a", "name": "f", "arguments": "{}" });
    let calling = json!({ "type": "response.completed", "response": response(json!([output_text(), function_call])) });
    let cut = json!({ "output": [], "incomplete_details": { "reason": "max_output_tokens" } });
    let refusal = SummaryError::Refused("it answered with a refusal".into());
    for (api, event, error) in [
        (Responses, calling, SummaryError::ToolCall),
        (Responses, json!({ "type": "response.incomplete", "response": cut }), SummaryError::Truncated),
        (Gemini, candidate(json!([{ "functionCall": { "name": "f" } }]), "STOP"), SummaryError::ToolCall),
        (Gemini, candidate(Value::Null, "MAX_TOKENS"), SummaryError::Truncated),
        (Gemini, candidate(Value::Null, "STOP"), SummaryError::Empty),
        (Gemini, json!({ "promptFeedback": { "blockReason": "OTHER" } }), refusal),
    ] {
        assert_eq!(Mock::answering(200, events(&[event])).await.summarize(api).await, Err(error));
    }
}

#[tokio::test]
async fn a_step_goes_to_the_forms_endpoint_under_any_base_url() {
    for (api, base, model, uri) in [
        (Responses, "/v1", "m", "/v1/responses"),
        (Responses, "/openai/responses?api-version=1", "m", "/openai/responses?api-version=1"),
        (Gemini, "/v1beta/", "models/m", "/v1beta/models/m:generateContent"),
        (
            Gemini,
            "/v1/publishers/google/models/old:generateContent",
            "m",
            "/v1/publishers/google/models/m:generateContent",
        ),
        (Gemini, "/gateway", "../a?b", "/gateway/v1beta/models/..%2Fa%3Fb:generateContent"),
    ] {
        let body = if api == Gemini {
            candidate(json!([{ "text": "Text" }]), "STOP")
        } else {
            response(json!([output_text()]))
        };
        let mock = Mock::answering(200, body.to_string()).await;
        let request = request(Header::new(Route::new(api, "mock", model)), vec!["Hello.".into()]).await;
        let reply = Client::new(api, &format!("{}{base}", mock.url)).unwrap().send(&request, &[]).await.unwrap();
        assert_eq!((reply.message.text(), reply.usage), ("Text".into(), Some(Usage::new(9, 2))));
        assert_eq!(mock.seen()[0].uri, uri);
    }
}
