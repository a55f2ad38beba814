//! What all the actors of one runtime share: shutdown, crashes, and asking one another.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures_util::FutureExt;
use ractor::{ActorCell, RpcReplyPort};
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::oneshot,
    task::JoinError,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::model::{Error, Usage, tuning::runtime::ATTEMPTS};

pub(super) struct Lifecycle {
    pub(super) supervisor: OnceLock<ActorCell>,
    /// Cancelled when shutdown begins: new requests are refused, and compactions are called off.
    pub(super) closing: CancellationToken,
    /// Cancelled when the supervisor has stopped.
    pub(super) closed: CancellationToken,
    /// Work outside the actors that shutdown waits for.
    pub(super) tasks: TaskTracker,
    /// A handle may be used, or dropped, on a thread that is outside the tokio runtime.
    pub(super) tokio: Handle,
    crashes: AtomicUsize,
}

impl Lifecycle {
    pub(super) fn new() -> Self {
        Self {
            supervisor: OnceLock::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            tasks: TaskTracker::new(),
            tokio: Handle::current(),
            crashes: AtomicUsize::new(0),
        }
    }

    /// Has `send` send a request, and waits for its answer.
    pub(super) async fn ask<T: Send + 'static>(&self, send: impl FnOnce(ReplyTo<T>)) -> Result<T, Error> {
        answer_to(send).await.unwrap_or_else(|| Err(self.unanswered()))
    }

    /// The same for a request that is safe to send again if an actor dies with it.
    pub(super) async fn ask_retrying<T: Send + 'static>(&self, send: impl Fn(ReplyTo<T>)) -> Result<T, Error> {
        for _ in 0..ATTEMPTS {
            match answer_to(&send).await {
                Some(answer) => return answer,
                None if self.closing.is_cancelled() => break,
                None => {}
            }
        }
        Err(self.unanswered())
    }

    /// Runs a job that is outside any actor's handler. A panic in it counts as a crash of `actor`.
    pub(super) async fn guarded<T>(
        &self,
        actor: &'static str,
        job: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        AssertUnwindSafe(job).catch_unwind().await.unwrap_or_else(|_| {
            self.note_crash(actor);
            Err(Error::Crashed)
        })
    }

    /// The cause is left out: a panic's message may quote the conversation.
    pub(super) fn note_crash(&self, actor: &'static str) {
        tracing::warn!(actor, "an actor or its job died");
        metrics::counter!("foldlog_restarts_total", "actor" => actor).increment(1);
        self.crashes.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn crashes(&self) -> usize {
        self.crashes.load(Ordering::Relaxed)
    }

    fn unanswered(&self) -> Error {
        if self.closing.is_cancelled() { Error::ShutDown } else { Error::Crashed }
    }
}

/// `None` if the request was dropped.
async fn answer_to<T: Send + 'static>(send: impl FnOnce(ReplyTo<T>)) -> Option<Result<T, Error>> {
    let (sender, receiver) = oneshot::channel();
    send(ReplyTo::new(|result| drop(sender.send(result))));
    receiver.await.ok()
}

/// Where the outcome of a request goes. It is called inside an actor, so it must not wait.
pub(super) struct ReplyTo<T>(Box<dyn FnOnce(Result<T, Error>) + Send>);

impl<T: 'static> ReplyTo<T> {
    pub(super) fn new(receive: impl FnOnce(Result<T, Error>) + Send + 'static) -> Self {
        Self(Box::new(receive))
    }

    /// For a request whose outcome nobody waits for.
    pub(super) fn ignored() -> Self {
        Self::new(drop)
    }

    pub(super) fn send(self, result: Result<T, Error>) {
        (self.0)(result);
    }

    /// An answer for an earlier step. Its failure comes straight here, and its success goes to `next`.
    pub(super) fn after<U: 'static>(self, next: impl FnOnce(U, Self) + Send + 'static) -> ReplyTo<U> {
        ReplyTo::new(|result| match result {
            Ok(value) => next(value, self),
            Err(error) => self.send(Err(error)),
        })
    }

    /// An answer for a value that is first converted.
    pub(super) fn converting<U: 'static>(self, convert: impl FnOnce(U) -> T + Send + 'static) -> ReplyTo<U> {
        self.after(|value, answer| answer.send(Ok(convert(value))))
    }
}

impl<T: Send + 'static> From<RpcReplyPort<Result<T, Error>>> for ReplyTo<T> {
    fn from(port: RpcReplyPort<Result<T, Error>>) -> Self {
        // A caller that has gone needs no answer.
        Self::new(|result| drop(port.send(result)))
    }
}

/// Runs `work` off the async workers. A panic in it is the caller's.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(value) => Ok(value),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(Error::ShutDown),
    }
}

/// Runs `work` off the async workers if it is `slow`, and otherwise here, which saves changing threads.
pub(super) async fn compute<T: Send + 'static>(
    slow: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    if slow { blocking(work).await } else { Ok(work()) }
}

/// Awaits a host's future, which may block its thread. The worker's other tasks move to another thread
/// whenever it is polled. A runtime of one thread has nowhere to move them.
pub(super) async fn host_code<T>(future: impl Future<Output = T>) -> T {
    if Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return future.await;
    }
    let mut future = std::pin::pin!(future);
    std::future::poll_fn(|cx| tokio::task::block_in_place(|| future.as_mut().poll(cx))).await
}

pub(super) async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    cancel.run_until_cancelled(work).await.unwrap_or(Err(Error::Cancelled))
}

/// Gives a call's span its usage, by OpenTelemetry's conventions for generative AI.
pub(super) fn trace_usage(span: &tracing::Span, usage: Option<Usage>) {
    span.record("gen_ai.usage.input_tokens", usage.map(|usage| usage.prompt_tokens));
    span.record("gen_ai.usage.output_tokens", usage.map(|usage| usage.completion_tokens));
}
