//! A model that does what the last message says.
//!
//! `call NAME ARGUMENTS` calls a tool, whose result is then repeated. `hold` waits to be released,
//! `status N` fails, `for ever` never stops calling a tool, and anything else is echoed. A summary
//! whose focus is `hold` waits too.

use std::sync::{Arc, Mutex};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    mock::{Mock, Seen},
    server::{KEY, Server},
};

/// The model's real window. It counts a token for each five bytes.
pub const WINDOW: usize = 6000;

pub struct Model {
    pub url: String,
    shared: Arc<Shared>,
    _mock: Mock,
}

struct Shared {
    keys: Mutex<Vec<String>>,
    steps: Mutex<Vec<Value>>,
    summaries: Mutex<Vec<Value>>,
    held: Semaphore,
    released: Semaphore,
}

impl Model {
    pub async fn start() -> Self {
        let (held, released) = (Semaphore::new(0), Semaphore::new(0));
        let shared = Arc::new(Shared {
            keys: Mutex::default(),
            steps: Mutex::default(),
            summaries: Mutex::default(),
            held,
            released,
        });
        let state = shared.clone();
        let mock = Mock::start_async(move |request, _| answer(state.clone(), request)).await;
        Self { url: mock.url.clone(), shared, _mock: mock }
    }

    /// A model, and a server that knows its window.
    pub async fn served() -> (Self, Server) {
        let model = Self::start().await;
        let server = Server::start(&model.url, &["--window", &WINDOW.to_string()]).await;
        (model, server)
    }

    /// The key of each call.
    pub fn keys(&self) -> Vec<String> {
        self.shared.keys.lock().unwrap().clone()
    }

    pub fn steps(&self) -> Vec<Value> {
        self.shared.steps.lock().unwrap().clone()
    }

    pub fn summaries(&self) -> Vec<Value> {
        self.shared.summaries.lock().unwrap().clone()
    }

    pub fn last_step(&self) -> String {
        self.steps().last().unwrap().to_string()
    }

    /// Waits until one more request is being held.
    pub async fn holding(&self) {
        self.shared.held.acquire().await.unwrap().forget();
    }

    pub fn release(&self) {
        self.shared.released.add_permits(1);
    }
}

async fn answer(shared: Arc<Shared>, Seen { headers, body, .. }: Seen) -> Response {
    let key = headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap();
    assert!(key.starts_with(KEY));
    shared.keys.lock().unwrap().push(key.into());
    let tokens = body.to_string().len() / 5;
    if tokens > WINDOW {
        let error = format!("The prompt has {tokens} tokens, but the context size is {WINDOW}.");
        return (StatusCode::BAD_REQUEST, error).into_response();
    }
    let is_summary = headers.contains_key("x-foldlog-purpose");
    if is_summary { &shared.summaries } else { &shared.steps }.lock().unwrap().push(body.clone());
    let messages = body["messages"].as_array().unwrap();
    let last = messages.last().unwrap();
    let text = last["content"].as_str().unwrap();
    if text == "hold" || is_summary && text.split_whitespace().any(|word| word == "hold") {
        shared.held.add_permits(1);
        shared.released.acquire().await.unwrap().forget();
    }
    let says = |text: String| json!({ "role": "assistant", "content": text });
    let calls = |name: &str, arguments: &str| {
        let function = json!({ "name": name, "arguments": arguments });
        let id = format!("call-{}", shared.steps.lock().unwrap().len());
        json!({ "role": "assistant", "tool_calls": [{ "id": id, "type": "function", "function": function }] })
    };
    let message = match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
        _ if is_summary => says("The user spoke of ships, and was answered. ".repeat(8)),
        _ if messages.iter().any(|message| message["content"] == "for ever") => calls("clock", "{}"),
        _ if last["role"] == "tool" => says(format!("{text:.3000}")),
        ["call", name, arguments] => calls(name, arguments),
        ["status", status] => {
            return (status.parse::<StatusCode>().unwrap(), [("retry-after", "0")], format!("No, {KEY}"))
                .into_response();
        }
        _ => says(format!("Heard: {text:.20}")),
    };
    let usage = json!({ "prompt_tokens": tokens, "completion_tokens": message.to_string().len() / 5 });
    Json(json!({ "choices": [{ "message": message, "finish_reason": "stop" }], "usage": usage })).into_response()
}
