//! foldlog under a host's own ractor supervisor, driven by messages alone.
//!
//! The summarizer panics on its first call. The runtime restarts it, and the compaction succeeds. Then the runtime
//! itself is killed in mid-turn. The supervisor starts another on the same store, and the turn goes on.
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
    store::MemoryStore,
};
use tokio::sync::watch;

/// The host's supervisor, which keeps one runtime going. Handles end with their runtime, so it publishes each new one.
struct Host {
    store: MemoryStore,
    runtime: watch::Sender<Option<Runtime>>,
}

impl Host {
    async fn start_runtime(&self, myself: ActorRef<()>) -> Result<(), ActorProcessingErr> {
        let builder = Runtime::builder().store(self.store.clone()).summarizer(FailsOnce::default());
        self.runtime.send_replace(Some(builder.supervised_by(myself.get_cell()).start().await?));
        Ok(())
    }
}

impl Actor for Host {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        self.start_runtime(myself).await
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<()>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if matches!(event, SupervisionEvent::ActorTerminated(..) | SupervisionEvent::ActorFailed(..)) {
            println!("The runtime has ended, and the host's supervisor starts another.");
            self.start_runtime(myself).await?;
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
    let (sender, mut runtimes) = watch::channel(None);
    let (host, host_ended) = Host::spawn(None, Host { store: MemoryStore::new(), runtime: sender }, ()).await?;
    let runtime = runtimes.borrow_and_update().clone().ok_or("no runtime")?;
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

    let messages = compaction.summary.shadowed.len();
    println!("Compacted {messages} messages in mid-turn, from {before} tokens to {}.", request.tokens());
    println!("Actors restarted: {}.", runtime.stats().restarts);

    actor.kill();
    runtimes.changed().await?;
    let runtime = runtimes.borrow().clone().ok_or("no runtime")?;
    let actor = runtime.actor();
    let turn = ask(&actor, |reply| SessionRequest::BeginTurn(None, reply)).await?;
    let again = ask(&actor, |reply| SessionRequest::PreStep(turn.id(), CancellationToken::new(), reply)).await?;
    println!("The resumed turn's request is the same: {}.", again.to_json() == request.to_json());
    ask(&actor, |reply| SessionRequest::EndTurn(turn.id(), reply)).await?;

    // The supervisor goes first, or it would start yet another.
    runtime.actor().unlink(host.get_cell());
    host.stop(None);
    runtime.shutdown().await;
    Ok(host_ended.await?)
}
