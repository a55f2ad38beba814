//! Makes the moves that the preset's planner asks for.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    coordinator::Coordinator,
    job::{Author, Job},
};
use crate::{
    actors::lifecycle::{compute, unless_cancelled},
    engine::{Chosen, Engine},
    log::{Compaction, EventKind, Remedy, Trigger},
    model::Error,
    policy::{BackgroundSummary, Move, Order, Planner, SummarizerStatus, Timing},
    tools::answers,
};

/// Goes on until the planner says to send, and returns the last compaction that was made.
///
/// `at_safe_point` makes the one move that goes through the host's backend.
pub(super) async fn make_all<F: Future<Output = Result<Option<Compaction>, Error>>>(
    session: &Arc<Coordinator>,
    mut engine: Engine,
    trigger: Trigger,
    cancel: &CancellationToken,
    at_safe_point: impl Fn() -> F,
) -> Result<Option<Compaction>, Error> {
    let link = &session.link;
    let mut planner = engine.planner(trigger);
    let mut latest = None;
    loop {
        let status = session.summarizer_status(&engine);
        let next;
        (planner, next) = plan(planner, &engine, status).await?;
        let outcome = match next {
            Move::Send => return Ok(latest),
            Move::Refuse(error) => return Err(error),
            Move::Tell(remedy) => link.log(EventKind::Remedy(remedy)).await.map(|_| None),
            Move::Rewrite(rewriter) => session.rewrite(engine, rewriter).await.map(|_| None),
            Move::Summarize(order) => summarize(session, engine, order, cancel).await,
            Move::CompactAtSafePoint => at_safe_point().await.map(|_| None),
            Move::CommitBackground => {
                let commit = unless_cancelled(cancel, async { Ok(session.commit_background().await) });
                let is_blocked = !engine.meter().fits() && status.background == BackgroundSummary::Running;
                if is_blocked { blocking_a_step(session, commit).await } else { commit.await }
            }
            Move::AwaitLock => {
                let unlocked = async {
                    link.until_unlocked().await;
                    Ok(None)
                };
                blocking_a_step(session, unless_cancelled(cancel, unlocked)).await
            }
        };
        match outcome {
            Ok(compaction) => latest = compaction.or(latest),
            Err(error) if planner.survives(&error) => {}
            Err(error) => return Err(error),
        }
        engine = unless_cancelled(cancel, link.engine()).await?;
    }
}

async fn plan(
    mut planner: Box<dyn Planner>,
    engine: &Engine,
    status: SummarizerStatus,
) -> Result<(Box<dyn Planner>, Move), Error> {
    let slow = engine.is_large();
    let engine = engine.clone();
    let decide = move || {
        let next = planner.next(engine.cx(), status);
        (planner, next)
    };
    compute(slow, decide).await
}

async fn summarize(
    session: &Arc<Coordinator>,
    engine: Engine,
    order: Order,
    cancel: &CancellationToken,
) -> Result<Option<Compaction>, Error> {
    let Order { trigger, span, keep, forced, digest, timing } = order;
    if trigger == Trigger::SafePoint {
        session.link.log(EventKind::Notice { text: answers::NOTICE.into() }).await?;
    }
    let chosen = Chosen { trigger, command: None, then: engine.view().clone(), span, keep };
    let author = if digest { Author::Digest } else { Author::Summarizer };
    let job = Job { engine, chosen, author, focus: None, forced };
    match timing {
        Timing::Background => {
            job.run_in_background(session);
            Ok(None)
        }
        Timing::Now => job.run(session, cancel).await.map(Some),
        Timing::Blocking => blocking_a_step(session, job.run(session, cancel)).await.map(Some),
    }
}

/// Awaits a summary that a step cannot do without. The host is told, and the wait is timed.
async fn blocking_a_step<T>(session: &Coordinator, summary: impl Future<Output = T>) -> T {
    session.link.tell(Remedy::Waited).await;
    let start = Instant::now();
    let outcome = session.waiting.blocked_on(summary).await;
    metrics::histogram!("foldlog_step_wait_seconds").record(start.elapsed());
    outcome
}
