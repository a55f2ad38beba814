//! A summary that came too late for its step. The digest has stood in, and the summary goes on in the
//! background, with no lock, and then takes the digest's place.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    background::BackgroundTask,
    backlog::Covered,
    bracket::CompactionLock,
    coordinator::Coordinator,
    outcome,
    writer::{Pending, SummaryWriter},
};
use crate::{
    actors::{lifecycle::unless_cancelled, summarizer::UsageTally},
    engine::{Chosen, Engine},
    log::{Compaction, EventKind, Trigger},
    model::{Error, Seq},
    policy::span::Keep,
    summary::Draft,
};

pub(super) struct FollowUp {
    pub(super) writer: SummaryWriter,
    pub(super) summary: Pending,
    /// The seq of the digest's checkpoint.
    pub(super) digest: Seq,
    /// The seq of the next event when the span was chosen.
    pub(super) chosen_at: Seq,
}

impl FollowUp {
    pub(super) fn start(self, session: &Arc<Coordinator>, cancel: &CancellationToken) {
        let task = session.start_follow_up(cancel);
        let claim = session.link.claim_for_background();
        let own = session.clone();
        let work = async move {
            let mut unbilled = Some(self.writer.tally.clone());
            let outcome = own.link.lifecycle().guarded("compaction", self.finish(&own, &task, &mut unbilled)).await;
            if let Some(charge) = unbilled.and_then(|tally| tally.charge_for_failure()) {
                // A store that cannot take this will say so at the next real write.
                let _ = own.link.log(EventKind::Spend(charge.into())).await;
            }
            outcome::report(&own, Trigger::Pressure, &outcome);
            match outcome {
                Ok(compaction) => {
                    own.history().failures.succeed();
                    task.committed(compaction);
                }
                Err(Error::Summary(_)) => outcome::back_off(&own).await,
                Err(_) => {}
            }
            drop(claim);
        };
        session.link.lifecycle().tasks.spawn(work.in_current_span());
    }

    /// It takes the tally from `unbilled` once a bracket is open, whose end then logs it.
    async fn finish(
        self,
        session: &Coordinator,
        task: &BackgroundTask,
        unbilled: &mut Option<Arc<UsageTally>>,
    ) -> Result<Compaction, Error> {
        let Self { writer, mut summary, mut digest, chosen_at } = self;
        let mut draft = unless_cancelled(&task.stop, summary).await?;
        loop {
            task.good_moment(&session.link).await?;
            let engine = session.link.engine().await?;
            engine.state().check_unredacted_since(chosen_at)?;
            let (position, latest) = digest_since(&engine, digest).ok_or(Error::Changed)?;
            if latest == digest {
                return replace(session, &engine, position, draft, unbilled).await;
            }
            // A later digest has taken this one in. The summary is extended by what that added.
            task.resume_following();
            let Draft::Written { blocks, .. } = draft else { return Err(Error::Changed) };
            let covered = Covered { checkpoint: digest, summary: blocks.concat() };
            digest = latest;
            summary = writer.start(engine, position..position + 1, Some(covered));
            draft = unless_cancelled(&task.stop, summary).await?;
        }
    }
}

/// The position and seq of the digest that is this checkpoint, or has taken it in.
fn digest_since(engine: &Engine, checkpoint: Seq) -> Option<(usize, Seq)> {
    let mut nodes = engine.state().surface.iter().enumerate();
    let (position, node) = nodes.find(|(_, node)| node.is_digest() && node.original >= checkpoint)?;
    Some((position, node.original))
}

async fn replace(
    session: &Coordinator,
    engine: &Engine,
    position: usize,
    draft: Draft,
    unbilled: &mut Option<Arc<UsageTally>>,
) -> Result<Compaction, Error> {
    let then = engine.view().clone();
    let span = position..position + 1;
    let chosen = Chosen { trigger: Trigger::Pressure, command: None, then, span, keep: Keep::UserRequest };
    let mut bracket = CompactionLock::open(&session.link, chosen).await?;
    bracket.tally = unbilled.take().unwrap_or_default();
    let outcome = bracket.commit(draft, false, true).await;
    if let Err(error) = &outcome {
        bracket.fail(error).await;
    }
    outcome
}
