//! What one session's compactions have in common: the one in the background, recent failures, and
//! the signal that calls them all off.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use dashmap::DashMap;
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    background::{Background, BackgroundTask},
    hooks::Hooks,
    waiting::Waiting,
};
use crate::{
    actors::{
        pruner::Propose,
        session::SessionAddress,
        summarizer::{Breaker, Lane},
        worker::Worker,
    },
    engine::Engine,
    lock::lock,
    log::{Compaction, Rewrite},
    model::Error,
    policy::{Availability, BackgroundSummary, SummarizerStatus, rewrite::Rewriter},
};

type Lanes = Arc<[Arc<Lane>]>;

/// What the compactions of all sessions use.
pub(in crate::actors) struct Services {
    pub(in crate::actors) pruner: Arc<Worker<Propose>>,
    /// For the sessions that have no tenant.
    pub(in crate::actors) lanes: Lanes,
    pub(in crate::actors) tenant_lanes: DashMap<Arc<str>, Lanes>,
    pub(in crate::actors) step_deadline: Duration,
    pub(in crate::actors) hooks: Option<Arc<dyn Hooks>>,
    pub(in crate::actors) hook_timeout: Duration,
}

pub(in crate::actors) struct Coordinator {
    pub(in crate::actors) link: SessionAddress,
    pub(super) services: Arc<Services>,
    pub(super) waiting: Waiting,
    history: Mutex<History>,
    /// Cancelled once the latest run that was told to stop has ended its turn.
    pub(in crate::actors) halted_run: Mutex<Option<CancellationToken>>,
}

pub(super) struct History {
    background: Option<Background>,
    /// Rests after this session's summaries have failed.
    pub(super) failures: Breaker,
    /// Keeps a hook that has vetoed from being asked again at every step.
    pub(super) vetoes: Breaker,
    /// The parent of the token of every compaction under way.
    cancel: CancellationToken,
}

/// Work that shutdown waits for, and that the caller's signal, the session's `cancel` and shutdown all call off.
pub(in crate::actors) struct Scope {
    signal: CancellationToken,
    cancel: CancellationToken,
    _tracked: TaskTrackerToken,
}

impl Scope {
    pub(in crate::actors) async fn run<T, F: Future<Output = T>>(self, work: impl FnOnce(CancellationToken) -> F) -> T {
        let relay = async {
            self.signal.cancelled().await;
            self.cancel.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = relay => never,
            result = work(self.cancel.clone()) => result,
        }
    }
}

impl Coordinator {
    pub(in crate::actors) fn new(link: SessionAddress, services: Arc<Services>) -> Self {
        let history = History {
            background: None,
            failures: Breaker::after_failures(1),
            vetoes: Breaker::after_failures(1),
            cancel: link.lifecycle().closing.child_token(),
        };
        Self { link, halted_run: Mutex::default(), services, waiting: Waiting::default(), history: history.into() }
    }

    /// A scope that any later [`cancel`](Self::cancel) calls off.
    pub(in crate::actors) fn scope(&self, signal: &CancellationToken) -> Scope {
        let cancel = self.history().cancel.child_token();
        Scope { signal: signal.clone(), cancel, _tracked: self.link.lifecycle().tasks.token() }
    }

    /// Calls off every compaction that has been asked for so far.
    pub(in crate::actors) fn cancel(&self) {
        let fresh = self.link.lifecycle().closing.child_token();
        std::mem::replace(&mut self.history().cancel, fresh).cancel();
    }

    pub(in crate::actors) fn summarizer_status(&self, engine: &Engine) -> SummarizerStatus {
        let lanes = self.lanes(engine);
        let lane = Lane::choose(&lanes, engine).map(|(lane, _)| lane);
        let next = engine.state().next;
        let history = self.history();
        let failed = history.failures.is_resting(next);
        let vetoed = history.vetoes.is_resting(next);
        let background = history.background.as_ref().map_or(BackgroundSummary::None, Background::status);
        let is_following = history.background.as_ref().is_some_and(Background::is_following);
        drop(history);
        let is_late = is_following || self.waiting.is_overdue();
        let model = match lane {
            None => Availability::Absent,
            Some(lane) if failed || is_late || lane.is_resting() => Availability::Resting,
            Some(_) => Availability::Ready,
        };
        let discouraged =
            failed || vetoed || model == Availability::Resting || lane.is_some_and(|lane| lane.is_crowded());
        SummarizerStatus { model, background, discouraged }
    }

    /// Whether a background summary is under way.
    pub(in crate::actors) fn has_background(&self) -> bool {
        self.background().is_some()
    }

    /// Waits until no summary is under way in the background, and returns the last that was committed.
    pub(in crate::actors) async fn settle(&self) -> Option<Compaction> {
        let mut latest = None;
        // One that comes too late for a step is followed by another.
        while let Some(background) = self.background() {
            latest = background.commit().await.or(latest);
        }
        latest
    }

    /// Has the background summary committed for a step, if one is under way.
    pub(super) async fn commit_background(&self) -> Option<Compaction> {
        self.background()?.commit_for_step().await
    }

    /// The summarizers that may be sent this session's text. A tenant that is not registered has none, and nor
    /// has a session in shadow mode.
    pub(super) fn lanes(&self, engine: &Engine) -> Lanes {
        match &engine.state().tenant {
            _ if engine.state().is_shadow() => Lanes::default(),
            Some(tenant) => self.services.tenant_lanes.get(tenant).map(|lanes| lanes.clone()).unwrap_or_default(),
            None => self.services.lanes.clone(),
        }
    }

    /// Awaits the work of a step. After the deadline, the digest stands in for any summary that it waits for.
    pub(super) async fn with_deadline<T>(&self, work: impl Future<Output = T>) -> T {
        self.waiting.with_deadline(self.services.step_deadline, work).await
    }

    /// Makes room for a compaction that was asked for.
    pub(in crate::actors) async fn call_off_background(&self) {
        while let Some(background) = self.background() {
            background.call_off().await;
        }
    }

    /// One pass of the pruner over the whole surface. Returns how many messages it rewrote.
    pub(in crate::actors) async fn prune(&self) -> Result<usize, Error> {
        let engine = self.link.engine().await?;
        let pruning = engine.pruning();
        self.rewrite(engine, pruning).await
    }

    /// Has the pruner work out smaller copies, and commits them. Returns how many there were.
    pub(super) async fn rewrite(&self, engine: Engine, rewriter: Arc<dyn Rewriter>) -> Result<usize, Error> {
        let job = |answer| Propose { engine: engine.clone(), rewriter: rewriter.clone(), answer };
        let proposal = self.link.lifecycle().ask_retrying(|answer| self.services.pruner.send(job(answer))).await?;
        let then = engine.state().next;
        drop(engine);
        if proposal.is_empty() {
            return Ok(0);
        }
        let by = match proposal.rewrite {
            Rewrite::Pruned => "pruning",
            Rewrite::Masked => "masking",
            Rewrite::Shortened => "shortening",
        };
        let commit = move |engine: &Engine| {
            engine.state().check_unredacted_since(then)?;
            Ok(proposal.into_events(engine.state()))
        };
        let done = match self.link.transact(false, commit).await {
            Err(Error::Changed) => return Ok(0),
            done => done?,
        };
        metrics::counter!("foldlog_tokens_saved_total", "by" => by).increment(done.freed.0);
        Ok(done.messages)
    }

    /// Registers a new background summary, unless one is under way.
    pub(super) fn start_background(&self) -> Option<BackgroundTask> {
        let mut history = self.history();
        if history.background.as_ref().is_some_and(|background| !background.is_over()) {
            return None;
        }
        let (background, task) = Background::new(history.cancel.child_token(), false);
        history.background = Some(background);
        Some(task)
    }

    /// Registers a summary that follows its digest. It takes over from the compaction that it came from.
    pub(super) fn start_follow_up(&self, cancel: &CancellationToken) -> BackgroundTask {
        let mut history = self.history();
        let (background, task) = Background::new(history.cancel.child_token(), true);
        // That compaction may have been called off while its digest was being committed.
        if cancel.is_cancelled() {
            task.stop.cancel();
        }
        history.background = Some(background);
        task
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.history)
    }

    fn background(&self) -> Option<Background> {
        self.history().background.clone().filter(|background| !background.is_over())
    }
}
