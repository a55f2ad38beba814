//! One compaction from start to end: the hook, the bracket, the summary and the commit.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Upcoming, Verdict, lane::Lane, link::Link, session::Letter, writer::Writer};
use crate::{
    lock::lock,
    log::{Compaction, EventKind, Remedy, SessionView, State, Trigger},
    model::{Error, Seq, SummaryError},
    policy::span::{Keep, Preview},
    settings::Preset,
    summary::{Draft, checkpoint::Open, prompt::SummaryPlan},
};

/// A compaction that has been decided on.
pub(super) struct Job {
    pub(super) begin: Begin,
    pub(super) author: Author,
    pub(super) focus: Option<String>,
    /// Whether the request does not fit without it.
    pub(super) forced: bool,
}

#[derive(Clone)]
pub(super) struct Begin {
    pub(super) trigger: Trigger,
    pub(super) command: Option<Seq>,
    /// The state in which the span was chosen.
    pub(super) state: Arc<State>,
    pub(super) span: Range<usize>,
    pub(super) keep: Keep,
}

pub(super) enum Author {
    /// The chosen summarizer, or the digest if there is none.
    Summarizer,
    /// The digest, in place of a model.
    Digest,
    Host(String),
}

impl Begin {
    /// The compaction that a start logged now would open.
    pub(super) fn open(&self, now: &State) -> Result<Open, Error> {
        if now.lock.is_some() || (self.trigger == Trigger::Manual && now.turn.is_some()) {
            return Err(Error::Busy);
        }
        let Self { trigger, command, state: then, span, keep } = self.clone();
        let open = Open { id: now.next, trigger, command, then, span, keep };
        open.locate(now)?;
        Ok(open)
    }
}

/// The lock. However its holder ends, the session is told to close what is left open.
pub(super) struct Bracket {
    link: Link,
    open: Open,
    claim: Option<Arc<Seq>>,
}

impl Bracket {
    pub(super) fn new(link: Link, open: Open, claim: Arc<Seq>) -> Self {
        Self { link, open, claim: Some(claim) }
    }

    async fn commit(&self, draft: Draft, stands_in: bool) -> Result<Compaction, Error> {
        let open = self.open.clone();
        let slow = open.then.preset() == Preset::Default || matches!(draft, Draft::Digest);
        let commit = self.link.transact(slow, move |now, sizer| {
            let (events, compaction) = open.close(now, draft, stands_in, sizer)?;
            let size = events.iter().find_map(|event| {
                if let EventKind::Checkpoint { item, .. } = event { Some(item.tokens) } else { None }
            });
            Ok((events, (compaction, size.unwrap_or(0))))
        });
        let (compaction, size) = commit.await?;
        metrics::counter!("foldlog_tokens_saved_total", "by" => "summary")
            .increment(compaction.summary.shadowed_tokens.saturating_sub(size));
        Ok(compaction)
    }

    /// Logs the end of a failed compaction. If even that fails, the drop sees to the lock.
    async fn end(mut self, outcome: Result<Compaction, Error>) -> Result<Compaction, Error> {
        let compaction = self.open.id;
        let closed = match &outcome {
            Ok(_) => true,
            Err(error) => {
                let end = EventKind::CompactionEnd { compaction, error: Some(error.to_string()) };
                let is_open = move |state: &State| state.lock == Some(compaction);
                self.link
                    .transact(false, move |state, _| Ok((is_open(state).then_some(end).into_iter().collect(), ())))
                    .await
                    .is_ok()
            }
        };
        self.claim.take_if(|_| closed);
        outcome
    }
}

impl Drop for Bracket {
    fn drop(&mut self) {
        if self.claim.take().map(drop).is_some() {
            self.link.post(Letter::Sweep);
        }
    }
}

/// A summary that is made while steps go on.
#[derive(Default)]
pub(super) struct Background {
    stop: CancellationToken,
    land: CancellationToken,
    done: CancellationToken,
    ready: AtomicBool,
    urgent: Arc<AtomicBool>,
    outcome: std::sync::Mutex<Option<Compaction>>,
}

impl Background {
    pub(super) fn is_done(&self) -> bool {
        self.done.is_cancelled()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Acquire)
    }

    /// Has it committed as soon as it is made, ahead of other calls if it is still queued.
    pub(super) async fn land(&self) -> Option<Compaction> {
        self.urgent.store(true, Ordering::Relaxed);
        self.land.cancel();
        self.done.cancelled().await;
        lock(&self.outcome).take()
    }

    /// Calls it off, and waits until it has let go of the lock.
    pub(super) async fn give_way(&self) {
        self.stop.cancel();
        self.done.cancelled().await;
    }

    /// Waits for a moment at which an edit costs the cache least: between steps, or between turns.
    async fn moment(&self, link: &Link) -> Result<(), Error> {
        self.ready.store(true, Ordering::Release);
        tokio::select! {
            biased;
            () = link.shared.closing.cancelled() => Ok(()),
            () = self.stop.cancelled() => Err(Error::Cancelled),
            () = self.land.cancelled() => Ok(()),
            () = link.until(|head| !head.in_turn) => Ok(()),
        }
    }
}

impl Link {
    pub(super) fn background(&self) -> Option<Arc<Background>> {
        self.memo().background.clone().filter(|background| !background.is_done())
    }

    /// Makes room for a compaction that was asked for.
    pub(super) async fn clear_background(&self) {
        if let Some(background) = self.background() {
            background.give_way().await;
        }
    }

    pub(super) fn compact_in_background(&self, job: Job) {
        let mut memo = self.memo();
        if memo.background.as_ref().is_some_and(|background| !background.is_done()) {
            return;
        }
        let background = Arc::new(Background { stop: memo.cancel.child_token(), ..Background::default() });
        memo.background = Some(background.clone());
        drop(memo);
        let (link, done) = (self.clone(), background.done.clone().drop_guard());
        let work = async move {
            *lock(&background.outcome) = link.run(job, &background.stop, Some(&background)).await.ok();
            drop(done);
        };
        self.shared.tasks.spawn(work.in_current_span());
    }

    pub(super) async fn compact(&self, job: Job, cancel: &CancellationToken) -> Result<Compaction, Error> {
        self.run(job, cancel, None).await
    }

    async fn run(
        &self,
        job: Job,
        cancel: &CancellationToken,
        background: Option<&Background>,
    ) -> Result<Compaction, Error> {
        let trigger = job.begin.trigger;
        let span = tracing::info_span!("compaction", session = %self.slot.id, trigger = trigger.name(), background = background.is_some());
        let outcome = Box::pin(self.bracketed(job, cancel, background)).instrument(span.clone()).await;
        let name = outcome
            .as_ref()
            .map_or_else(|error| error.code().name(), |done| if done.summary.digest { "digest" } else { "summarized" });
        tracing::info!(parent: &span, outcome = name, "a compaction ended");
        metrics::counter!("foldlog_compactions_total", "trigger" => trigger.name(), "outcome" => name).increment(1);
        if let Some((hooks, compaction)) = self.shared.hooks.clone().zip(outcome.clone().ok()) {
            let (link, id) = (self.clone(), self.slot.id.clone());
            self.shared
                .tasks
                .spawn(async move { link.run_hook(async move { hooks.after(&id, &compaction).await }).await });
        }
        outcome
    }

    async fn bracketed(
        &self,
        mut job: Job,
        cancel: &CancellationToken,
        background: Option<&Background>,
    ) -> Result<Compaction, Error> {
        job.begin.open(&job.begin.state)?;
        unless_cancelled(cancel, self.consult(&mut job)).await?;
        let bracket = self.ask(|reply| Letter::Begin(job.begin.clone().into(), reply)).await?;

        let Job { begin: Begin { state, span, trigger, .. }, author, focus, .. } = job;
        let chosen = Lane::choose(&self.shared.lanes, &state, &state.policy(self.settings()));
        let stands_in = matches!(author, Author::Digest) && chosen.is_some();
        let lane = chosen.filter(|_| matches!(author, Author::Summarizer));
        let outcome = async {
            let draft = match (author, lane) {
                (Author::Host(text), _) => Draft::supplied(text)?,
                (_, None) => Draft::Digest,
                (_, Some((lane, model))) => {
                    let (route, sizer) = (lane.route(model, &state), self.shared.sizer.clone());
                    let brief = SummaryPlan { state: state.clone(), span, sizer, route, focus, shorter: false };
                    let urgent =
                        background.map_or_else(|| Arc::new(true.into()), |background| background.urgent.clone());
                    unless_cancelled(
                        cancel,
                        Writer { link: self, lane, brief, urgent, usage: None, shrinks: 0 }.write(),
                    )
                    .await?
                }
            };
            if let Some(background) = background {
                background.moment(self).await?;
            }
            bracket.commit(draft, stands_in).await
        };
        let outcome = outcome.await;
        let outcome = bracket.end(outcome).await;
        match (&outcome, lane) {
            (Ok(_), Some((lane, _))) => {
                self.memo().breaker.succeed();
                lock(&lane.breaker).succeed();
            }
            (Err(Error::Summary(error)), _) if state.preset() == Preset::Default && !stands_in => {
                // One session's unusable summary says nothing of the others'.
                if let Some((lane, _)) = lane.filter(|_| error.is_retryable()) {
                    lock(&lane.breaker).fail(0);
                }
                if trigger.is_automatic() || *error != SummaryError::NotSmaller {
                    self.back_off().await;
                }
            }
            _ => {}
        }
        outcome
    }

    /// Lets the host's hook change the job, or veto it.
    async fn consult(&self, job: &mut Job) -> Result<(), Error> {
        let Some(hooks) = self.shared.hooks.clone().filter(|_| !matches!(job.author, Author::Host(_))) else {
            return Ok(());
        };
        let (Begin { state, span, keep, trigger, .. }, forced) = (&job.begin, job.forced);
        let preview = Preview::of(state, self.settings(), span, *keep);
        let upcoming = Upcoming {
            session: self.slot.id.clone(),
            view: SessionView(state.clone()),
            trigger: *trigger,
            preview,
            forced,
        };
        match self.run_hook(async move { hooks.before(&upcoming).await }).await {
            Some(Verdict::Veto) => {
                self.tell(Remedy::Vetoed { overruled: forced }).await;
                if !forced {
                    self.memo().vetoed.fail(state.next);
                    return Err(Error::Vetoed);
                }
            }
            Some(Verdict::Focus(focus)) => {
                job.focus = Some(job.focus.take().map_or(focus.clone(), |own| format!("{own}\n{focus}")))
            }
            // A hook's summary that did not help must not be what keeps a request from fitting.
            Some(Verdict::Summary(text)) if !matches!(job.author, Author::Digest) || !forced => {
                job.author = Author::Host(text)
            }
            _ => self.memo().vetoed.succeed(),
        }
        Ok(())
    }

    async fn back_off(&self) {
        let next = self.slot.head.borrow().next;
        let rest = self.memo().breaker.fail(next);
        if let Some(rest) = rest {
            self.tell(Remedy::BackedOff { millis: rest.as_millis() as u64 }).await;
        }
    }
}

pub(super) async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    cancel.run_until_cancelled(work).await.unwrap_or(Err(Error::Cancelled))
}
