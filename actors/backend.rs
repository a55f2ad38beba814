//! The three operations of compaction, as a seam, and the backend that ships behind it.

use std::{
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    compaction::{Author, Begin, Job, unless_cancelled},
    link::Link,
};
use crate::{
    log::{Compaction, EventKind, Remedy, SessionView, State, Trigger},
    model::{Error, Seq, SessionId},
    policy::{
        reference,
        span::{self, Keep},
        standard::ladder::{Climb, Model, Move, Order},
    },
    settings::Preset,
    tools::answers,
};

/// What is behind pressure, overflow, `/compact` and `compact_now`. Each method's default is the
/// shipped behaviour, so a host overrides only what it wants to, and can call [`StandardBackend`].
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Applies the policy before a step or, if the trigger is [`Trigger::Overflow`], after a refusal.
    async fn compact_if_needed(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        match (compactor.link.settings().preset, compactor.trigger) {
            (Preset::Default, _) => compactor.climb().await,
            (Preset::Reference, Trigger::Overflow) => compactor.reference_overflow().await,
            (Preset::Reference, _) => compactor.reference_pressure().await,
        }
    }

    /// Summarizes the largest balanced span of older history, whatever the pressure. The session is idle.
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
    pub(super) link: Link,
    pub(super) trigger: Trigger,
    pub(super) cancel: CancellationToken,
    pub(super) command: Option<Seq>,
    pub(super) focus: Option<String>,
}

impl Compactor {
    /// The session.
    pub fn session(&self) -> &SessionId {
        &self.link.slot.id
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

    /// The session as it stands.
    pub async fn view(&self) -> Result<SessionView, Error> {
        self.link.state().await.map(SessionView)
    }

    /// Makes one pass of the pruner, and returns how many messages it rewrote.
    pub async fn prune(&self) -> Result<usize, Error> {
        self.link.prune().await
    }

    /// Replaces these positions with a summary from the runtime's summarizer.
    pub async fn summarize(&self, range: RangeInclusive<usize>) -> Result<Compaction, Error> {
        self.region(range, Author::Summarizer).await
    }

    /// Replaces these positions with a summary of the backend's own.
    pub async fn replace(&self, range: RangeInclusive<usize>, summary: String) -> Result<Compaction, Error> {
        self.region(range, Author::Host(summary)).await
    }

    pub(super) fn new(link: Link, trigger: Trigger, cancel: CancellationToken) -> Self {
        Self { link, trigger, cancel, command: None, focus: None }
    }

    /// What `compact_now` and safe points do: a notice, then the largest span through the backend.
    pub(super) async fn compact_in_turn(&self) -> Result<Option<Compaction>, Error> {
        let (state, settings) = (self.link.state().await?, self.link.settings());
        let span = span::largest(&state, settings)?.filter(|span| span::is_worth_a_call(&state, settings, span));
        let Some(span) = span else { return Ok(None) };
        drop(state);
        self.link.log(EventKind::Notice { text: answers::NOTICE.into() }).await?;
        self.link.backend().compact_region(self, span.start..=span.end - 1).await.map(Some)
    }

    async fn region(&self, range: RangeInclusive<usize>, author: Author) -> Result<Compaction, Error> {
        self.link.clear_background().await;
        let state = self.link.state().await?;
        let span = span::checked(&state, &range)?;
        self.link.compact(Job { author, ..self.job(state, span) }, &self.cancel).await
    }

    async fn compact_largest(&self) -> Result<Option<Compaction>, Error> {
        self.link.clear_background().await;
        let state = self.link.state().await?;
        let Some(span) = span::largest(&state, self.link.settings())? else { return Ok(None) };
        self.link.compact(self.job(state, span), &self.cancel).await.map(Some)
    }

    fn job(&self, state: Arc<State>, span: Range<usize>) -> Job {
        let forced = self.trigger == Trigger::Overflow || (self.trigger == Trigger::Pressure && state.is_over());
        let begin = Begin { trigger: self.trigger, command: self.command, state, span, keep: Keep::Request };
        Job { begin, author: Author::Summarizer, focus: self.focus.clone(), forced }
    }

    async fn reference_overflow(&self) -> Result<Option<Compaction>, Error> {
        if self.link.settings().pruner.is_some() {
            self.prune().await?;
        }
        self.compact_largest().await
    }

    async fn reference_pressure(&self) -> Result<Option<Compaction>, Error> {
        let (settings, mut state) = (self.link.settings(), self.link.state().await?);
        let (threshold, retain) = reference::budgets(&state, settings)?;
        if state.is_held() {
            return Ok(None);
        }
        if state.is_pressed() && settings.pruner.is_some() {
            self.prune().await?;
            state = self.link.state().await?;
        }
        let mut latest = None;
        for _ in 0..=state.policy(settings).compaction_retries {
            if !state.is_pressed() {
                break;
            }
            let Some(span) = reference::select(&state, retain)? else { break };
            latest = Some(self.link.compact(self.job(state, span), &self.cancel).await?);
            state = self.link.state().await?;
        }
        match latest {
            Some(_) if state.is_pressed() => Err(Error::StillOver { tokens: state.tokens(), threshold }),
            latest => Ok(latest),
        }
    }

    /// Makes the moves of the default preset's ladder until the request can be sent.
    async fn climb(&self) -> Result<Option<Compaction>, Error> {
        let (link, mut climb, mut latest) = (&self.link, Climb::default(), None);
        loop {
            let state = unless_cancelled(&self.cancel, link.state()).await?;
            let (outlook, blocked) = (link.outlook(&state), !state.fits());
            let landed = match climb.next(&state, link.settings(), outlook) {
                Move::Send => return Ok(latest),
                Move::Refuse(error) => return Err(error),
                Move::Tell(remedy) => link.log(EventKind::Remedy(remedy)).await.map(|_| None),
                Move::Rewrite(plan) => link.rewrite(&state, plan).await.map(|_| None),
                Move::Land => match link.background() {
                    Some(background) => {
                        self.wait(
                            blocked && !background.is_ready(),
                            unless_cancelled(&self.cancel, async { Ok(background.land().await) }),
                        )
                        .await
                    }
                    None => Ok(None),
                },
                Move::Wait => {
                    let unlocked = async {
                        link.until_unlocked().await;
                        Ok(None)
                    };
                    self.wait(true, unless_cancelled(&self.cancel, unlocked)).await
                }
                Move::Summarize(order) => self.carry_out(order, state, outlook.model).await,
            };
            match landed {
                Ok(compaction) => latest = compaction.or(latest),
                // It is in the log, and the next rung takes over.
                Err(Error::Summary(_) | Error::Vetoed | Error::Changed | Error::Busy) => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn carry_out(&self, order: Order, state: Arc<State>, model: Model) -> Result<Option<Compaction>, Error> {
        let Order { trigger, span, keep, forced, digest } = order;
        if trigger == Trigger::SafePoint {
            self.link.log(EventKind::Notice { text: answers::NOTICE.into() }).await?;
        }
        let begin = Begin {
            trigger: if self.trigger == Trigger::Overflow { self.trigger } else { trigger },
            command: None,
            state,
            span,
            keep,
        };
        let job = Job { begin, author: if digest { Author::Digest } else { Author::Summarizer }, focus: None, forced };
        let calls = !digest && model != Model::Absent;
        if calls && !forced && self.link.settings().background {
            self.link.compact_in_background(job);
            return Ok(None);
        }
        self.wait(calls && forced, async { self.link.compact(job, &self.cancel).await.map(Some) }).await
    }

    /// Awaits `summary` and, if a step is `blocked` on a model for it, says so and times it.
    async fn wait<T>(&self, blocked: bool, summary: impl Future<Output = T>) -> T {
        if !blocked {
            return summary.await;
        }
        self.link.tell(Remedy::Waited).await;
        let start = Instant::now();
        let outcome = summary.await;
        metrics::histogram!("foldlog_step_wait_seconds").record(start.elapsed());
        outcome
    }
}
