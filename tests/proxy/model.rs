//! An upstream that speaks all four forms, gives the replies that it is told to, and refuses what a provider would.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{
    Json,
    body::{Body, Bytes},
    http::{Request, StatusCode},
    response::{IntoResponse, Response},
};
use foldlog::{
    Api, Transcript, async_trait,
    provider::{ByteStream, Transport, TransportError},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::mock::Mock;
pub use crate::mock::Seen;

pub const BYTES_PER_TOKEN: usize = 4;
/// Where a local server is asked for its window. Such a question is not among the requests that were seen.
const WINDOW_PATHS: [&str; 3] = ["/api/ps", "/props", "/v1/models"];

enum Move {
    Say(Said),
    Raw(Response),
}

#[derive(Default)]
struct Script {
    moves: VecDeque<Move>,
    seen: Vec<Seen>,
    calls: usize,
    malformed: usize,
    window: Option<usize>,
    mind: Option<Box<Mind>>,
    ids: Ids,
    /// The most tokens that it reads and reports. It refuses no request for having more.
    most_read: Option<usize>,
    /// A path at which it tells its window, and the answer.
    told: Option<(&'static str, Value)>,
}

/// Decides each reply that is not queued, summaries too.
type Mind = dyn FnMut(&Seen) -> Result<Said, StatusCode> + Send;

#[derive(Default)]
pub struct Said {
    pub text: String,
    pub thought: Option<String>,
    pub calls: Vec<&'static str>,
}

/// How calls and thoughts are marked.
#[derive(Clone, Copy, Default)]
pub enum Ids {
    #[default]
    Counted,
    /// The same in every reply.
    Weak,
    Random,
}

#[derive(Clone)]
pub struct Model {
    pub url: String,
    script: Arc<Mutex<Script>>,
    _server: Option<Arc<Mock>>,
}

impl Model {
    pub async fn start() -> Self {
        let model = Self::without_socket();
        let served = model.clone();
        let mock = Mock::start(move |request| answer(&served, request)).await;
        Self { url: mock.url.clone(), _server: Some(mock.into()), ..model }
    }

    /// One that is reached only as a transport.
    pub fn without_socket() -> Self {
        Self { url: "http://model.test".into(), script: Arc::default(), _server: None }
    }

    /// Queues a reply. With none queued, it calls `read`.
    pub fn say(&self, text: &str, calls: &[&'static str]) {
        self.script.lock().unwrap().moves.push_back(Move::Say(Said {
            text: text.into(),
            thought: None,
            calls: calls.into(),
        }));
    }

    pub fn respond(&self, response: impl IntoResponse) {
        self.script.lock().unwrap().moves.push_back(Move::Raw(response.into_response()));
    }

    /// Queues a stream that starts with `first`, and goes on with what is sent to the channel.
    pub fn respond_slowly(&self, first: &'static str) -> mpsc::UnboundedSender<&'static str> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let chunks =
            stream::poll_fn(move |context| receiver.poll_recv(context).map(|chunk| chunk.map(Ok::<_, Infallible>)));
        self.respond(([("content-type", "text/event-stream")], Body::from_stream(chunks)));
        sender.send(first).unwrap();
        sender
    }

    pub fn set_window(&self, tokens: usize) {
        self.script.lock().unwrap().window = Some(tokens);
    }

    pub fn truncate_at(&self, tokens: usize) {
        self.script.lock().unwrap().most_read = Some(tokens);
    }

    pub fn tell_at(&self, path: &'static str, answer: Value) {
        self.script.lock().unwrap().told = Some((path, answer));
    }

    pub fn set_mind(&self, ids: Ids, mind: impl FnMut(&Seen) -> Result<Said, StatusCode> + Send + 'static) {
        let mut script = self.script.lock().unwrap();
        script.ids = ids;
        script.mind = Some(Box::new(mind));
    }

    /// The requests since this was last called.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.script.lock().unwrap().seen)
    }

    /// How many requests it has refused for a call and a result that were not paired.
    pub fn malformed(&self) -> usize {
        self.script.lock().unwrap().malformed
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.script.lock().unwrap().seen.clone()
    }

    pub fn last(&self) -> Seen {
        self.seen().into_iter().rfind(|seen| !seen.is_summary()).unwrap()
    }
}

/// The same model with no socket.
#[async_trait]
impl Transport for Model {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<ByteStream>, TransportError> {
        let (head, body) = request.into_parts();
        let response = answer(self, &Seen::new(&head.uri, head.headers, &body));
        Ok(response.map(|body| body.into_data_stream().map_err(TransportError::new).boxed()))
    }
}

fn answer(model: &Model, seen: &Seen) -> Response {
    let body = seen.text.as_bytes();
    if body.is_empty() && WINDOW_PATHS.iter().any(|path| seen.uri.ends_with(path)) {
        let told = model.script.lock().unwrap().told.clone().filter(|(path, _)| *path == seen.path());
        return told.map_or(StatusCode::NOT_FOUND.into_response(), |(_, answer)| Json(answer).into_response());
    }
    let mut script = model.script.lock().unwrap();
    script.seen.push(seen.clone());
    script.calls += 1;
    let number = script.calls;
    let api = match seen.path().rsplit('/').next().unwrap() {
        "completions" => Api::OpenAi,
        "messages" => Api::Anthropic,
        "responses" => Api::Responses,
        _ => Api::Gemini,
    };
    let tokens = (body.len() / BYTES_PER_TOKEN).min(script.most_read.unwrap_or(usize::MAX));
    let streams = seen.text.contains(r#""stream":true"#) || seen.path().contains(":stream");
    if let Some(window) = script.window.filter(|window| tokens > *window) {
        return overflow(api, streams, tokens, window);
    }
    let queued = if seen.is_summary() { None } else { script.moves.pop_front() };
    let said = match (queued, &mut script.mind) {
        (Some(Move::Raw(response)), _) => return response,
        (Some(Move::Say(said)), _) => said,
        (None, Some(mind)) => match mind(seen) {
            Ok(said) => said,
            Err(status) => return (status, Json(json!({ "error": { "message": "Not like that." } }))).into_response(),
        },
        (None, None) if seen.is_summary() => Said { text: "Files were read. ".repeat(15), ..Said::default() },
        (None, None) => Said { text: format!("Reply {number}."), thought: None, calls: vec!["read"] },
    };
    if !is_paired(body) {
        script.malformed += 1;
        return (StatusCode::BAD_REQUEST, "a call and its result are not paired").into_response();
    }
    let (number, mark) = match script.ids {
        Ids::Counted => (number, number.to_string()),
        Ids::Weak => (0, "0".into()),
        Ids::Random => (0, format!("{:032x}", fastrand::Rng::with_seed(number as u64).u128(..))),
    };
    let reply = Draft { number, mark, text: said.text, thought: said.thought, calls: said.calls, tokens };
    let (whole, events) = match api {
        Api::OpenAi => reply.chat(),
        Api::Anthropic => reply.anthropic(),
        Api::Responses => reply.responses(),
        _ => reply.gemini(),
    };
    if streams { event_stream(&events) } else { Json(whole).into_response() }
}

fn is_paired(body: &[u8]) -> bool {
    let mut open = 0;
    for entry in Transcript::parse(body).unwrap().entries() {
        let answers = entry.message.answers().count();
        if answers > open || (answers == 0 && open > 0) {
            return false;
        }
        open = open - answers + entry.message.calls().len();
    }
    open == 0
}

fn overflow(api: Api, streams: bool, tokens: usize, window: usize) -> Response {
    if api == Api::Responses && streams {
        let error = json!({ "code": "context_length_exceeded", "message": "Your input exceeds the context window of this model." });
        return event_stream(&[
            json!({ "type": "response.created", "sequence_number": 0, "response": { "id": "failed" } }),
            json!({ "type": "response.failed", "sequence_number": 1, "response": { "status": "failed", "error": error } }),
        ]);
    }
    let message = format!("prompt is too long: {tokens} tokens > {window} maximum");
    (StatusCode::BAD_REQUEST, Json(json!({ "error": { "message": message } }))).into_response()
}

pub fn event_stream(events: &[Value]) -> Response {
    let write = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\r\n\r\n"),
    };
    ([("content-type", "text/event-stream")], events.iter().map(write).collect::<String>()).into_response()
}

/// Each form gives it as a whole body, and as events.
struct Draft {
    number: usize,
    /// What its ids and its signature are made of.
    mark: String,
    text: String,
    thought: Option<String>,
    calls: Vec<&'static str>,
    tokens: usize,
}

impl Draft {
    /// The id, name and arguments of each call.
    fn calls(&self) -> impl Iterator<Item = (String, &str, Value)> {
        self.calls.iter().enumerate().map(|(index, name)| {
            let arguments = match *name {
                "recall_search" => json!({ "query": "needle" }),
                "compact_now" => json!({}),
                "write" => json!({ "text": self.text }),
                _ => json!({ "path": format!("file{}", self.number) }),
            };
            (format!("call_{}_{index}", self.mark), *name, arguments)
        })
    }

    fn chat(&self) -> (Value, Vec<Value>) {
        let finish = if self.calls.is_empty() { "stop" } else { "tool_calls" };
        let usage = json!({ "prompt_tokens": self.tokens, "completion_tokens": 9 });
        let chunk =
            |delta: Value| json!({ "id": format!("c{}", self.number), "choices": [{ "index": 0, "delta": delta }] });
        let mut message = json!({ "role": "assistant", "content": self.text });
        if let Some(thought) = &self.thought {
            message["reasoning_content"] = json!(thought);
        }
        let mut events = vec![chunk(message.clone())];
        let mut calls = Vec::new();
        for (index, (id, name, arguments)) in self.calls().enumerate() {
            let arguments = arguments.to_string();
            let start = json!({ "index": index, "id": id, "type": "function", "function": { "name": name } });
            events.push(chunk(json!({ "tool_calls": [start] })));
            events.push(chunk(json!({ "tool_calls": [{ "index": index, "function": { "arguments": arguments } }] })));
            calls.push(json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } }));
            message["tool_calls"] = json!(calls);
        }
        events.push(json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": finish }] }));
        events.push(json!({ "choices": [], "usage": usage }));
        (json!({ "choices": [{ "message": message, "finish_reason": finish }], "usage": usage }), events)
    }

    fn anthropic(&self) -> (Value, Vec<Value>) {
        let stop = if self.calls.is_empty() { "end_turn" } else { "tool_use" };
        let usage = json!({ "input_tokens": self.tokens, "output_tokens": 9 });
        let thought =
            self.thought.iter().map(|text| json!({ "type": "thinking", "thinking": text, "signature": self.mark }));
        let mut content: Vec<_> = thought.chain([json!({ "type": "text", "text": self.text })]).collect();
        content.extend(
            self.calls().map(|(id, name, input)| json!({ "type": "tool_use", "id": id, "name": name, "input": input })),
        );
        let mut events = vec![json!({ "type": "message_start", "message": { "content": [], "usage": usage } })];
        for (index, block) in content.iter().enumerate() {
            events.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
            events.push(json!({ "type": "content_block_stop", "index": index }));
        }
        events.push(
            json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": { "output_tokens": 9 } }),
        );
        events.push(json!({ "type": "message_stop" }));
        (json!({ "content": content, "stop_reason": stop, "usage": usage }), events)
    }

    fn responses(&self) -> (Value, Vec<Value>) {
        let text = json!([{ "type": "output_text", "text": self.text }]);
        let summary = self.thought.iter().map(|text| json!([{ "type": "summary_text", "text": text }]));
        let thought =
            summary.map(|summary| json!({ "type": "reasoning", "summary": summary, "encrypted_content": self.mark }));
        let mut output: Vec<_> =
            thought.chain([json!({ "type": "message", "role": "assistant", "content": text })]).collect();
        output.extend(self.calls().map(|(id, name, arguments)| {
            json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string() })
        }));
        let whole = json!({ "status": "completed", "output": output, "usage": { "input_tokens": self.tokens, "output_tokens": 9 } });
        let mut events = vec![json!({ "type": "response.created", "response": { "output": [] } })];
        for (index, item) in output.iter().enumerate() {
            events.push(json!({ "type": "response.output_item.added", "output_index": index, "item": item }));
            events.push(json!({ "type": "response.output_item.done", "output_index": index, "item": item }));
        }
        events.push(json!({ "type": "response.completed", "response": whole }));
        events.iter_mut().enumerate().for_each(|(index, event)| event["sequence_number"] = index.into());
        (whole, events)
    }

    fn gemini(&self) -> (Value, Vec<Value>) {
        let thought =
            self.thought.iter().map(|text| json!({ "text": text, "thought": true, "thoughtSignature": self.mark }));
        let mut parts: Vec<_> = thought.chain([json!({ "text": self.text })]).collect();
        parts.extend(self.calls().map(|(_, name, args)| json!({ "functionCall": { "name": name, "args": args } })));
        let chunk = |parts: &[Value]| {
            let usage = json!({ "promptTokenCount": self.tokens, "candidatesTokenCount": 9 });
            json!({ "candidates": [{ "content": { "role": "model", "parts": parts } }], "usageMetadata": usage })
        };
        let mut whole = chunk(&parts);
        let mut events: Vec<_> = parts.chunks(1).map(chunk).collect();
        for last in [&mut whole, events.last_mut().unwrap()] {
            last["candidates"][0]["finishReason"] = "STOP".into();
        }
        (whole, events)
    }
}
