//! The scripted model behind a server that keeps a bill, and writes the fields that typed clients insist on.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use foldlog::provider::Transport;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::model::{BYTES_PER_TOKEN, Model, event_stream};

/// What the model reports for each reply.
pub const OUTPUT_TOKENS: u64 = 9;

#[derive(Clone)]
pub struct Provider {
    pub url: String,
    pub model: Model,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    /// The prompt and output tokens of every reply that was begun.
    bill: (u64, u64),
    refuses_stream_options: bool,
    refused_options: usize,
    hold: Option<oneshot::Receiver<()>>,
    upload: Option<(String, Bytes)>,
}

impl Provider {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let provider = Self { url, model: Model::without_socket(), books: Arc::default() };
        let routes = Router::new().fallback(answer).with_state(provider.clone());
        tokio::spawn(async { axum::serve(listener, routes).await });
        provider
    }

    pub fn bill(&self) -> (u64, u64) {
        self.books.lock().unwrap().bill
    }

    pub fn refuse_stream_options(&self) {
        self.books.lock().unwrap().refuses_stream_options = true;
    }

    pub fn refused_options(&self) -> usize {
        self.books.lock().unwrap().refused_options
    }

    /// The next stream stops after its first event, until this is sent to. It is closed if the client hangs up.
    pub fn hold_next_stream(&self) -> oneshot::Sender<()> {
        let (release, hold) = oneshot::channel();
        self.books.lock().unwrap().hold = Some(hold);
        release
    }

    /// The content type and the body of the last form that it was sent.
    pub fn upload(&self) -> (String, Bytes) {
        self.books.lock().unwrap().upload.clone().unwrap()
    }
}

async fn answer(State(provider): State<Provider>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    if head.method == axum::http::Method::GET {
        return StatusCode::NOT_FOUND.into_response();
    }
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let Ok(asked) = serde_json::from_slice::<Value>(&body) else {
        let kind = head.headers[header::CONTENT_TYPE].to_str().unwrap().into();
        provider.books.lock().unwrap().upload = Some((kind, body));
        return "uploaded".into_response();
    };
    if let mut books = provider.books.lock().unwrap()
        && books.refuses_stream_options
        && asked.get("stream_options").is_some()
    {
        books.refused_options += 1;
        let error = json!({ "error": { "message": "Unrecognized request argument: stream_options" } });
        return (StatusCode::BAD_REQUEST, Json(error)).into_response();
    }
    let is_chat = head.uri.path().ends_with("/completions");
    let prompt = (body.len() / BYTES_PER_TOKEN) as u64;
    let (mut head, reply) = provider.model.send(Request::from_parts(head, body)).await.unwrap().into_parts();
    let reply = String::from_utf8(reply.try_collect::<Vec<_>>().await.unwrap().concat()).unwrap();
    if !head.status.is_success() || reply.contains("response.failed") {
        return (head, reply).into_response();
    }
    let hold = {
        let mut books = provider.books.lock().unwrap();
        books.bill = (books.bill.0 + prompt, books.bill.1 + OUTPUT_TOKENS);
        books.hold.take()
    };
    if let Ok(whole) = serde_json::from_str(&reply) {
        return Json(completed(whole)).into_response();
    }
    let has_usage = !is_chat || asked["stream_options"]["include_usage"] == true;
    let events = reply.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
    let events: Vec<_> = events.map(completed).filter(|event| has_usage || event.get("usage").is_none()).collect();
    let text = async |events| to_bytes(event_stream(events).into_body(), usize::MAX).await.unwrap();
    let (first, rest) = (text(&events[..1]).await, text(&events[1..]).await);
    let done = Bytes::from(if is_chat { "data: [DONE]\n\n" } else { "" });
    let later = stream::once(async move {
        if let Some(hold) = hold {
            let _ = hold.await;
        }
        stream::iter([rest, done])
    });
    head.headers.remove(header::CONTENT_LENGTH);
    let chunks = stream::iter([first]).chain(later.flatten()).map(Ok::<_, Infallible>);
    (head, Body::from_stream(chunks)).into_response()
}

/// A reply or an event, with what a real provider's would also have.
fn completed(mut reply: Value) -> Value {
    if let Some(choices) = reply.get_mut("choices").and_then(Value::as_array_mut) {
        choices.iter_mut().for_each(|choice| choice["index"] = 0.into());
        let is_whole = reply["choices"][0]["message"].is_object();
        reply["object"] = if is_whole { "chat.completion" } else { "chat.completion.chunk" }.into();
        (reply["id"], reply["model"], reply["created"]) = ("chatcmpl-1".into(), "m".into(), 1.into());
        if let Some(prompt) = reply["usage"]["prompt_tokens"].as_u64() {
            reply["usage"]["total_tokens"] = (prompt + OUTPUT_TOKENS).into();
        }
    } else if reply.get("stop_reason").is_some() {
        (reply["type"], reply["role"]) = ("message".into(), "assistant".into());
    }
    reply
}
