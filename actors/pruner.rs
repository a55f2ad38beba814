//! The Pruner: works out smaller copies of messages. It only proposes; the session commits.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};

use super::link::{ATTEMPTS, Link};
use crate::{
    log::{EventKind, Remedy, Rewrite, State},
    meter::Sizer,
    model::Error,
    policy::rewrite::{Plan, Proposal},
};

pub(super) struct Job(Arc<State>, Plan, RpcReplyPort<Proposal>);

#[derive(Clone)]
pub(super) struct PrunerActor(pub(super) Sizer);

impl Actor for PrunerActor {
    type Msg = Job;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Job>,
        Job(state, plan, reply): Job,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        // Each job has its own thread, so that one huge result delays no other session.
        let sizer = self.0.clone();
        tokio::task::spawn_blocking(move || drop(reply.send(plan.propose(&state, &sizer))));
        Ok(())
    }
}

impl Link {
    /// Has the pruner carry out `plan`, and commits its copies. Returns how many there were.
    pub(super) async fn rewrite(&self, state: &Arc<State>, plan: Plan) -> Result<usize, Error> {
        let mut proposed = Err(Error::Crashed);
        for _ in 0..ATTEMPTS {
            if matches!(proposed, Err(Error::Crashed)) {
                proposed =
                    self.shared.pruner.ask(&self.shared.closed, |reply| Job(state.clone(), plan.clone(), reply)).await;
            }
        }
        let proposal = proposed?;
        if proposal.is_empty() {
            return Ok(0);
        }
        let by = match proposal.rewrite {
            Rewrite::Pruned => "pruning",
            Rewrite::Masked => "masking",
            Rewrite::Shortened => "shortening",
        };
        let commit = self.transact(false, |state, _| {
            let events = proposal.into_events(state);
            let outcome = match events.first() {
                Some(EventKind::Remedy(Remedy::Rewrote { messages, freed, .. })) => (*messages, *freed),
                _ => (0, 0),
            };
            Ok((events, outcome))
        });
        let (messages, freed) = commit.await?;
        metrics::counter!("foldlog_tokens_saved_total", "by" => by).increment(freed);
        Ok(messages)
    }

    /// One pass of the pruner over the whole surface.
    pub(super) async fn prune(&self) -> Result<usize, Error> {
        self.rewrite(&self.state().await?, Plan::Prune(usize::MAX)).await
    }
}
