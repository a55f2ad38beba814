//! The PressureMonitor: decides what is done before a step and after a refusal.
//!
//! It holds nothing that a restart would lose. Each job runs in a task of its own, so one slow
//! session delays no other, and a job that dies with the monitor is simply asked for again.

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::{
    Compactor, Recovery, Reply,
    lane::Lane,
    link::{ATTEMPTS, Link},
    session::Letter,
};
use crate::{
    lock::lock,
    log::{Compaction, EventKind, Remedy, State, Trigger},
    model::{Error, ProviderError, Seq},
    policy::standard::{
        ladder::{Background, Climb, Model, Move, SummarizerStatus},
        overflow,
    },
    settings::Preset,
    wire::Request,
};

pub(super) struct Job(Compactor, Span, Reply<Option<Compaction>>);

#[derive(Clone)]
pub(super) struct PressureMonitor;

impl Actor for PressureMonitor {
    type Msg = Job;
    type State = JoinSet<()>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> Result<JoinSet<()>, ActorProcessingErr> {
        Ok(JoinSet::new())
    }

    async fn handle(
        &self,
        _: ActorRef<Job>,
        Job(compactor, span, reply): Job,
        jobs: &mut JoinSet<()>,
    ) -> Result<(), ActorProcessingErr> {
        while jobs.try_join_next().is_some() {}
        jobs.spawn(async move { drop(reply.send(decide(&compactor).await)) }.instrument(span));
        Ok(())
    }
}

async fn decide(compactor: &Compactor) -> Result<Option<Compaction>, Error> {
    let link = &compactor.link;
    // The ladder has safe points of its own. Otherwise one takes the path of `compact_now`.
    if !link.climbs()
        && compactor.trigger == Trigger::Pressure
        && link.state().await?.safe_point_is_due(link.settings())
    {
        let safe_point = Compactor { trigger: Trigger::SafePoint, ..compactor.clone() };
        if let Err(error) = safe_point.compact_in_turn().await {
            tracing::warn!(code = error.code().name(), "a compaction at a safe point failed");
        }
    }
    link.backend().compact_if_needed(compactor).await
}

impl Link {
    /// Whether the default preset's ladder is what runs before a step.
    fn climbs(&self) -> bool {
        self.shared.backend.is_none() && self.settings().preset == Preset::Default
    }

    pub(super) fn outlook(&self, state: &State) -> SummarizerStatus {
        let lane = Lane::choose(&self.shared.lanes, state, &state.policy(self.settings())).map(|(lane, _)| lane);
        let memo = self.memo();
        let (failed, vetoed) = (memo.breaker.is_resting(state.next), memo.vetoed.is_resting(state.next));
        let background = match memo.background.as_ref().filter(|background| !background.is_done()) {
            None => Background::None,
            Some(background) if background.is_ready() => Background::Ready,
            Some(_) => Background::Running,
        };
        drop(memo);
        let model = match lane {
            None => Model::Absent,
            Some(lane) if failed || lock(&lane.breaker).is_resting(0) => Model::Resting,
            Some(_) => Model::Ready,
        };
        SummarizerStatus {
            model,
            background,
            discouraged: failed || vetoed || model == Model::Resting || lane.is_some_and(|lane| lane.is_crowded()),
        }
    }

    /// Has the monitor apply the policy.
    pub(super) async fn compact_if_needed(
        &self,
        trigger: Trigger,
        cancel: CancellationToken,
    ) -> Result<Option<Compaction>, Error> {
        let _abandoned = cancel.clone().drop_guard();
        let compactor = Compactor::new(self.clone(), trigger, cancel);
        for _ in 0..ATTEMPTS {
            match self
                .shared
                .monitor
                .ask(&self.shared.closed, |reply| Job(compactor.clone(), Span::current(), reply))
                .await
                .flatten()
            {
                Err(Error::Crashed) => {}
                answer => return answer,
            }
        }
        Err(Error::Crashed)
    }
}

/// Whether a step needs nothing done first.
pub(super) fn is_calm(link: &Link, state: &State) -> bool {
    let settings = link.settings();
    match settings.preset {
        _ if !settings.auto || state.header.is_none() => true,
        _ if link.shared.backend.is_some() => false,
        Preset::Reference => !state.is_pressed() && !state.safe_point_is_due(settings),
        Preset::Default => matches!(Climb::default().next(state, settings, link.outlook(state)), Move::Send),
    }
}

pub(super) async fn pre_step(link: &Link, turn: Seq, signal: &CancellationToken) -> Result<Request, Error> {
    let mut attempts = 1..;
    loop {
        match link.cancellable(signal, |cancel| link.compact_if_needed(Trigger::Pressure, cancel)).await {
            Err(error @ (Error::NoRoom { .. } | Error::Cancelled | Error::ShutDown)) => return Err(error),
            // The ladder deals with failed summaries itself, so what is left is the store's or a crash.
            Err(error) if link.climbs() && !link.state().await?.fits() => return Err(error),
            Err(error) => tracing::warn!(code = error.code().name(), "the check of pressure failed"),
            Ok(_) => {}
        }
        // Something may have been injected since.
        let request = link.ask_retrying(|reply| Letter::Render(turn, reply)).await?;
        if !(request.is_over() && link.climbs()) || attempts.next() == Some(ATTEMPTS) {
            return Ok(request);
        }
    }
}

pub(super) async fn request_error(
    link: &Link,
    error: ProviderError,
    signal: &CancellationToken,
) -> Result<Recovery, Error> {
    let (before, settings) = (link.state().await?, link.settings());
    if !error.overflow || !settings.auto || before.overflow_retries >= before.policy(settings).max_overflow_retries {
        return Ok(Recovery { retry: false, compaction: None, error: None });
    }
    let (edited, cap) = (before.edited, before.cap());
    drop(before);
    if settings.preset == Preset::Default {
        link.transact(false, move |state, _| {
            Ok((overflow::lessons(state, &error).into_iter().map(EventKind::Remedy).collect(), ()))
        })
        .await?;
    }
    let outcome = link.cancellable(signal, |cancel| link.compact_if_needed(Trigger::Overflow, cancel)).await;
    if let Err(error @ (Error::Cancelled | Error::ShutDown)) = outcome {
        return Err(error);
    }
    let hopeless = matches!(outcome, Err(Error::NoRoom { .. }));
    let retry = link.transact(false, move |state, _| {
        let retry = !hopeless && (state.edited != edited || state.cap() < cap);
        Ok((retry.then_some(EventKind::Remedy(Remedy::Retry)).into_iter().collect(), retry))
    });
    Ok(Recovery { retry: retry.await?, error: outcome.clone().err(), compaction: outcome.ok().flatten() })
}
