//! A host's say before a compaction, and its news after one.

use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    actors::{lifecycle::host_code, session::SessionAddress},
    engine::SessionView,
    log::{Compaction, Remedy, Trigger},
    model::SessionId,
    policy::span::Preview,
};

/// Why a hook failed. It is logged, and the compaction goes on without the hook.
pub type HookError = Box<dyn std::error::Error + Send + Sync>;

/// Called around each compaction. A hook that fails, panics or outlasts the hook timeout is passed over.
///
/// ```
/// use foldlog::{CancellationToken, Error, HookError, Hooks, Message, Runtime, Upcoming, Verdict, async_trait};
///
/// struct Never;
///
/// #[async_trait]
/// impl Hooks for Never {
///     async fn before(&self, _: &Upcoming) -> Result<Verdict, HookError> {
///         Ok(Verdict::Veto)
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> foldlog::Result<()> {
/// let session = Runtime::builder().hooks(Never).start().await?.session("chat-42").await?;
/// for message in [Message::assistant("A long story. ".repeat(500)), Message::user("Go on.")] {
///     session.append(message).await?;
/// }
/// assert_eq!(session.compact_now(&CancellationToken::new()).await, Err(Error::Vetoed));
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Hooks: Send + Sync + 'static {
    /// Runs before the lock is taken.
    async fn before(&self, upcoming: &Upcoming) -> Result<Verdict, HookError> {
        let _ = upcoming;
        Ok(Verdict::Proceed)
    }

    /// Runs once a compaction has been committed. Nothing waits for it but shutdown.
    async fn after(&self, session: &SessionId, compaction: &Compaction) -> Result<(), HookError> {
        let _ = (session, compaction);
        Ok(())
    }
}

/// A compaction that is about to start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Upcoming {
    /// The session.
    pub session: SessionId,
    /// Its state, to which the preview refers.
    pub view: SessionView,
    /// Why it runs.
    pub trigger: Trigger,
    /// What it would take and keep.
    pub preview: Preview,
    /// Whether the request does not fit without it, in which case a veto is overruled.
    pub forced: bool,
}

/// What a hook wants done about a compaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Go ahead.
    Proceed,
    /// Do not compact now.
    Veto,
    /// Go ahead, and have the summary dwell on this.
    Focus(String),
    /// Use this summary, and call no model.
    Summary(String),
}

/// Runs a hook in a task of its own, and tells the host if it does not end well.
pub(super) async fn run<T: Send + 'static>(
    link: &SessionAddress,
    timeout: Duration,
    hook: impl Future<Output = Result<T, HookError>> + Send + 'static,
) -> Option<T> {
    let task = AbortOnDropHandle::new(tokio::spawn(host_code(hook)));
    let reason = match tokio::time::timeout(timeout, task).await {
        Ok(Ok(Ok(value))) => return Some(value),
        Ok(Ok(Err(error))) => error.to_string(),
        Ok(Err(_)) => "it panicked".into(),
        Err(_) => "it timed out".into(),
    };
    link.tell(Remedy::HookFailed { reason }).await;
    None
}
