//! Replies for the mock provider to give, and requests to send it.

use std::convert::Infallible;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use foldlog::{
    Api, CancellationToken, Header, Message, Request, Route, Runtime, SessionId, Summarizer, Summary, SummaryCall,
    SummaryError, provider::HttpSummarizer,
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

pub use crate::mock::{Mock, Seen};

pub const KEY: &str = "sk-test-0123456789";

impl Mock {
    pub fn summarizer(&self, api: Api) -> HttpSummarizer {
        HttpSummarizer::new(api, &self.url, "m").unwrap().key(KEY).unwrap()
    }

    pub async fn summarize(&self, api: Api) -> Result<Summary, SummaryError> {
        self.summarizer(api).summarize(call(plain_request(api).await)).await
    }
}

/// A response that sends `start` and then nothing. `closed` is cancelled when the client hangs up.
pub fn stalled(start: String, closed: &CancellationToken) -> Response {
    let guard = closed.clone().drop_guard();
    let body = stream::iter([start]).chain(stream::pending()).map(move |text| {
        let _held = &guard;
        Ok::<_, Infallible>(text)
    });
    Body::from_stream(body).into_response()
}

pub fn events(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

pub fn delta(delta: Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] })
}

pub fn chat(first: Value, reason: &str) -> String {
    events(&[delta(first), json!({ "choices": [{ "delta": {}, "finish_reason": reason }] })]) + "data: [DONE]\n\n"
}

pub fn says(api: Api, text: &str, reason: &str) -> String {
    match api {
        Api::OpenAi => chat(json!({ "content": text }), reason),
        _ => events(&[
            json!({ "type": "content_block_start", "content_block": { "type": "text", "text": "" } }),
            json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": text } }),
            json!({ "type": "message_delta", "delta": { "stop_reason": reason } }),
        ]),
    }
}

pub fn header(api: Api) -> Header {
    Header::new(Route::new(api, "mock", "m").window(8000).max_output(500))
}

pub async fn request(header: Header, messages: Vec<Message>) -> Request {
    let runtime = Runtime::builder().start().await.unwrap();
    let session = runtime.session("s").await.unwrap();
    session.set_header(header).await.unwrap();
    let request = session.view().await.unwrap().request_of(messages).unwrap();
    runtime.shutdown().await;
    request
}

pub async fn plain_request(api: Api) -> Request {
    request(header(api), vec![Message::user("Summarize.")]).await
}

pub fn call(request: Request) -> SummaryCall {
    SummaryCall::new(SessionId::new("s").unwrap(), request)
}
