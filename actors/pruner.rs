//! The Pruner: works out smaller copies of messages, by pruning, masking or shortening. It only
//! proposes; the session commits.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::lifecycle::{Lifecycle, ReplyTo, blocking};
use crate::{
    engine::Engine,
    policy::rewrite::{Proposal, Rewriter},
};

pub(super) struct Propose {
    pub(super) engine: Engine,
    pub(super) rewriter: Arc<dyn Rewriter>,
    pub(super) answer: ReplyTo<Proposal>,
}

#[derive(Clone)]
pub(super) struct PrunerActor(pub(super) Arc<Lifecycle>);

impl Actor for PrunerActor {
    type Msg = Propose;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Propose>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Propose>, job: Propose, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let Propose { engine, rewriter, answer } = job;
        let lifecycle = self.0.clone();
        // Each job has its own thread, so that one huge result delays no other session.
        let propose = blocking(move || Proposal::of(&*rewriter, engine.cx()));
        tokio::spawn(async move { answer.send(lifecycle.guarded("pruner", propose).await) });
        Ok(())
    }
}
