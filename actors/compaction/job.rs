//! One compaction from start to end: the hook, the bracket, the summary and the commit.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    background::BackgroundTask,
    bracket::Bracket,
    coordinator::Coordinator,
    hooks::{self, Upcoming, Verdict},
    writer,
};
use crate::{
    actors::{
        lifecycle::{compute, unless_cancelled},
        summarizer::{Lane, Tally, Urgency},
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
    pub(super) async fn run(self, session: &Coordinator, cancel: &CancellationToken) -> Result<Compaction, Error> {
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

    /// Runs it, and reports how it ended to the trace, the metrics and the host's hook.
    async fn observed(
        self,
        session: &Coordinator,
        cancel: &CancellationToken,
        task: Option<&BackgroundTask>,
    ) -> Result<Compaction, Error> {
        let trigger = self.chosen.trigger.name();
        let span =
            tracing::info_span!("compaction", session = %session.link.id(), trigger, background = task.is_some());
        let outcome = Box::pin(self.bracketed(session, cancel, task)).instrument(span.clone()).await;
        let name = match &outcome {
            Ok(compaction) if compaction.summary.digest => "digest",
            Ok(_) => "summarized",
            Err(error) => error.code().name(),
        };
        match &outcome {
            Err(Error::Summary(_) | Error::Store(_) | Error::Crashed) => {
                tracing::warn!(parent: &span, outcome = name, "a compaction failed");
            }
            _ => tracing::info!(parent: &span, outcome = name, "a compaction ended"),
        }
        metrics::counter!("foldlog_compactions_total", "trigger" => trigger, "outcome" => name).increment(1);
        if let Ok(compaction) = &outcome {
            call_after_hook(session, compaction.clone());
        }
        outcome
    }

    async fn bracketed(
        mut self,
        session: &Coordinator,
        cancel: &CancellationToken,
        task: Option<&BackgroundTask>,
    ) -> Result<Compaction, Error> {
        // The hook is not asked about a compaction that could not have begun.
        self.engine.begin_compaction(&self.chosen)?;
        unless_cancelled(cancel, self.consult_hook(session)).await?;
        let mut bracket = Bracket::open(&session.link, self.chosen.clone()).await?;

        let summarizer = Lane::choose(&session.services.lanes, &self.engine);
        let stands_in = matches!(self.author, Author::Digest) && summarizer.is_some();
        let called = if matches!(self.author, Author::Summarizer) { summarizer } else { None };
        let outcome = async {
            let draft = match (&self.author, called) {
                (Author::Host(text), _) => Draft::supplied(text.clone())?,
                (_, None) => Draft::Digest,
                (_, Some((lane, model))) => {
                    unless_cancelled(cancel, self.write(session, lane, model, task, &bracket.tally)).await?
                }
            };
            if let Some(task) = task {
                task.good_moment(&session.link).await?;
            }
            let slow = self.engine.behaviour().checkpoint_is_slow || matches!(draft, Draft::Digest);
            bracket.commit(draft, stands_in, slow).await
        };
        let outcome = outcome.await;
        let lane = called.map(|(lane, _)| lane);
        match &outcome {
            Ok(_) => note_success(session, lane),
            Err(error) => {
                bracket.fail(error).await;
                if let Error::Summary(error) = error
                    && !stands_in
                {
                    self.note_failure(session, lane, error).await;
                }
            }
        }
        outcome
    }

    async fn write(
        &self,
        session: &Coordinator,
        lane: &Lane,
        model: &str,
        task: Option<&BackgroundTask>,
        tally: &Tally,
    ) -> Result<Draft, Error> {
        let urgency = task.map_or_else(Urgency::default, |task| task.urgency.clone());
        if task.is_none() {
            urgency.raise();
        }
        let writing =
            self.engine.writing(self.chosen.span.clone(), lane.route(model, &self.engine), self.focus.clone());
        writer::write(&session.link, lane, &self.engine, writing, &urgency, tally).await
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

    async fn note_failure(&self, session: &Coordinator, lane: Option<&Lane>, error: &SummaryError) {
        if !self.engine.behaviour().adapts_summaries {
            return;
        }
        // One session's unusable summary says nothing of the others', but an unreachable summarizer does.
        if let Some(lane) = lane
            && error.is_retryable()
        {
            lane.note_failure();
        }
        // A host may well ask for a span that is too small, which is no fault of the summarizer's.
        if *error == SummaryError::NotSmaller && !self.chosen.trigger.is_automatic() {
            return;
        }
        let rest = session.history().failures.fail(session.link.head().next);
        if let Some(rest) = rest {
            session.link.tell(Remedy::BackedOff { millis: rest.as_millis() as u64 }).await;
        }
    }
}

fn note_success(session: &Coordinator, lane: Option<&Lane>) {
    if let Some(lane) = lane {
        session.history().failures.succeed();
        lane.note_success();
    }
}

fn call_after_hook(session: &Coordinator, compaction: Compaction) {
    let Some(hooks) = session.services.hooks.clone() else { return };
    let link = session.link.clone();
    let id = link.id().clone();
    let timeout = session.services.hook_timeout;
    let after = async move { hooks.after(&id, &compaction).await };
    session.link.lifecycle().tasks.spawn(async move { hooks::run(&link, timeout, after).await });
}
