//! The three operations of compaction, which a host can replace, and what they are given to work with.

use std::{
    ops::{Range, RangeInclusive},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    coordinator::Coordinator,
    job::{Author, Job},
    moves,
};
use crate::{
    actors::lifecycle::{compute, unless_cancelled},
    engine::{Chosen, Engine, SessionView},
    lock::lock,
    log::{Compaction, EventKind, Trigger},
    model::{Error, Seq, SessionId},
    policy::span::{Keep, Preview},
    tools::answers,
};

/// What is behind pressure, overflow, `/compact` and `compact_now`. Each method's default is the
/// shipped behaviour, so a host overrides only what it wants to, and can call [`StandardBackend`].
///
/// A method's future is dropped when its caller cancels, and when its own work outlasts the runtime's
/// `step_deadline` before a step, or its `summary_timeout` at other times. A failure is logged with its cause. Before
/// a step, the preset then makes the request fit.
///
/// ```
/// use std::ops::RangeInclusive;
/// use foldlog::{Backend, CancellationToken, Compaction, Compactor, Message, Runtime, async_trait};
///
/// struct Forget;
///
/// #[async_trait]
/// impl Backend for Forget {
///     async fn compact_region(&self, compactor: &Compactor, range: RangeInclusive<usize>) -> foldlog::Result<Compaction> {
///         compactor.replace(range, "Older messages were dropped.".into()).await
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> foldlog::Result<()> {
/// let session = Runtime::builder().backend(Forget).start().await?.session("chat-42").await?;
/// for message in [Message::assistant("A long story. ".repeat(500)), Message::user("Go on.")] {
///     session.append(message).await?;
/// }
/// let compaction = session.compact_command("", &CancellationToken::new()).await?.compaction;
/// assert_eq!(compaction.unwrap().summary.text, "Older messages were dropped.");
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Applies the policy before a step or, if the trigger is [`Trigger::Overflow`], after a refusal.
    async fn compact_if_needed(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        compactor.apply_preset().await
    }

    /// Summarizes the largest balanced span of older history, whatever the pressure. The session is idle.
    /// By default that span goes to [`compact_region`](Self::compact_region).
    async fn compact_now(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        compactor.compact_largest().await
    }

    /// Summarizes these positions of the surface.
    async fn compact_region(&self, compactor: &Compactor, range: RangeInclusive<usize>) -> Result<Compaction, Error> {
        compactor.summarize(range).await
    }
}

/// The shipped backend, which follows the preset.
#[derive(Clone, Copy, Debug)]
pub struct StandardBackend;

impl Backend for StandardBackend {}

/// What a [`Backend`] can do with the session that it was called for. The bracket, the lock, the
/// hooks and the checkpoint are taken care of.
#[derive(Clone)]
pub struct Compactor {
    pub(super) session: Arc<Coordinator>,
    backend: Arc<dyn Backend>,
    trigger: Trigger,
    cancel: CancellationToken,
    /// The `/compact` command that it runs for.
    command: Option<Seq>,
    focus: Option<String>,
    notes: Arc<Mutex<Notes>>,
    /// How many calls of foldlog's own compaction the backend is waiting for.
    pub(super) busy: watch::Sender<usize>,
}

/// What passes between the caller of a backend and the preset's policy, whatever backend is between them.
#[derive(Default)]
struct Notes {
    /// The engine as the caller saw it, which saves asking for it again.
    engine: Option<Engine>,
    preset_applied: bool,
}

impl Compactor {
    /// The session.
    pub fn session(&self) -> &SessionId {
        self.session.link.id()
    }

    /// Why the backend was called.
    pub fn trigger(&self) -> Trigger {
        self.trigger
    }

    /// What followed `/compact`, if anything did.
    pub fn focus(&self) -> Option<&str> {
        self.focus.as_deref()
    }

    /// The caller's cancellation signal. The methods here already obey it.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.cancel
    }

    /// The session as it stands. [`SessionView::cuts`] says where a range may start and end.
    pub async fn view(&self) -> Result<SessionView, Error> {
        Ok(self.session.link.engine().await?.view().clone())
    }

    /// The largest balanced span of older history, and what summarizing it would take, keep and save.
    pub async fn preview(&self) -> Result<Option<Preview>, Error> {
        let engine = self.session.link.engine().await?;
        compute(engine.is_large(), move || {
            Ok(engine.largest_span()?.map(|span| engine.preview(&span, Keep::UserRequest)))
        })
        .await?
    }

    /// Logs a line for whoever watches the chat. No model is sent it.
    pub async fn notice(&self, text: impl Into<String>) -> Result<(), Error> {
        self.session.link.log(EventKind::Notice { text: text.into() }).await.map(drop)
    }

    /// Makes one pass of the pruner, and returns how many messages it rewrote.
    pub async fn prune(&self) -> Result<usize, Error> {
        self.session.prune().await
    }

    /// Replaces these positions with a summary from the runtime's summarizer.
    pub async fn summarize(&self, range: RangeInclusive<usize>) -> Result<Compaction, Error> {
        self.compact_range(range, Author::Summarizer).await
    }

    /// Replaces these positions with a summary of the backend's own.
    pub async fn replace(&self, range: RangeInclusive<usize>, summary: String) -> Result<Compaction, Error> {
        self.compact_range(range, Author::Host(summary)).await
    }
}

/// The ways into a backend.
impl Compactor {
    pub(in crate::actors) fn new(
        session: Arc<Coordinator>,
        backend: Arc<dyn Backend>,
        trigger: Trigger,
        cancel: CancellationToken,
    ) -> Self {
        Self {
            session,
            backend,
            trigger,
            cancel,
            command: None,
            focus: None,
            notes: Arc::default(),
            busy: watch::Sender::default(),
        }
    }

    /// Calls [`Backend::compact_if_needed`], and also says whether that applied the preset's policy.
    /// If it did not, a safe point is seen to here.
    pub(in crate::actors) async fn if_needed(
        &self,
        known: Option<Engine>,
    ) -> (Result<Option<Compaction>, Error>, bool) {
        *lock(&self.notes) = Notes { engine: known, preset_applied: false };
        let work = async {
            let outcome = self.backend.compact_if_needed(self).await;
            let preset_applied = lock(&self.notes).preset_applied;
            if !preset_applied
                && self.trigger == Trigger::Pressure
                && self.session.link.engine().await?.safe_point_is_due()
            {
                // Its failure is in the log, and the backend's own outcome is what counts.
                let _ = self.at_safe_point().await;
            }
            outcome
        };
        let outcome = self.session.link.lifecycle().guarded("monitor", self.session.with_deadline(work)).await;
        (outcome, std::mem::take(&mut *lock(&self.notes)).preset_applied)
    }

    /// As [`if_needed`](Self::if_needed). If a host's backend fails, the preset takes its place, so that the step can
    /// still be made.
    pub(in crate::actors) async fn or_by_preset(
        &self,
        known: Option<Engine>,
    ) -> (Result<Option<Compaction>, Error>, bool) {
        match self.if_needed(known).await {
            (Err(Error::Backend(_) | Error::Host(_)), _) | (Err(Error::Crashed), false) => {
                Self { backend: Arc::new(StandardBackend), ..self.clone() }.if_needed(None).await
            }
            outcome => outcome,
        }
    }

    /// Calls [`Backend::compact_now`], for the `/compact` command if there is one.
    pub(in crate::actors) async fn now(
        self,
        command: Option<Seq>,
        focus: Option<String>,
    ) -> Result<Option<Compaction>, Error> {
        let compactor = Self { command, focus, ..self };
        compactor.backend.compact_now(&compactor).await
    }

    /// Calls [`Backend::compact_region`].
    pub(in crate::actors) async fn region(&self, range: RangeInclusive<usize>) -> Result<Compaction, Error> {
        self.backend.compact_region(self, range).await
    }

    /// What the model's `compact_now` tool does: a notice, then the largest span through [`Self::region`].
    pub(in crate::actors) async fn in_turn(&self) -> Result<Option<Compaction>, Error> {
        let engine = self.session.link.engine().await?;
        let Some(span) = compute(engine.is_large(), move || engine.worthwhile_span()).await?? else { return Ok(None) };
        self.notice(answers::NOTICE).await?;
        self.session.with_deadline(self.region(span.start..=span.end - 1)).await.map(Some)
    }
}

/// The shipped behaviour.
impl Compactor {
    /// Counts a call of foldlog's own compaction for as long as the result lives.
    fn busy(&self) -> impl Drop + use<> {
        struct Busy(watch::Sender<usize>);
        impl Drop for Busy {
            fn drop(&mut self) {
                self.0.send_modify(|calls| *calls -= 1);
            }
        }
        self.busy.send_modify(|calls| *calls += 1);
        Busy(self.busy.clone())
    }

    async fn apply_preset(&self) -> Result<Option<Compaction>, Error> {
        let _busy = self.busy();
        let link = &self.session.link;
        let known = std::mem::replace(&mut *lock(&self.notes), Notes { engine: None, preset_applied: true }).engine;
        let engine = match known {
            Some(engine) if engine.state().next == link.head().next && !self.cancel.is_cancelled() => engine,
            _ => unless_cancelled(&self.cancel, link.engine()).await?,
        };
        moves::make_all(&self.session, engine, self.trigger, &self.cancel, || self.at_safe_point()).await
    }

    async fn at_safe_point(&self) -> Result<Option<Compaction>, Error> {
        Self { trigger: Trigger::SafePoint, ..self.clone() }.in_turn().await
    }

    async fn compact_range(&self, range: RangeInclusive<usize>, author: Author) -> Result<Compaction, Error> {
        let _busy = self.busy();
        self.session.call_off_background().await;
        let engine = self.session.link.engine().await?;
        let span = engine.checked_span(&range)?;
        self.job(engine, span, author).run(&self.session, &self.cancel).await
    }

    async fn compact_largest(&self) -> Result<Option<Compaction>, Error> {
        let _busy = self.busy();
        self.session.call_off_background().await;
        let Some(span) = self.session.link.engine().await?.largest_span()? else { return Ok(None) };
        self.region(span.start..=span.end - 1).await.map(Some)
    }

    fn job(&self, engine: Engine, span: Range<usize>, author: Author) -> Job {
        let Self { trigger, command, .. } = *self;
        let forced = trigger == Trigger::Overflow || (trigger == Trigger::Pressure && engine.meter().is_over());
        let chosen = Chosen { trigger, command, then: engine.view().clone(), span, keep: Keep::UserRequest };
        Job { engine, chosen, author, focus: self.focus.clone(), forced }
    }
}
