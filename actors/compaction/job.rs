//! One compaction from start to end: the hook, the bracket, the summary and the commit.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    background::BackgroundTask,
    bracket::CompactionLock,
    coordinator::Coordinator,
    follow_up::FollowUp,
    hooks::{self, Upcoming, Verdict},
    outcome,
    writer::SummaryWriter,
};
use crate::{
    actors::{
        lifecycle::{compute, unless_cancelled},
        summarizer::{Lane, Urgency},
    },
    engine::{Chosen, Engine},
    log::{Compaction, Remedy},
    model::{Error, SummaryError},
    summary::Draft,
};

/// A compaction that has been decided on.
pub(super) struct Job {
    /// The engine when the span was chosen.
    pub(super) engine: Engine,
    pub(super) chosen: Chosen,
    pub(super) author: Author,
    pub(super) focus: Option<String>,
    /// Whether the request does not fit without it.
    pub(super) forced: bool,
}

pub(super) enum Author {
    /// The chosen summarizer, or the digest if there is none.
    Summarizer,
    /// The digest, in place of a model.
    Digest,
    Host(String),
}

impl Job {
    pub(super) async fn run(self, session: &Arc<Coordinator>, cancel: &CancellationToken) -> Result<Compaction, Error> {
        self.observed(session, cancel, None).await
    }

    /// Starts it in a task of its own, unless another background summary is under way.
    pub(super) fn run_in_background(self, session: &Arc<Coordinator>) {
        let Some(task) = session.start_background() else { return };
        let claim = session.link.claim_for_background();
        let own = session.clone();
        let work = async move {
            let job = self.observed(&own, &task.stop, Some(&task));
            let outcome = own.link.lifecycle().guarded("compaction", job).await;
            drop(claim);
            if let Ok(compaction) = outcome {
                task.committed(compaction);
            }
        };
        session.link.lifecycle().tasks.spawn(work.in_current_span());
    }

    async fn observed(
        self,
        session: &Arc<Coordinator>,
        cancel: &CancellationToken,
        task: Option<&BackgroundTask>,
    ) -> Result<Compaction, Error> {
        let trigger = self.chosen.trigger;
        let background = task.is_some();
        let span = tracing::info_span!("compaction", gen_ai.conversation.id = %session.link.id(), trigger = trigger.name(), background);
        let outcome = Box::pin(self.bracketed(session, cancel, task)).instrument(span.clone()).await;
        span.in_scope(|| outcome::report(session, trigger, &outcome));
        outcome
    }

    async fn bracketed(
        mut self,
        session: &Arc<Coordinator>,
        cancel: &CancellationToken,
        task: Option<&BackgroundTask>,
    ) -> Result<Compaction, Error> {
        // The hook is not asked about a compaction that could not have begun.
        self.engine.begin_compaction(&self.chosen)?;
        unless_cancelled(cancel, self.consult_hook(session)).await?;
        let mut bracket = CompactionLock::open(&session.link, self.chosen.clone()).await?;
        let outcome = self.write_and_commit(session, &mut bracket, cancel, task).await;
        if let Err(error) = &outcome {
            bracket.fail(error).await;
            if self.backs_off_after(error) {
                outcome::back_off(session).await;
            }
        }
        outcome
    }

    async fn write_and_commit(
        &self,
        session: &Arc<Coordinator>,
        bracket: &mut CompactionLock,
        cancel: &CancellationToken,
        task: Option<&BackgroundTask>,
    ) -> Result<Compaction, Error> {
        let writer = match (&self.author, self.writer(session, bracket, task)) {
            (Author::Host(text), _) => {
                return self.commit(session, bracket, Draft::supplied(text.clone())?, task).await;
            }
            (Author::Digest, Some(_)) => return bracket.commit(Draft::Digest, true, true).await,
            (_, None) => return self.commit(session, bracket, Draft::Digest, task).await,
            (Author::Summarizer, Some(writer)) => writer,
        };
        let mut summary = writer.start(self.engine.clone(), self.chosen.span.clone(), None);
        tokio::select! {
            biased;
            () = cancel.cancelled() => return Err(Error::Cancelled),
            draft = &mut summary => {
                let compaction = self.commit(session, bracket, draft?, task).await?;
                session.history().failures.succeed();
                return Ok(compaction);
            }
            () = too_late(session, &writer), if self.engine.behaviour().adapts_summaries => {}
        }
        let compaction = bracket.commit(Draft::Digest, true, true).await?;
        let chosen_at = self.engine.state().next;
        FollowUp { writer, summary, digest: compaction.checkpoint_seq(), chosen_at }.start(session, cancel);
        Ok(compaction)
    }

    /// Who would write the summary, if the session has a summarizer.
    fn writer(
        &self,
        session: &Coordinator,
        bracket: &CompactionLock,
        task: Option<&BackgroundTask>,
    ) -> Option<SummaryWriter> {
        let lanes = session.lanes(&self.engine);
        let (lane, model) = Lane::choose(&lanes, &self.engine)?;
        let urgency = task.map_or_else(Urgency::default, |task| task.urgency.clone());
        if task.is_none() {
            urgency.raise();
        }
        Some(SummaryWriter {
            link: session.link.clone(),
            lane: lane.clone(),
            model: model.into(),
            focus: self.focus.clone(),
            urgency,
            tally: bracket.tally.clone(),
            has_backlog: watch::Sender::new(false),
        })
    }

    async fn commit(
        &self,
        session: &Coordinator,
        bracket: &mut CompactionLock,
        draft: Draft,
        task: Option<&BackgroundTask>,
    ) -> Result<Compaction, Error> {
        if let Some(task) = task {
            task.good_moment(&session.link).await?;
        }
        let is_digest = matches!(draft, Draft::Digest);
        let slow = is_digest || self.engine.behaviour().checkpoint_is_slow || self.engine.cx().sizer.may_block();
        match bracket.commit(draft, false, slow).await {
            // A host's counter has panicked on the summary. Trying again would pay for the same summary twice.
            Err(Error::Crashed) if !is_digest && self.engine.behaviour().adapts_summaries => {
                Err(SummaryError::Crashed.into())
            }
            outcome => outcome,
        }
    }

    /// Whether the session is to leave the model alone for a while after this failure.
    fn backs_off_after(&self, error: &Error) -> bool {
        let Error::Summary(error) = error else { return false };
        // A host may well ask for a span that is too small, which is no fault of the summarizer's.
        let is_too_small = *error == SummaryError::NotSmaller && !self.chosen.trigger.is_automatic();
        self.engine.behaviour().adapts_summaries && !matches!(self.author, Author::Digest) && !is_too_small
    }

    /// Lets the host's hook change the job, or veto it.
    async fn consult_hook(&mut self, session: &Coordinator) -> Result<(), Error> {
        let Some(hooks) = session.services.hooks.clone() else { return Ok(()) };
        if matches!(self.author, Author::Host(_)) {
            return Ok(());
        }
        let Chosen { trigger, span, keep, then: view, .. } = self.chosen.clone();
        let engine = self.engine.clone();
        let preview = compute(engine.is_large(), move || engine.preview(&span, keep)).await?;
        let upcoming = Upcoming { session: session.link.id().clone(), view, trigger, preview, forced: self.forced };
        let before = async move { hooks.before(&upcoming).await };
        // The digest is the last resort, so a hook's summary, which may be too long, must not replace it.
        let is_last_resort = self.forced && matches!(self.author, Author::Digest);
        match hooks::run(&session.link, session.services.hook_timeout, before).await {
            Some(Verdict::Veto) => {
                session.link.tell(Remedy::Vetoed { overruled: self.forced }).await;
                if !self.forced {
                    session.history().vetoes.fail(self.engine.state().next);
                    return Err(Error::Vetoed);
                }
            }
            Some(Verdict::Focus(focus)) => {
                self.focus = Some(self.focus.take().into_iter().chain([focus]).collect::<Vec<_>>().join("\n"));
            }
            Some(Verdict::Summary(text)) if !is_last_resort => self.author = Author::Host(text),
            _ => session.history().vetoes.succeed(),
        }
        Ok(())
    }
}

/// Waits until the digest must stand in: a step is past its deadline, or would have to wait for a backlog.
async fn too_late(session: &Coordinator, writer: &SummaryWriter) {
    let blocked_by_backlog = async {
        drop(writer.has_backlog.subscribe().wait_for(|has_backlog| *has_backlog).await);
        session.waiting.until_blocked().await;
    };
    tokio::select! {
        () = session.waiting.until_overdue() => {}
        () = blocked_by_backlog => {}
    }
}
