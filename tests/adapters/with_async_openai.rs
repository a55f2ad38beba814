//! A loop that is written with async-openai's own types.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_openai::{
    Client,
    config::OpenAIConfig,
    error::OpenAIError,
    middleware::{HttpRequestFactory, ReqwestService},
    types::chat::{ChatCompletionResponseStream, CreateChatCompletionRequest},
};
use axum::{
    Json,
    http::{HeaderMap, HeaderValue, StatusCode},
};
use foldlog::{
    limits::BODY_BYTES,
    proxy::adapters::{OpenAiService, OpenAiTransport},
};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};
use tower::{ServiceExt, service_fn};

use crate::{
    model::BYTES_PER_TOKEN,
    provider::OUTPUT_TOKENS,
    support::{AMPLE, FILES, Host, KEY, TASK, file, http},
};

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Whole,
    /// It asks for the usage, and reads to the end.
    StreamWithUsage,
    /// It does not ask, and reads to the end.
    Stream,
    /// It does not ask, and drops the stream once it has a reason to finish.
    StreamToFinish,
}

struct Agent {
    client: Client<OpenAIConfig>,
    reading: Reading,
    messages: Vec<Value>,
    files_read: usize,
}

impl Agent {
    fn new(host: &Host, reading: Reading) -> Self {
        let config = OpenAIConfig::new().with_api_base(format!("{}/v1", host.provider.url)).with_api_key(KEY);
        let client = Client::build(http().build().unwrap(), config).with_http_service(host.adapter.openai_service());
        let messages =
            vec![json!({ "role": "system", "content": "Be brief." }), json!({ "role": "user", "content": TASK })];
        Self { client, reading, messages, files_read: 0 }
    }

    fn request(&self) -> CreateChatCompletionRequest {
        let read = json!({ "type": "function", "function": { "name": "read", "parameters": { "type": "object" } } });
        let mut request = json!({ "model": "m", "messages": self.messages, "tools": [read] });
        if self.reading == Reading::StreamWithUsage {
            request["stream_options"] = json!({ "include_usage": true });
        }
        serde_json::from_value(request).unwrap()
    }

    /// Takes steps until a reply has no call, and gives its text.
    async fn finish(&mut self) -> String {
        loop {
            assert!(self.files_read <= FILES);
            if let Some(answer) = self.step().await.unwrap() {
                return answer;
            }
        }
    }

    /// Adds a reply and the results of its calls. Gives its text if it has none.
    async fn step(&mut self) -> Result<Option<String>, OpenAIError> {
        let reply = match self.reading {
            Reading::Whole => json!(self.client.chat().create(self.request()).await?.choices[0].message),
            _ => self.gather(self.client.chat().create_stream(self.request()).await?).await?,
        };
        self.messages.push(reply.clone());
        let Some(calls) = reply["tool_calls"].as_array() else { return Ok(reply["content"].as_str().map(Into::into)) };
        for call in calls {
            assert_eq!(call["function"]["name"], "read");
            self.messages.push(json!({ "role": "tool", "tool_call_id": call["id"], "content": file(self.files_read) }));
            self.files_read += 1;
        }
        Ok(None)
    }

    async fn gather(&self, mut stream: ChatCompletionResponseStream) -> Result<Value, OpenAIError> {
        let (mut text, mut calls, mut has_usage) = (String::new(), Vec::<(String, String, String)>::new(), false);
        while let Some(chunk) = stream.try_next().await? {
            if chunk.usage.is_some() && self.reading == Reading::StreamWithUsage {
                has_usage = true;
                continue;
            }
            // As many loops do, this counts on a choice in each chunk that it has asked for.
            let choice = chunk.choices.into_iter().next().unwrap();
            text.extend(choice.delta.content);
            for piece in choice.delta.tool_calls.into_iter().flatten() {
                calls.extend(piece.id.map(|id| (id, String::new(), String::new())));
                let ((_, name, arguments), function) = (&mut calls[piece.index as usize], piece.function.unwrap());
                name.extend(function.name);
                arguments.extend(function.arguments);
            }
            if choice.finish_reason.is_some() && self.reading == Reading::StreamToFinish {
                break;
            }
        }
        assert_eq!(has_usage, self.reading == Reading::StreamWithUsage);
        let mut reply = json!({ "role": "assistant", "content": text });
        if !calls.is_empty() {
            let call = |(id, name, arguments)| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
            reply["tool_calls"] = calls.into_iter().map(call).collect();
        }
        Ok(reply)
    }

    /// Drops a stream after its first chunk, as when a user presses Stop.
    async fn stop_early(&self) {
        let mut stream = self.client.chat().create_stream(self.request()).await.unwrap();
        assert_eq!(stream.next().await.unwrap().unwrap().choices[0].finish_reason, None);
    }
}

async fn do_long_work(reading: Reading) {
    let host = Host::start().await;
    host.script_long_work();
    let answer = Agent::new(&host, reading).finish().await;
    host.assert_long_work_is_done(&answer).await;
}

#[tokio::test]
async fn long_work_is_done_and_billed_with_whole_replies() {
    do_long_work(Reading::Whole).await;
}

#[tokio::test]
async fn long_work_is_done_and_billed_with_streams() {
    do_long_work(Reading::StreamWithUsage).await;
}

#[tokio::test]
async fn long_work_is_billed_though_the_loop_asks_for_no_usage() {
    do_long_work(Reading::Stream).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn long_work_is_billed_though_the_loop_reads_no_stream_to_its_end() {
    do_long_work(Reading::StreamToFinish).await;
}

#[tokio::test]
async fn a_stream_that_is_dropped_at_its_finish_reason_is_billed_without_reading_on() {
    let host = Host::start().await.read_on(Duration::ZERO);
    let mut agent = Agent::new(&host, Reading::StreamToFinish);
    agent.step().await.unwrap();
    agent.step().await.unwrap();
    assert_eq!(host.stored_bill().await, host.provider.bill());
}

#[tokio::test]
async fn without_the_adapter_the_same_work_overflows() {
    let host = Host::start().await;
    host.script_long_work();
    let mut agent = Agent::new(&host, Reading::Whole);
    agent.client = agent.client.with_http_client(http().build().unwrap());
    let error = loop {
        match agent.step().await {
            Ok(answer) => assert_eq!(answer, None),
            Err(error) => break error,
        }
    };
    assert!(error.to_string().contains("prompt is too long"), "{error}");
    assert!(agent.files_read < FILES / 4);
}

#[tokio::test]
async fn a_stream_that_is_dropped_midway_is_billed_and_the_conversation_goes_on() {
    let host = Host::start().await.read_on(AMPLE);
    let mut agent = Agent::new(&host, Reading::Stream);
    agent.step().await.unwrap();
    let release = host.provider.hold_next_stream();
    agent.stop_early().await;
    release.send(()).unwrap();
    agent.messages.push(json!({ "role": "user", "content": "No, the other file." }));
    agent.step().await.unwrap();
    agent.step().await.unwrap();
    assert_eq!(host.stored_bill().await, host.provider.bill());
    assert_eq!(host.provider.bill().1, 4 * OUTPUT_TOKENS);
}

#[tokio::test]
async fn a_dropped_stream_that_does_not_end_in_time_is_hung_up_and_not_billed() {
    // The second is longer than the proxy waits for a running step before it forks the session.
    for read_on in [Duration::ZERO, Duration::from_millis(600)] {
        let host = Host::start().await.read_on(read_on);
        let mut agent = Agent::new(&host, Reading::Stream);
        agent.step().await.unwrap();
        let mut release = host.provider.hold_next_stream();
        agent.stop_early().await;
        let unknown = (host.provider.model.last().text.len() / BYTES_PER_TOKEN) as u64;
        agent.step().await.unwrap();
        agent.step().await.unwrap();
        tokio::time::timeout(AMPLE, release.closed()).await.unwrap();
        let (prompt, output) = host.stored_bill().await;
        assert_eq!((prompt + unknown, output + OUTPUT_TOKENS), host.provider.bill());
    }
}

#[tokio::test]
async fn a_server_that_refuses_to_be_asked_for_usage_is_asked_once() {
    let host = Host::start().await;
    host.provider.refuse_stream_options();
    let mut agent = Agent::new(&host, Reading::Stream);
    for _ in 0..3 {
        agent.step().await.unwrap();
    }
    assert_eq!((agent.files_read, host.provider.refused_options()), (3, 1));
    assert_eq!(host.stored_bill().await, (0, 0));
}

#[tokio::test]
async fn another_refusal_does_not_end_the_asking_for_usage() {
    let host = Host::start().await;
    host.provider.model.respond((StatusCode::BAD_REQUEST, "not now"));
    let mut agent = Agent::new(&host, Reading::Stream);
    agent.step().await.unwrap();
    assert_eq!(host.provider.model.last().body.get("stream_options"), None);
    agent.step().await.unwrap();
    assert_eq!(host.provider.model.last().body["stream_options"], json!({ "include_usage": true }));
}

#[tokio::test]
async fn the_clients_own_stream_options_stand() {
    let host = Host::start().await;
    let agent = Agent::new(&host, Reading::Stream);
    let (declined, other) = (json!({ "include_usage": false }), json!({ "include_obfuscation": false }));
    let both = json!({ "include_obfuscation": false, "include_usage": true });
    for (given, sent) in [(declined.clone(), declined), (other, both)] {
        let mut request = agent.request();
        request.stream_options = serde_json::from_value(given).unwrap();
        agent.gather(agent.client.chat().create_stream(request).await.unwrap()).await.unwrap();
        assert_eq!(host.provider.model.last().body["stream_options"], sent);
    }
}

#[tokio::test]
async fn the_client_keeps_its_retries_and_its_errors() {
    let host = Host::start().await;
    let mut agent = Agent::new(&host, Reading::Whole);
    let error = |message| Json(json!({ "error": { "message": message } }));
    host.provider.model.respond((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")], error("slow down")));
    agent.step().await.unwrap();
    assert_eq!(host.provider.model.seen().len(), 2);

    host.provider.model.respond((StatusCode::UNAUTHORIZED, error("bad key")));
    let Err(OpenAIError::ApiError(refusal)) = agent.step().await else { panic!("it is not the provider's error") };
    assert_eq!((refusal.status_code, refusal.api_error.message.as_str()), (StatusCode::UNAUTHORIZED, "bad key"));
}

#[tokio::test]
async fn a_hosts_own_http_client_carries_steps_and_summaries() {
    let headers = HeaderMap::from_iter([("x-team".parse().unwrap(), HeaderValue::from_static("blue"))]);
    let own = ReqwestService::new(http().default_headers(headers).build().unwrap());
    let host = Host::with(|proxy| proxy.transport(OpenAiTransport::new(own))).await;
    host.script_long_work();
    let answer = Agent::new(&host, Reading::Stream).finish().await;
    host.assert_long_work_is_done(&answer).await;
    assert!(host.provider.model.seen().iter().all(|seen| seen.headers["x-team"] == "blue"));
}

#[tokio::test]
async fn a_failed_connection_is_retried_and_its_error_has_no_key_or_url() {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counted = attempts.clone();
    let down = service_fn(move |factory: HttpRequestFactory| {
        let counted = counted.clone();
        async move {
            let request = factory.build().await?;
            // A server on loopback is also asked for its window.
            counted.fetch_add((request.method() == reqwest::Method::POST).into(), Ordering::Relaxed);
            let cause = format!("no route to {} for {KEY}", request.url());
            Err::<reqwest::Response, _>(OpenAIError::Boxed(cause.into()))
        }
    });
    let host = Host::with(|proxy| proxy.transport(OpenAiTransport::new(down))).await;
    let failed = Agent::new(&host, Reading::Whole).step().await;
    let Err(OpenAIError::ApiError(error)) = failed else { panic!("it is not a server's error") };
    assert_eq!(error.status_code, StatusCode::BAD_GATEWAY);
    assert!(error.api_error.message.contains("no route to [hidden] for [hidden]"), "{error}");
    assert_eq!(attempts.load(Ordering::Relaxed), 4);
}

#[tokio::test]
async fn an_upload_may_be_larger_than_a_conversation() {
    let host = Host::start().await;
    let url = format!("{}/v1/files", host.provider.url);
    let factory = HttpRequestFactory::new(move || {
        let form = Form::new().part("file", Part::bytes(vec![b'x'; BODY_BYTES.max]));
        std::future::ready(http().build().unwrap().post(&url).multipart(form).build().map_err(Into::into))
    });
    let response = OpenAiService::new(host.adapter.clone()).oneshot(factory).await.unwrap();
    assert_eq!(response.text().await.unwrap(), "uploaded");
    let (kind, body) = host.provider.upload();
    assert!(body.len() > BODY_BYTES.max);
    assert!(body.ends_with(format!("xx\r\n--{}--\r\n", kind.split_once("boundary=").unwrap().1).as_bytes()));
}
