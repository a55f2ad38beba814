//! The way to a session: it reaches whichever actor is current, and starts one if there is none.

use std::sync::Arc;

use ractor::{ActorRef, ActorRuntime};
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use super::{
    actor::SessionActor,
    mail::{Claim, Counted, Mail, SessionMessage},
    slot::{Environment, Head, Slot, Tenure},
};
use crate::{
    actors::{
        lifecycle::{Lifecycle, ReplyTo},
        worker::is_alive,
    },
    engine::{Decided, Engine},
    limits,
    log::{EventKind, Remedy},
    model::{Error, Seq, SessionId},
    store::{LEDGER, Store},
};

#[derive(Clone)]
pub(in crate::actors) struct SessionAddress(Arc<Slot>);

impl SessionAddress {
    pub(in crate::actors) fn new(id: SessionId, environment: Arc<Environment>) -> Self {
        Self(Slot::new(id, environment).into())
    }

    pub(in crate::actors) fn id(&self) -> &SessionId {
        &self.0.id
    }

    pub(in crate::actors) fn store(&self) -> &dyn Store {
        &*self.0.environment.store
    }

    pub(in crate::actors) fn lifecycle(&self) -> &Lifecycle {
        &self.0.environment.lifecycle
    }

    /// Whether a host's request may be queued. Mailboxes are unbounded, so this is the bound.
    pub(in crate::actors) fn admit(&self) -> Result<(), Error> {
        if self.lifecycle().closing.is_cancelled() {
            return Err(Error::ShutDown);
        }
        if self.id().as_str() == LEDGER {
            return Err(Error::InvalidId);
        }
        Ok(limits::QUEUED_REQUESTS.check(self.0.queued() + 1)?)
    }

    /// Sends a message, first starting an actor if the last was unloaded or has died. A message that
    /// cannot be delivered is dropped, and its answer with it.
    pub(in crate::actors) fn send(&self, message: SessionMessage) {
        let mail = Mail { message, counted: Counted::among(&self.0.queued) };
        let actor = {
            let mut address = self.0.address();
            address.used = Instant::now();
            if !address.actor.as_ref().is_some_and(is_alive) {
                address.actor = self.spawn();
            }
            address.actor.clone()
        };
        if let Some(actor) = actor {
            drop(actor.send_message(mail));
        }
    }

    /// Sends a message and waits for its answer.
    pub(in crate::actors) async fn ask<T: Send + 'static>(
        &self,
        message: impl FnOnce(ReplyTo<T>) -> SessionMessage,
    ) -> Result<T, Error> {
        self.lifecycle().ask(|answer| self.send(message(answer))).await
    }

    /// The same for a message that is safe to send again if the actor dies with it.
    pub(in crate::actors) async fn ask_retrying<T: Send + 'static>(
        &self,
        message: impl Fn(ReplyTo<T>) -> SessionMessage,
    ) -> Result<T, Error> {
        self.lifecycle().ask_retrying(|answer| self.send(message(answer))).await
    }

    /// A copy of the session's engine as it stands.
    pub(in crate::actors) async fn engine(&self) -> Result<Engine, Error> {
        self.ask_retrying(SessionMessage::Read).await
    }

    /// Has the session decide on its current state and log the result, with nothing in between. The
    /// decision is made off the async workers if it is `slow`.
    pub(in crate::actors) fn send_transaction<T: Send + 'static>(
        &self,
        slow: bool,
        decide: impl FnOnce(&Engine) -> Decided<T> + Send + 'static,
        answer: ReplyTo<T>,
    ) {
        let (keep, mut kept) = oneshot::channel();
        let decide = Box::new(move |engine: &Engine| {
            let (events, value) = decide(engine)?;
            drop(keep.send(value));
            Ok(events)
        });
        let answer = answer.after(move |(), answer| answer.send(kept.try_recv().map_err(|_| Error::Crashed)));
        self.send(SessionMessage::Transact { slow, decide, answer });
    }

    /// The same, waiting for its answer.
    pub(in crate::actors) async fn transact<T: Send + 'static>(
        &self,
        slow: bool,
        decide: impl FnOnce(&Engine) -> Decided<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.lifecycle().ask(|answer| self.send_transaction(slow, decide, answer)).await
    }

    /// Logs one event, and returns its seq.
    pub(in crate::actors) async fn log(&self, event: EventKind) -> Result<Seq, Error> {
        self.transact(false, |engine| Ok((vec![event], engine.state().next))).await
    }

    /// Tells the host of a remedy. A store that cannot take this will say so at the next real write.
    pub(in crate::actors) async fn tell(&self, remedy: Remedy) {
        let _ = self.log(EventKind::Remedy(remedy)).await;
    }

    pub(in crate::actors) fn head(&self) -> Head {
        *self.0.head.borrow()
    }

    pub(in crate::actors) fn watch(&self) -> watch::Receiver<Head> {
        self.0.head.subscribe()
    }

    /// Waits until `holds` is true of the log, or the runtime has stopped.
    pub(in crate::actors) async fn until(&self, holds: impl Fn(&Head) -> bool) {
        let mut head = self.watch();
        self.lifecycle().closed.run_until_cancelled(async { head.wait_for(holds).await.map(drop) }).await;
    }

    /// Waits until no compaction is running, even if the store could not take its end.
    pub(in crate::actors) async fn until_unlocked(&self) {
        self.until(|head| !head.locked).await;
    }

    /// Keeps the session from being unloaded, for as long as the claim is held.
    pub(in crate::actors) fn claim_for_background(&self) -> Claim {
        self.0.memory().background.grant(self.head().next)
    }

    /// Whether the session has an actor, or had one that died and has not been cleaned up after.
    pub(in crate::actors) fn is_live(&self) -> bool {
        self.0.address().actor.is_some()
    }

    pub(in crate::actors) fn is_deleted(&self) -> bool {
        self.0.memory().tenure == Tenure::Deleted
    }

    /// Passes on to a new link what an earlier one knew.
    pub(in crate::actors) fn mark_deleted(&self) {
        self.0.memory().tenure = Tenure::Deleted;
    }

    /// Whether there is any link but this one.
    pub(in crate::actors) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// When it was last used, unless a turn or a compaction is being run.
    pub(in crate::actors) fn idle_since(&self) -> Option<Instant> {
        (!self.0.is_busy()).then(|| self.0.address().used)
    }

    fn spawn(&self) -> Option<ActorRef<Mail>> {
        let lifecycle = self.lifecycle();
        if lifecycle.closed.is_cancelled() {
            return None;
        }
        let supervisor = lifecycle.supervisor.get()?.clone();
        let _inside = lifecycle.tokio.enter();
        let (actor, _) = ActorRuntime::spawn_linked_instant(None, SessionActor, self.0.clone(), supervisor).ok()?;
        Some(actor)
    }
}
