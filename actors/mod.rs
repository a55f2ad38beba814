//! What waits: the actors, and the handles through which a host reaches them.

mod backend;
mod compaction;
mod hooks;
mod host;
mod journal;
mod lane;
mod link;
mod pressure;
mod pruner;
mod session;
mod summarizer;
mod supervisor;
mod writer;

pub use self::{
    backend::{Backend, Compactor, StandardBackend},
    hooks::{HookError, Hooks, Upcoming, Verdict},
    host::{
        Builder, CommandReply, Recovery, Runtime, RuntimeMessage, Session, SessionRequest, Stats, Subscription, Turn,
    },
};
use crate::model::Error;

type Reply<T> = ractor::RpcReplyPort<Result<T, Error>>;

/// Runs `work` here, or off the async workers if it is `slow`. A panic in it is the caller's.
async fn compute<T: Send + 'static>(
    slow: bool,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    if !slow {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(Error::ShutDown),
    }
}
