//! The way to a session: what outlives its actor, and how mail reaches whichever actor is current.

use std::{
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use dashmap::DashMap;
use ractor::{ActorCell, ActorRef, ActorRuntime, ActorStatus};
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Backend, Hooks, Reply, StandardBackend,
    compaction::Background,
    lane::{Breaker, Lane},
    pressure, pruner,
    session::{Letter, Mail, SessionActor},
    supervisor::Worker,
};
use crate::{
    limits,
    lock::lock,
    log::{EventKind, Remedy, Source, State},
    meter::Sizer,
    model::{Error, Seq, SessionId},
    settings::Settings,
    store::Store,
    wire::Message,
};

/// How often a request is made again after an actor died with it.
pub(super) const ATTEMPTS: usize = 3;

/// What all the sessions of one runtime share.
pub(super) struct Shared {
    pub(super) store: Arc<dyn Store>,
    pub(super) sizer: Sizer,
    pub(super) backend: Option<Arc<dyn Backend>>,
    pub(super) hooks: Option<Arc<dyn Hooks>>,
    pub(super) options: Options,
    pub(super) slots: DashMap<SessionId, Arc<Slot>>,
    pub(super) monitor: Arc<Worker<pressure::Job>>,
    pub(super) pruner: Arc<Worker<pruner::Job>>,
    pub(super) lanes: Vec<Arc<Lane>>,
    pub(super) supervisor: std::sync::OnceLock<ActorCell>,
    pub(super) restarts: AtomicUsize,
    /// Cancelled when shutdown begins: new requests are refused, and compactions are called off.
    pub(super) closing: CancellationToken,
    /// Cancelled when the supervisor has stopped.
    pub(super) closed: CancellationToken,
    /// Work outside the actors that shutdown waits for.
    pub(super) tasks: TaskTracker,
    pub(super) tokio: tokio::runtime::Handle,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) idle_timeout: Duration,
    pub(super) max_live_sessions: usize,
    pub(super) summary_timeout: Duration,
    pub(super) summary_queue: usize,
    pub(super) hook_timeout: Duration,
}

/// One session's place in the runtime. It lasts while there is an actor or a handle.
pub(super) struct Slot {
    pub(super) id: SessionId,
    pub(super) head: watch::Sender<Head>,
    queued: AtomicUsize,
    pub(super) memo: Mutex<Memo>,
}

/// Where the log stands, for those who wait on it.
#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    pub(super) next: Seq,
    pub(super) in_turn: bool,
    pub(super) locked: bool,
}

/// What this process knows of a session that its log does not.
pub(super) struct Memo {
    pub(super) actor: Option<ActorRef<Mail>>,
    pub(super) used: Instant,
    /// Whether this runtime has opened it before, and so has logged its boundary.
    pub(super) opened: bool,
    pub(super) turn: Claim,
    pub(super) bracket: Claim,
    /// The state's `changed` and estimate when the last request was handed out.
    pub(super) sent: Option<(Seq, u64)>,
    /// A message whose write was not acknowledged, and the seq that it has if it was written.
    pub(super) doubt: Option<(Seq, Source, Message)>,
    pub(super) background: Option<Arc<Background>>,
    pub(super) breaker: Breaker,
    /// Keeps a hook that has vetoed from being asked again at every step.
    pub(super) vetoed: Breaker,
    /// The parent of the token of every compaction under way.
    pub(super) cancel: CancellationToken,
}

/// Says whether anyone is still running the turn or compaction that began at a seq. It lapses by
/// itself however its holder ends, so nothing stays open because a message was lost.
#[derive(Default)]
pub(super) struct Claim(Weak<Seq>);

impl Claim {
    pub(super) fn grant(&mut self, seq: Seq) -> Arc<Seq> {
        let held = Arc::new(seq);
        self.0 = Arc::downgrade(&held);
        held
    }

    pub(super) fn holder(&self) -> Option<Seq> {
        self.0.upgrade().map(|seq| *seq)
    }
}

/// A place in a session's queue, given back when the mail is handled or lost.
pub(super) struct Ticket(Arc<Slot>);

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.queued.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Slot {
    pub(super) fn queued(&self) -> usize {
        self.queued.load(Ordering::Relaxed)
    }
}

#[derive(Clone)]
pub(super) struct Link {
    pub(super) shared: Arc<Shared>,
    pub(super) slot: Arc<Slot>,
}

impl Link {
    pub(super) fn to(shared: &Arc<Shared>, id: SessionId) -> Self {
        let slot = shared.slots.entry(id.clone()).or_insert_with(|| {
            let memo = Memo {
                actor: None,
                used: Instant::now(),
                opened: false,
                turn: Claim::default(),
                bracket: Claim::default(),
                sent: None,
                doubt: None,
                background: None,
                breaker: Breaker::after_failures(1),
                vetoed: Breaker::after_failures(1),
                cancel: shared.closing.child_token(),
            };
            Arc::new(Slot { id, head: watch::Sender::default(), queued: AtomicUsize::new(0), memo: memo.into() })
        });
        Self { shared: shared.clone(), slot: slot.clone() }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.shared.sizer.settings
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        self.shared.backend.as_deref().unwrap_or(&StandardBackend)
    }

    pub(super) fn memo(&self) -> std::sync::MutexGuard<'_, Memo> {
        lock(&self.slot.memo)
    }

    /// Whether a host's request may be queued. Mailboxes are unbounded, so this is the bound.
    pub(super) fn admit(&self) -> Result<(), Error> {
        if self.shared.closing.is_cancelled() {
            return Err(Error::ShutDown);
        }
        Ok(limits::QUEUED_REQUESTS.check(self.slot.queued() + 1)?)
    }

    /// Sends mail, first starting an actor if the last was put away or has died. Mail that cannot
    /// be delivered is dropped, which its sender sees as a closed reply port.
    pub(super) fn post(&self, letter: Letter) {
        self.slot.queued.fetch_add(1, Ordering::Relaxed);
        let mail = Mail { letter, ticket: Ticket(self.slot.clone()) };
        let actor = {
            let mut memo = self.memo();
            memo.used = Instant::now();
            if memo.actor.as_ref().is_none_or(|actor| actor.get_status() > ActorStatus::Upgrading) {
                memo.actor = self.spawn();
            }
            memo.actor.clone()
        };
        if let Some(actor) = actor {
            let _ = actor.send_message(mail);
        }
    }

    fn spawn(&self) -> Option<ActorRef<Mail>> {
        let supervisor = self.shared.supervisor.get().filter(|_| !self.shared.closed.is_cancelled())?;
        // A guard may be dropped on a thread that is outside the runtime.
        let _inside = self.shared.tokio.enter();
        ActorRuntime::spawn_linked_instant(None, SessionActor, self.clone(), supervisor.clone())
            .ok()
            .map(|(actor, _)| actor)
    }

    /// Sends a request and waits for its reply.
    pub(super) async fn ask<T>(&self, letter: impl FnOnce(Reply<T>) -> Letter) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.post(letter(reply.into()));
        answer.await.unwrap_or(Err(if self.shared.closing.is_cancelled() { Error::ShutDown } else { Error::Crashed }))
    }

    /// The same for a request that is safe to make again if the actor dies with it.
    pub(super) async fn ask_retrying<T>(&self, letter: impl Fn(Reply<T>) -> Letter) -> Result<T, Error> {
        for _ in 1..ATTEMPTS {
            match self.ask(&letter).await {
                Err(Error::Crashed) => {}
                answer => return answer,
            }
        }
        self.ask(letter).await
    }

    pub(super) async fn state(&self) -> Result<Arc<State>, Error> {
        self.ask_retrying(Letter::View).await
    }

    /// Has the session decide on its current state and log the result, with nothing in between.
    pub(super) async fn transact<T: Send + 'static>(
        &self,
        slow: bool,
        decide: impl FnOnce(&State, &Sizer) -> Result<(Vec<EventKind>, T), Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (value, decided) = oneshot::channel();
        let decide = Box::new(move |state: &State, sizer: &Sizer| {
            let (events, outcome) = decide(state, sizer)?;
            let _ = value.send(outcome);
            Ok(events)
        });
        self.ask(|reply| Letter::Transact { slow, decide, reply }).await?;
        decided.await.map_err(|_| Error::Crashed)
    }

    /// Logs one event, and returns its seq.
    pub(super) async fn log(&self, event: EventKind) -> Result<Seq, Error> {
        self.transact(false, |state, _| Ok((vec![event], state.next))).await
    }

    /// Tells the host of a remedy. A store that cannot take this will say so at the next real write.
    pub(super) async fn tell(&self, remedy: Remedy) {
        let _ = self.log(EventKind::Remedy(remedy)).await;
    }

    /// Runs `work` with a token that the caller's signal, the session's `cancel` and shutdown all cancel.
    pub(super) async fn cancellable<T, F: Future<Output = T>>(
        &self,
        signal: &CancellationToken,
        work: impl FnOnce(CancellationToken) -> F,
    ) -> T {
        let (cancel, _tracked) = (self.memo().cancel.child_token(), self.shared.tasks.token());
        let relay = async {
            signal.cancelled().await;
            cancel.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = relay => never,
            result = work(cancel.clone()) => result,
        }
    }

    /// Waits until `holds` is true of the log, or the runtime has stopped.
    pub(super) async fn until(&self, holds: impl Fn(&Head) -> bool) {
        let mut head = self.slot.head.subscribe();
        self.shared.closed.run_until_cancelled(async { head.wait_for(holds).await.map(drop) }).await;
    }

    /// Waits until no compaction is running, even if the store could not take its end.
    pub(super) async fn until_unlocked(&self) {
        self.until(|head| !head.locked).await;
    }
}

impl Memo {
    /// Whether a turn or a compaction is being run.
    pub(super) fn is_busy(&self) -> bool {
        self.turn.holder().is_some()
            || self.bracket.holder().is_some()
            || self.background.as_ref().is_some_and(|background| !background.is_done())
    }
}
