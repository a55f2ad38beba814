//! The runtime and its handles: turns, subscriptions, messages, idleness and shutdown.

use std::time::Duration;

use foldlog::{
    Api, Error, Header, Message, Runtime, RuntimeMessage, SessionId, SessionRequest, limits,
    ractor::{RpcReplyPort, rpc::CallResult},
};
use futures_util::future::join_all;
use serde_json::json;

use crate::rig::{Rig, Setup, calling, never, route, until, words};

#[tokio::test(start_paused = true)]
async fn one_turn_is_open_at_a_time_and_dropping_it_ends_it() {
    let rig = Rig::new().await;
    let turn = rig.turn("First.").await;
    assert_eq!(rig.session.begin_turn("Second.").await.err(), Some(Error::Busy));
    drop(turn);
    rig.turn("Second.").await.end().await.unwrap();
    assert_eq!((rig.count("message").await, rig.count("turn/end").await), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_header_is_needed_and_is_logged_only_when_it_changes() {
    let rig = Rig::new().await;
    rig.session.set_header(rig.setup.header.clone()).await.unwrap();
    assert_eq!(rig.count("request/header").await, 1);
    let bare = rig.runtime.session("bare").await.unwrap();
    assert_eq!(bare.begin_turn("Hello.").await.unwrap().pre_step().await, Err(Error::NoHeader));
}

#[tokio::test(start_paused = true)]
async fn wire_forms_are_not_mixed() {
    let rig = Rig::new().await;
    let call = |api| calling(api, &[("a", "look", json!({}))]);
    assert!(matches!(rig.session.append(call(Api::Anthropic)).await, Err(Error::WrongApi { .. })));
    rig.session.append(call(Api::OpenAi)).await.unwrap();
    assert!(matches!(
        rig.session.set_header(Header::new(route(Api::Anthropic, 9000))).await,
        Err(Error::WrongApi { .. })
    ));
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_misses_nothing_from_its_seq_on() {
    let mut rig = Rig::new().await;
    rig.load(3, 5).await;
    let mut subscription = rig.session.subscribe(2);
    let reader = tokio::spawn(async move {
        let mut events = Vec::new();
        while let Ok(event) = subscription.next().await {
            events.push(event);
        }
        events
    });
    for _ in 0..10 {
        join_all((0..300).map(|_| rig.session.inject("A burst."))).await;
    }
    rig.runtime.shutdown().await;
    let events = reader.await.unwrap();
    assert!(events.len() == 3002 && events == rig.events().await[2..]);
}

#[tokio::test(start_paused = true)]
async fn requests_can_be_sent_as_messages() {
    async fn ask<T: Send + 'static>(
        runtime: &Runtime,
        request: impl FnOnce(RpcReplyPort<Result<T, Error>>) -> SessionRequest,
    ) -> T {
        let message = |reply| RuntimeMessage::new(SessionId::new("by-mail").unwrap(), request(reply));
        let CallResult::Success(answer) = runtime.actor().call(message, None).await.unwrap() else {
            panic!("no reply")
        };
        answer.unwrap()
    }
    let runtime = Runtime::builder().start().await.unwrap();
    ask(&runtime, |reply| SessionRequest::SetHeader(Header::new(route(Api::OpenAi, 9000)).into(), reply)).await;
    let turn = ask(&runtime, |reply| SessionRequest::BeginTurn(Some("Hello.".into()), reply)).await;
    let request = ask(&runtime, |reply| SessionRequest::PreStep(turn.id(), never(), reply)).await;
    assert_eq!(request.messages(), [Message::user("Hello.")]);
    ask(&runtime, |reply| SessionRequest::Append(Some(turn.id()), Message::assistant("Hi."), None, reply)).await;
    assert_eq!(ask(&runtime, SessionRequest::Status).await.nodes, 2);
}

#[tokio::test(start_paused = true)]
async fn idle_sessions_are_put_away_and_return_unnoticed() {
    let mut rig = Setup::new(Api::OpenAi).builder(|builder| builder.idle_timeout(Duration::from_secs(5))).start().await;
    let working = rig.neighbour("working").await;
    let turn = working.turn("A long job.").await;
    rig.load(10, 500).await;
    rig.compact().await;
    let (view, events) = (rig.session.view().await.unwrap(), rig.events().await);
    until(async || rig.runtime.stats().live_sessions == 1).await;
    assert_eq!((rig.session.view().await.unwrap(), rig.events().await), (view, events));
    rig.chat("Still there?", "Yes.").await;
    turn.pre_step().await.unwrap();
    assert_eq!(rig.runtime.stats().restarts, 0);
}

#[tokio::test(start_paused = true)]
async fn too_many_live_sessions_are_put_away_early() {
    let rig = Setup::new(Api::OpenAi)
        .builder(|builder| builder.max_live_sessions(3).idle_timeout(Duration::MAX))
        .start()
        .await;
    for index in 0..10 {
        rig.neighbour(&format!("s{index}")).await;
    }
    until(async || rig.runtime.stats().live_sessions == 3).await;
}

#[tokio::test(start_paused = true)]
async fn shutdown_answers_what_is_queued_and_closes_brackets() {
    let mut rig = Rig::new().await;
    rig.model.pause(true);
    rig.load(6, 500).await;
    let stop = async {
        rig.model.called(1).await;
        tokio::join!(biased; join_all((0..100).map(|_| rig.session.inject(words(400)))), rig.runtime.shutdown()).0
    };
    let cancel = never();
    let (compaction, injected) = tokio::join!(rig.session.compact_now(&cancel), stop);
    assert!(compaction == Err(Error::Cancelled) && injected.iter().all(Result::is_ok));
    assert_eq!((rig.count("message").await, rig.failures().await.len()), (106, 1));
    assert_eq!(rig.session.status().await, Err(Error::ShutDown));
}

#[tokio::test(start_paused = true)]
async fn limits_refuse_and_name_themselves() {
    let rig = Rig::new().await;
    assert_eq!(rig.runtime.session("x".repeat(257)).await.err(), Some(limits::ID_BYTES.into()));
    assert_eq!(rig.runtime.session("").await.err(), Some(Error::InvalidId));
    assert_eq!(rig.session.search(&"x".repeat(9000), 0, 1).await, Err(limits::QUERY_BYTES.into()));
    let flood = tokio::task::unconstrained(join_all((0..1100).map(|_| rig.session.inject("A flood.")))).await;
    assert!(flood.contains(&Err(limits::QUEUED_REQUESTS.into())));
    assert_eq!(rig.count("message").await, flood.iter().flatten().count());
}

#[tokio::test(start_paused = true)]
async fn a_deleted_session_is_gone_and_its_handle_finds_it_empty() {
    let mut rig = Rig::new().await;
    rig.chat("Forget this.", "I will.").await;
    rig.runtime.delete("chat").await.unwrap();
    assert_eq!(rig.setup.store.list(None, 10).await, Ok(Vec::new()));
    assert_eq!(rig.session.status().await.unwrap().nodes, 0);
}

#[derive(Clone, Default)]
struct Captured(std::sync::Arc<std::sync::Mutex<Vec<u8>>>);

impl std::io::Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn traces_have_the_three_spans_and_no_text() {
    let captured = Captured::default();
    let (writer, spans) = (captured.clone(), tracing_subscriber::fmt::format::FmtSpan::NEW);
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_ansi(false).with_span_events(spans);
    // With only one subscriber alive, tracing lets another thread's lack of one switch a span off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _default = tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish());
    let mut rig = Rig::new().await;
    rig.load(20, 500).await;
    rig.chat("A private request.", "A private reply.").await;
    let debug = format!("{:?} {:?} {:?}", rig.events().await, rig.session.view().await, rig.model.last_call());
    let trace = String::from_utf8(captured.0.lock().unwrap().clone()).unwrap();
    assert!(["step{", "compaction{", "summary_call{"].iter().all(|span| trace.contains(span)), "{trace}");
    assert!([trace, debug].iter().all(|text| !text.contains("private") && !text.contains("mark1x")));
}
