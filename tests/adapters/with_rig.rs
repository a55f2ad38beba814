//! rig's own agent, in each form that it speaks.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::{
    body::Bytes,
    http::{Request, StatusCode},
};
use foldlog::proxy::{ProxyError, adapters::RigTransport};
use futures_util::{StreamExt, TryStreamExt};
use rig_agent::{Agent, AgentBuilder, agent::MultiTurnStreamItem};
use rig_core::{
    message::ToolName,
    providers::{
        anthropic::AnthropicConfig,
        gemini::GeminiConfig,
        openai::{OpenAIConfig, wire::OPENAI},
    },
    tool::{DynamicTool, ToolOutput},
};
use rig_http::http_client::{Error, HttpClientExt, MultipartForm, NoBody};
use serde_json::json;

use crate::{
    provider::OUTPUT_TOKENS,
    support::{AMPLE, FILES, Host, KEY, TASK, file},
};

#[derive(Clone, Copy)]
enum Form {
    Chat,
    /// As rig speaks to the vendors whom it does not ask for usage.
    ChatWithoutUsage,
    Responses,
    Anthropic,
    Gemini,
}

fn agent(host: &Host, form: Form) -> Agent {
    let (url, http) = (&host.provider.url, host.adapter.clone());
    let openai = |dialect| OpenAIConfig::with_key(&dialect, KEY).with_base_url(format!("{url}/v1"));
    let builder = match form {
        Form::Chat => AgentBuilder::new(openai(OPENAI).connect(http).chat("m")),
        Form::ChatWithoutUsage => {
            let mut dialect = OPENAI;
            dialect.quirks = dialect.quirks.without_stream_usage();
            AgentBuilder::new(openai(dialect).connect(http).chat("m"))
        }
        Form::Responses => AgentBuilder::new(openai(OPENAI).connect(http).responses("m")),
        Form::Anthropic => {
            AgentBuilder::new(AnthropicConfig::new(KEY).with_base_url(url).connect(http).completion("m"))
        }
        Form::Gemini => AgentBuilder::new(GeminiConfig::new(KEY).with_base_url(url).connect(http).completion("m")),
    };
    let calls = AtomicUsize::new(0);
    let read = DynamicTool::new(ToolName::new("read").unwrap(), "Reads.", json!({ "type": "object" }), move |_| {
        Box::pin(std::future::ready(Ok(ToolOutput::text(file(calls.fetch_add(1, Ordering::Relaxed))))))
    });
    builder.preamble("Be brief.").max_tokens(500).default_max_turns(FILES + 1).dynamic_tool(read).build()
}

async fn streamed_answer(agent: &Agent) -> String {
    let items: Vec<_> = agent.prompt(TASK).stream().try_collect().await.unwrap();
    let Some(MultiTurnStreamItem::FinalResponse(response)) = items.last() else { panic!("it has no final response") };
    response.output()
}

async fn do_long_work(form: Form) {
    for streams in [false, true] {
        let host = Host::start().await;
        host.script_long_work();
        let agent = agent(&host, form);
        let answer = if streams { streamed_answer(&agent).await } else { agent.prompt(TASK).await.unwrap().output() };
        host.assert_long_work_is_done(&answer).await;
    }
}

#[tokio::test]
async fn long_work_is_done_and_billed_in_chat_form() {
    do_long_work(Form::Chat).await;
}

#[tokio::test]
async fn long_work_is_billed_though_rig_asks_for_no_usage() {
    do_long_work(Form::ChatWithoutUsage).await;
}

#[tokio::test]
async fn long_work_is_done_and_billed_in_responses_form() {
    do_long_work(Form::Responses).await;
}

#[tokio::test]
async fn long_work_is_done_and_billed_in_anthropic_form() {
    do_long_work(Form::Anthropic).await;
}

#[tokio::test]
async fn long_work_is_done_and_billed_in_gemini_form() {
    do_long_work(Form::Gemini).await;
}

#[tokio::test]
async fn a_stream_that_is_dropped_midway_is_billed() {
    let host = Host::start().await.read_on(AMPLE);
    let release = host.provider.hold_next_stream();
    let agent = agent(&host, Form::Chat);
    let mut stream = agent.prompt(TASK).stream();
    assert!(matches!(stream.next().await, Some(Ok(MultiTurnStreamItem::StreamAssistantItem(_)))));
    drop((stream, agent));
    release.send(()).unwrap();
    assert_eq!(host.stored_bill().await, host.provider.bill());
    assert_eq!(host.provider.bill().1, OUTPUT_TOKENS);
}

/// A second adapter stands for the host's own client, since rig's own would bring another TLS stack.
async fn host_with_own_client() -> (Host, Host) {
    let own = Host::with(|proxy| proxy.tenancy(foldlog::proxy::Tenancy::by(|_| None))).await;
    (Host::with(|proxy| proxy.transport(RigTransport::new(own.adapter.clone()))).await, own)
}

#[tokio::test]
async fn a_hosts_own_http_client_carries_steps_refusals_and_summaries() {
    let (host, _own) = host_with_own_client().await;
    host.script_long_work();
    let answer = streamed_answer(&agent(&host, Form::Chat)).await;
    host.assert_long_work_is_done(&answer).await;
}

#[tokio::test]
async fn a_refusal_keeps_its_status_headers_and_body() {
    for host in [Host::start().await, host_with_own_client().await.0] {
        let body = json!({ "model": "m", "messages": [{ "role": "user", "content": TASK }] }).to_string();
        let request =
            || Request::post(format!("{}/v1/chat/completions", host.provider.url)).body(body.clone()).unwrap();
        let refuse =
            || host.provider.model.respond((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")], "slow down"));
        refuse();
        let whole = host.adapter.send::<_, Bytes>(request()).await.err().unwrap();
        refuse();
        for error in [whole, host.adapter.send_streaming(request()).await.err().unwrap()] {
            assert_eq!(error.non_success_status(), Some(StatusCode::TOO_MANY_REQUESTS));
            assert_eq!(error.non_success_headers().unwrap()["retry-after"], "7");
            assert_eq!(error.non_success_body(), Some("slow down"));
        }
    }
}

#[tokio::test]
async fn an_error_of_the_proxys_own_keeps_its_type() {
    let failed = Host::start().await.adapter.send::<_, Bytes>(Request::new(NoBody)).await;
    let Err(Error::Instance(error)) = failed else { panic!("it is not the client's own error") };
    assert_eq!(error.downcast_ref(), Some(&ProxyError::NoUpstream));
}

#[tokio::test]
async fn a_form_is_uploaded() {
    let host = Host::start().await;
    let form = MultipartForm::new().text("model", "whisper-1");
    let request = Request::post(format!("{}/v1/audio/transcriptions", host.provider.url)).body(form).unwrap();
    let response = host.adapter.send_multipart::<Bytes>(request).await.unwrap();
    assert_eq!(response.into_body().await.unwrap(), "uploaded");
    let (kind, body) = host.provider.upload();
    let boundary = kind.strip_prefix("multipart/form-data; boundary=").unwrap();
    assert!(body.ends_with(format!("whisper-1\r\n--{boundary}--\r\n").as_bytes()));
}
