//! The address of a supervised actor, which stays good across its restarts.

use std::sync::Arc;

use ractor::{Actor, ActorCell, ActorRef, ActorRuntime, ActorStatus};
use tokio::sync::watch;

use super::lifecycle::Lifecycle;

type Start<M> = Box<dyn Fn(ActorCell) -> Option<ActorRef<M>> + Send + Sync>;

pub(super) struct Worker<M> {
    /// Starts the actor under the supervisor, if that is done on demand and not by the supervisor.
    start: Option<Start<M>>,
    current: watch::Sender<Option<ActorRef<M>>>,
    lifecycle: Arc<Lifecycle>,
}

impl<M: ractor::Message> Worker<M> {
    pub(super) fn new(lifecycle: &Arc<Lifecycle>) -> Arc<Self> {
        Arc::new(Self { start: None, current: watch::Sender::new(None), lifecycle: lifecycle.clone() })
    }

    /// An actor that is started, and restarted, when it is sent a message. It stops when this is dropped.
    pub(super) fn on_demand<A: Actor<Msg = M, Arguments = ()> + Clone>(
        lifecycle: &Arc<Lifecycle>,
        actor: A,
    ) -> Arc<Self> {
        let start =
            move |supervisor| Some(ActorRuntime::spawn_linked_instant(None, actor.clone(), (), supervisor).ok()?.0);
        Arc::new(Self { start: Some(Box::new(start)), current: watch::Sender::new(None), lifecycle: lifecycle.clone() })
    }

    pub(super) fn started(&self, actor: ActorRef<M>) {
        self.current.send_replace(Some(actor));
    }

    /// Sends a message now or, if the actor is being restarted, once it is back. A message that cannot
    /// be delivered is dropped, and its answer with it.
    pub(super) fn send(&self, message: M) {
        let alive = self.current.borrow().clone().filter(is_alive);
        if let Some(actor) = alive {
            return drop(actor.send_message(message));
        }
        if let Some(start) = &self.start {
            if let Some(actor) = self.lifecycle.supervisor.get().cloned().and_then(start) {
                drop(actor.send_message(message));
                self.started(actor);
            }
            return;
        }
        let mut current = self.current.subscribe();
        let deliver = async move {
            let restarted = current.wait_for(|actor| actor.as_ref().is_some_and(is_alive)).await;
            if let Some(actor) = restarted.ok().and_then(|actor| actor.clone()) {
                drop(actor.send_message(message));
            }
        };
        self.lifecycle.tokio.spawn(self.lifecycle.closed.clone().run_until_cancelled_owned(deliver));
    }
}

impl<M> Drop for Worker<M> {
    fn drop(&mut self) {
        if let Some(actor) = &*self.current.borrow() {
            actor.stop(None);
        }
    }
}

/// Whether an actor is starting or running, and so will read its mail.
pub(super) fn is_alive<M>(actor: &ActorRef<M>) -> bool {
    actor.get_status() <= ActorStatus::Upgrading
}
