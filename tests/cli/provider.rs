//! A stand-in for a model provider, on loopback. It speaks every API and records what it is sent.

use std::future::ready;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::mock::{Mock, Seen};

pub const SUMMARY: &str = "The user wants the daily report to be right, and the uploads left as they are. The agent has read \
the code, found the causes one at a time, changed the reader, added tests and run them. What remains is to finish the open \
request, run the tests again and tell the user what changed.";

pub enum Answer {
    /// A reply, with this many prompt tokens in its usage.
    Reply(u64),
    Refusal(u16, &'static str),
}

pub struct Provider {
    /// The flag that points the command at it.
    pub flag: String,
    mock: Mock,
    _runtime: Runtime,
}

impl Provider {
    /// One that answers everything, and reports no usage.
    pub fn healthy() -> Self {
        Self::start(|_, _| Answer::Reply(0))
    }

    /// `answer` is given each request and those before it.
    pub fn start(answer: fn(&Seen, &[Seen]) -> Answer) -> Self {
        let runtime = Runtime::new().unwrap();
        let serve = move |request: Seen, earlier: &[Seen]| ready(respond(&request, answer(&request, earlier)));
        let mock = runtime.block_on(Mock::start_async(serve));
        Self { flag: format!("--base-url {}/v1", mock.url), mock, _runtime: runtime }
    }

    pub fn steps(&self) -> Vec<Seen> {
        self.mock.seen().into_iter().filter(|seen| seen.step().is_some()).collect()
    }

    pub fn summaries(&self) -> Vec<Seen> {
        self.mock.seen().into_iter().filter(|seen| seen.step().is_none()).collect()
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
    let reply = match request.path().rsplit('/').next().unwrap() {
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
