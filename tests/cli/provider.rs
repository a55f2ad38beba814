//! A stand-in for a model provider, on loopback. It speaks every API and records what it is sent.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

pub const SUMMARY: &str = "The user wants the daily report to be right, and the uploads left as they are. The agent has read \
the code, found the causes one at a time, changed the reader, added tests and run them. What remains is to finish the open \
request, run the tests again and tell the user what changed.";

#[derive(Clone)]
pub struct Seen {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Seen {
    /// The step that it is for, unless it asks for a summary.
    pub fn step(&self) -> Option<usize> {
        Some(self.headers.get("x-replay-step")?.to_str().unwrap().parse().unwrap())
    }
}

pub enum Answer {
    /// A reply, with this many prompt tokens in its usage.
    Reply(u64),
    Refusal(u16, &'static str),
}

pub struct Provider {
    /// The flag that points the command at it.
    pub flag: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    _runtime: Runtime,
}

impl Provider {
    /// One that answers everything, and reports no usage.
    pub fn healthy() -> Self {
        Self::start(|_, _| Answer::Reply(0))
    }

    /// `answer` is given each request and those before it.
    pub fn start(answer: fn(&Seen, &[Seen]) -> Answer) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let serve = move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| async move {
            let (request, mut earlier) = (Seen { path: uri.path().into(), headers, body }, record.lock().unwrap());
            let response = respond(&request, answer(&request, &earlier));
            earlier.push(request);
            response
        };
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let flag = format!("--base-url http://{}/v1", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
        Self { flag, seen, _runtime: runtime }
    }

    pub fn steps(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| seen.step().is_some()).cloned().collect()
    }

    pub fn summaries(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| seen.step().is_none()).cloned().collect()
    }
}

fn respond(request: &Seen, answer: Answer) -> Response {
    let prompt = match answer {
        Answer::Reply(prompt) => prompt,
        Answer::Refusal(status, message) => {
            let error = json!({ "error": { "message": message } });
            return (StatusCode::from_u16(status).unwrap(), Json(error)).into_response();
        }
    };
    let text = if request.step().is_some() { "An answer that the replay must not keep." } else { SUMMARY };
    let reply = match request.path.rsplit('/').next().unwrap() {
        "messages" => json!({
            "type": "message", "role": "assistant", "content": [{ "type": "text", "text": text }],
            "stop_reason": "end_turn", "usage": { "input_tokens": prompt, "output_tokens": 9000 },
        }),
        "completions" => json!({
            "choices": [{ "message": { "role": "assistant", "content": text }, "finish_reason": "stop" }],
            "usage": { "prompt_tokens": prompt, "completion_tokens": 9000 },
        }),
        "responses" => json!({
            "object": "response", "status": "completed",
            "output": [{ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": text }] }],
            "usage": { "input_tokens": prompt, "output_tokens": 9000 },
        }),
        _ => json!({
            "candidates": [{ "content": { "role": "model", "parts": [{ "text": text }] }, "finishReason": "STOP" }],
            "usageMetadata": { "promptTokenCount": prompt, "candidatesTokenCount": 9000 },
        }),
    };
    Json(reply).into_response()
}
