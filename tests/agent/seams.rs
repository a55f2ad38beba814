//! Messages, a host's backend, and input that is refused by name.

use std::time::Duration;

use foldlog::{
    Api, Backend, CancellationToken, Compaction, Compactor, Error, EventKind, Header, Message, ModelTool, Pruner,
    Route, Runtime, RuntimeMessage, Session, SessionId, SessionRequest, ToolCall, async_trait,
    provider::{Delta, StreamAssembler},
    ractor::RpcReplyPort,
};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::support::*;

fn header() -> Header {
    Header::new(Route::new(Api::OpenAi, "test", "m").window(4000))
}

async fn ask<T: Send + 'static>(
    runtime: &Runtime,
    request: impl FnOnce(RpcReplyPort<Result<T, Error>>) -> SessionRequest,
) -> Result<T, Error> {
    let message = |reply| RuntimeMessage::new(SessionId::new("chat").unwrap(), request(reply));
    runtime.actor().call(message, None).await.unwrap().unwrap()
}

#[tokio::test(start_paused = true)]
async fn all_of_it_works_by_messages_and_looking_creates_nothing() {
    let (model, agent, _) = direct(Api::OpenAi).await;
    let runtime = builder().start().await.unwrap();
    assert_eq!(ask(&runtime, SessionRequest::Status).await.unwrap().nodes, 0);
    ask(&runtime, SessionRequest::Bill).await.unwrap();
    assert!(runtime.store().list(None, 1).await.unwrap().is_empty());

    ask(&runtime, |reply| SessionRequest::Tenant("acme".into(), reply)).await.unwrap();
    model.say("Done.", &[]);
    let run = ask(&runtime, |reply| SessionRequest::Run(agent.into(), Some("It is hunter2.".into()), reply)).await;
    run.unwrap().answer().await.unwrap();
    assert_eq!(ask(&runtime, |reply| SessionRequest::Tenant("other".into(), reply)).await, Err(Error::WrongTenant));
    assert!(ask(&runtime, SessionRequest::Bill).await.unwrap().total().prompt_tokens > 0);
    assert_eq!(ask(&runtime, |reply| SessionRequest::Redact("hunter2".into(), reply)).await.unwrap().replaced, 1);
    let call = ToolCall::new("1", "context_status", "{}");
    assert!(ask(&runtime, |reply| SessionRequest::Dispatch(call, reply)).await.unwrap().is_some());
}

#[derive(Clone, Copy)]
enum Faulty {
    Hangs,
    Fails,
    Panics,
}

#[async_trait]
impl Backend for Faulty {
    async fn compact_if_needed(&self, _: &Compactor) -> Result<Option<Compaction>, Error> {
        match self {
            Self::Hangs => std::future::pending().await,
            Self::Fails => Err(Error::host(std::io::Error::other("its service is down"))),
            Self::Panics => panic!("a backend's own fault"),
        }
    }
}

async fn overfull(backend: Faulty) -> (Runtime, Session) {
    let runtime = builder().backend(backend).start().await.unwrap();
    let session = runtime.session("chat").await.unwrap();
    session.set_header(header()).await.unwrap();
    session.append(Message::assistant("A long story. ".repeat(3000))).await.unwrap();
    (runtime, session)
}

#[tokio::test(start_paused = true)]
async fn a_backends_failure_is_logged_with_its_cause_and_the_preset_makes_the_request_fit() {
    for (backend, cause) in [(Faulty::Hangs, "did not finish"), (Faulty::Fails, "is down"), (Faulty::Panics, "died")] {
        let (runtime, session) = overfull(backend).await;
        assert!(!session.begin_turn("Go.").await.unwrap().pre_step().await.unwrap().is_over());
        let events = session.subscribe(0);
        runtime.shutdown().await;
        let events: Vec<_> = events.try_collect().await.unwrap();
        let has_cause =
            |kind: &EventKind| matches!(kind, EventKind::Note { data, .. } if data.to_string().contains(cause));
        assert!(events.iter().any(|event| has_cause(&event.kind)), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_hangs_holds_up_no_cancel_and_no_shutdown() {
    for is_shutdown in [false, true] {
        let (runtime, session) = overfull(Faulty::Hangs).await;
        let turn = session.begin_turn("Go.").await.unwrap();
        let start = tokio::time::Instant::now();
        let stop = async {
            tokio::time::advance(Duration::from_secs(1)).await;
            if is_shutdown { runtime.shutdown().await } else { session.cancel().await }
        };
        let (step, ()) = tokio::join!(turn.pre_step(), stop);
        assert!(matches!(step, Err(Error::Cancelled | Error::ShutDown)) && start.elapsed() < Duration::from_secs(10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hosts_error_is_kept_as_the_source() {
    let (_runtime, session) = overfull(Faulty::Fails).await;
    let turn = session.begin_turn("Go.").await.unwrap();
    let error =
        turn.compact_if_needed(foldlog::compaction::Need::Pressure, &CancellationToken::new()).await.unwrap_err();
    assert_eq!(std::error::Error::source(&error).unwrap().to_string(), "its service is down");
    assert!(matches!(error, Error::Host(cause) if cause.downcast_ref::<std::io::Error>().is_some()));
}

#[tokio::test(start_paused = true)]
async fn wrong_input_is_refused_by_name_and_logs_nothing() {
    let (_, _, session) = direct(Api::OpenAi).await;
    session.set_header(header()).await.unwrap();
    let turn = session.begin_turn("Go.").await.unwrap();
    let before = session.status().await.unwrap().next_seq;
    for (role, block, name) in [
        ("assistant", json!({ "type": "tool-call", "toolCallId": "1", "toolName": "read" }), "tool-call"),
        ("assistant", json!({ "type": "toolcall", "id": "1", "function": { "name": "read" } }), "toolcall"),
        ("user", json!({ "type": "toolresult", "id": "1", "content": [] }), "toolresult"),
    ] {
        let logged = async { turn.append(Message::from_value(&json!({ "role": role, "content": [block] }))?).await };
        assert!(logged.await.unwrap_err().to_string().contains(name), "{name}");
    }
    let stray = Message::tool_result(Api::OpenAi, "typo", "A file.");
    assert_eq!(turn.append(stray).await, Err(Error::NoSuchCall("typo".into())));
    assert_eq!(session.status().await.unwrap().next_seq, before);
    turn.append(Message::from_value(&json!({ "role": "user", "content": [{ "type": "new_kind" }] })).unwrap())
        .await
        .unwrap();

    let cut = turn.dispatch(&ToolCall::new("1", "shell", r#"{"command": "rm -rf /srv"#)).await.unwrap();
    assert!(cut.unwrap().to_plain_text().contains("cut off"));
}

#[tokio::test(start_paused = true)]
async fn foldlogs_own_definition_is_answered_though_the_host_has_registered_it() {
    let (_, _, session) = direct(Api::OpenAi).await;
    let definition = ModelTool::RecallSearch.definition(Api::OpenAi).to_string();
    session.set_header(header().tool(&definition).unwrap()).await.unwrap();
    let turn = session.begin_turn("Go.").await.unwrap();
    assert!(turn.dispatch(&ToolCall::new("1", "recall_search", r#"{"query": "go"}"#)).await.unwrap().is_some());
    assert_eq!(session.subscribe(0).take(2).count().await, 2);
}

#[test]
fn the_assembler_gives_deltas_the_words_so_far_and_a_sign_of_the_end() {
    let mut assembler = StreamAssembler::new(Api::Responses);
    for (kind, text) in [("reasoning_summary_text", "Hm."), ("output_text", "Hel"), ("output_text", "lo")] {
        assembler.push_event(&json!({ "type": format!("response.{kind}.delta"), "delta": text }).to_string()).unwrap();
    }
    assert_eq!(assembler.deltas(), [Delta::Thinking("Hm.".into()), Delta::Text("Hello".into())]);
    assert!(assembler.deltas().is_empty() && !assembler.is_whole());
    assert_eq!(assembler.partial().unwrap().text(), "Hello");
    assembler.push_event(r#"{"type": "response.completed", "response": {"status": "completed"}}"#).unwrap();
    assert!(assembler.is_whole());
}

#[test]
fn the_pruner_measures_and_prunes_content_across_its_texts() {
    let mut pruner = Pruner::default();
    (pruner.threshold_chars, pruner.head_chars, pruner.tail_chars) = (100, 10, 10);
    let texts = ["é".repeat(50), "x".repeat(50), "z".repeat(50)];
    assert_eq!((Pruner::measure(&texts), pruner.prune_content(&texts[..2])), (150, None));
    let pruned = pruner.prune_content(&texts).unwrap();
    assert!(pruned[0].starts_with(&"é".repeat(10)));
    assert_eq!(pruned[1..], [String::new(), "z".repeat(10)]);
}

#[tokio::test(start_paused = true)]
async fn short_requests_do_not_have_a_small_span_quoted_whole() {
    let (_, _, session) = direct(Api::OpenAi).await;
    session.set_header(Header::new(Route::new(Api::OpenAi, "test", "m").window(128_000))).await.unwrap();
    for chapter in 1..=6 {
        session.append(Message::user(format!("Tell me about chapter {chapter}."))).await.unwrap();
        session.append(Message::assistant("It was a dark and stormy night. ".repeat(56))).await.unwrap();
    }
    let before = session.status().await.unwrap().tokens;
    session.compact_region(0..=7, &CancellationToken::new()).await.unwrap();
    assert!(before - session.status().await.unwrap().tokens > 800);
}
