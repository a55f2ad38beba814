//! foldlog under a host's own ractor supervisor, driven by messages alone.
//!
//! The summarizer panics on its first call. The runtime restarts it, and the compaction succeeds.
//!
//! Run it with `cargo run --example supervised`.

use std::{
    error::Error,
    sync::atomic::{AtomicBool, Ordering},
};

use foldlog::{
    Api, CancellationToken, Header, Message, Route, Runtime, RuntimeMessage, SessionId, SessionRequest, Summarizer,
    Summary, SummaryCall, SummaryError, async_trait,
    provider::Profile,
    ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort, SupervisionEvent},
};

/// The host's supervisor. If the runtime ends, a real one would start another on the same store.
struct Host;

impl Actor for Host {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<()>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if matches!(event, SupervisionEvent::ActorTerminated(..) | SupervisionEvent::ActorFailed(..)) {
            println!("The host's supervisor was told that the runtime has ended.");
            myself.stop(None);
        }
        Ok(())
    }
}

#[derive(Default)]
struct FailsOnce {
    has_failed: AtomicBool,
}

#[async_trait]
impl Summarizer for FailsOnce {
    fn profile(&self) -> Profile {
        Profile::new("example", "a-model")
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        if !self.has_failed.swap(true, Ordering::Relaxed) {
            panic!("this summarizer fails on its first call");
        }
        let asked = call.request.messages().iter().step_by(2).take(5).map(|message| format!("{:.60}", message.text()));
        Ok(Summary::new(asked.collect::<Vec<_>>().join("\n")))
    }
}

/// Sends one request to a session, and waits for its reply.
async fn ask<T: Send + 'static>(
    runtime: &ActorRef<RuntimeMessage>,
    request: impl FnOnce(RpcReplyPort<Result<T, foldlog::Error>>) -> SessionRequest,
) -> Result<T, Box<dyn Error>> {
    let session = SessionId::new("chat-42")?;
    let reply = runtime.call(|reply| RuntimeMessage::new(session, request(reply)), None).await?;
    Ok(reply.success_or("an actor died with the request")??)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (host, host_ended) = Host::spawn(None, Host, ()).await?;
    let runtime = Runtime::builder().supervised_by(host.get_cell()).summarizer(FailsOnce::default()).start().await?;
    let actor = runtime.actor();

    let header = Header::new(Route::new(Api::OpenAi, "example", "a-model").window(32_000));
    ask(&actor, |reply| SessionRequest::SetHeader(header.into(), reply)).await?;
    for chapter in 1..=5 {
        let question = Message::user(format!("Please review chapter {chapter} of the manual for errors."));
        let answer = Message::assistant("This paragraph is clear, and its example runs. ".repeat(60));
        for message in [question, answer] {
            ask(&actor, |reply| SessionRequest::Append(None, message, None, reply)).await?;
        }
    }

    let turn = ask(&actor, |reply| SessionRequest::BeginTurn(Some("Now the index.".into()), reply)).await?;
    let before = ask(&actor, SessionRequest::Status).await?.tokens;
    let compaction = ask(&actor, |reply| SessionRequest::CompactRegion(0..=9, CancellationToken::new(), reply)).await?;
    let request = ask(&actor, |reply| SessionRequest::PreStep(turn.id(), CancellationToken::new(), reply)).await?;
    ask(&actor, |reply| SessionRequest::EndTurn(turn.id(), reply)).await?;

    let messages = compaction.summary.shadowed.len();
    println!("Compacted {messages} messages in mid-turn, from {before} tokens to {}.", request.tokens());
    println!("Actors restarted: {}.", runtime.stats().restarts);
    runtime.shutdown().await;
    Ok(host_ended.await?)
}
