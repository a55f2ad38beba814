//! The supervisor: restarts the monitor, the pruner and the summarizers, and puts idle sessions away.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use ractor::{
    Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, ActorRuntime, ActorStatus, RpcReplyPort, SpawnErr,
    SupervisionEvent,
};
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    RuntimeMessage, SessionRequest,
    link::{Link, Shared},
    pressure::PressureMonitor,
    pruner::PrunerActor,
    session::Letter,
    summarizer::SummarizerActor,
};
use crate::{
    lock::lock,
    model::{Error, SessionId},
};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// A child that lived this long was healthy, and its next restart is prompt again.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// The address of whichever incarnation of a supervised actor is alive.
pub(super) struct Worker<M>(watch::Sender<Option<ActorRef<M>>>);

impl<M: ractor::Message> Worker<M> {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(watch::Sender::new(None)))
    }

    /// Waits out a restart if there is one, and asks once.
    pub(super) async fn ask<T>(
        &self,
        closed: &CancellationToken,
        message: impl FnOnce(RpcReplyPort<T>) -> M,
    ) -> Result<T, Error> {
        let mut current = self.0.subscribe();
        let alive = |actor: &Option<ActorRef<M>>| {
            actor.as_ref().is_some_and(|actor| actor.get_status() <= ActorStatus::Upgrading)
        };
        let found = closed.run_until_cancelled(async { current.wait_for(alive).await.ok()?.clone() }).await;
        let (reply, answer) = oneshot::channel();
        let _ = found.flatten().ok_or(Error::ShutDown)?.send_message(message(reply.into()));
        answer.await.map_err(|_| Error::Crashed)
    }
}

pub(super) enum Command {
    Route(SessionId, SessionRequest),
    Restart(Box<Child>),
    Sweep,
}

pub(super) struct Child {
    kind: &'static str,
    start: Box<dyn Fn(ActorCell) -> Result<ActorId, SpawnErr> + Send>,
    started: Instant,
    delays: ExponentialBackoff,
}

impl Child {
    fn new<A: Actor<Arguments = ()> + Clone>(kind: &'static str, actor: A, worker: Arc<Worker<A::Msg>>) -> Self {
        let start = Box::new(move |supervisor| {
            let (actor, _) = ActorRuntime::spawn_linked_instant(None, actor.clone(), (), supervisor)?;
            let id = actor.get_id();
            worker.0.send_replace(Some(actor));
            Ok(id)
        });
        Self { kind, start, started: Instant::now(), delays: Self::delays() }
    }

    fn delays() -> ExponentialBackoff {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(10))
            .with_max_delay(Duration::from_secs(5))
            .without_max_times()
            .build()
    }
}

pub(super) struct Supervisor(pub(super) Arc<Shared>);

pub(super) struct Children {
    running: HashMap<ActorId, Child>,
    /// Wakes every waiting caller if the supervisor is killed.
    _guards: [DropGuard; 2],
}

impl Children {
    fn start(&mut self, mut child: Child, supervisor: &ActorCell) -> Result<(), SpawnErr> {
        child.started = Instant::now();
        self.running.insert((child.start)(supervisor.clone())?, child);
        Ok(())
    }
}

impl Actor for Supervisor {
    type Msg = RuntimeMessage;
    type State = Children;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<RuntimeMessage>, (): ()) -> Result<Children, ActorProcessingErr> {
        let shared = &self.0;
        shared.supervisor.get_or_init(|| myself.get_cell());
        let mut children = Children {
            running: HashMap::new(),
            _guards: [&shared.closing, &shared.closed].map(|token| token.clone().drop_guard()),
        };
        children.start(Child::new("monitor", PressureMonitor, shared.monitor.clone()), &myself)?;
        children.start(Child::new("pruner", PrunerActor(shared.sizer.clone()), shared.pruner.clone()), &myself)?;
        for lane in &shared.lanes {
            let actor =
                SummarizerActor { summarizer: lane.summarizer.clone(), timeout: shared.options.summary_timeout };
            for worker in &lane.workers {
                children.start(Child::new("summarizer", actor.clone(), worker.clone()), &myself)?;
            }
        }
        myself.send_after(SWEEP_EVERY, || RuntimeMessage(Command::Sweep));
        Ok(children)
    }

    async fn post_stop(&self, _: ActorRef<RuntimeMessage>, _: &mut Children) -> Result<(), ActorProcessingErr> {
        self.drain().await;
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<RuntimeMessage>,
        message: RuntimeMessage,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        match message.0 {
            Command::Route(id, request) => {
                let link = Link::to(&self.0, id);
                match link.admit() {
                    Ok(()) => link.post(Letter::Host(request)),
                    Err(error) => request.refuse(error),
                }
            }
            Command::Restart(child) => children.start(*child, &myself)?,
            Command::Sweep => {
                self.sweep();
                myself.send_after(SWEEP_EVERY, || RuntimeMessage(Command::Sweep));
            }
        }
        Ok(())
    }

    /// A session is not restarted here: its next use rebuilds it from its log.
    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<RuntimeMessage>,
        event: SupervisionEvent,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        let (cell, retired) = match event {
            SupervisionEvent::ActorTerminated(cell, _, reason) => (cell, reason.is_none()),
            SupervisionEvent::ActorFailed(cell, _) => (cell, false),
            _ => return Ok(()),
        };
        let child = children.running.remove(&cell.get_id());
        if child.is_none() && retired {
            return Ok(());
        }
        // The cause is left out: a panic's message may quote the conversation.
        let actor = child.as_ref().map_or("session", |child| child.kind);
        tracing::warn!(actor, "an actor died");
        metrics::counter!("foldlog_restarts_total", "actor" => actor).increment(1);
        self.0.restarts.fetch_add(1, Ordering::Relaxed);
        if let Some(mut child) = child {
            if child.started.elapsed() > HEALTHY_AFTER {
                child.delays = Child::delays();
            }
            myself
                .send_after(child.delays.next().unwrap_or_default(), || RuntimeMessage(Command::Restart(child.into())));
        }
        Ok(())
    }
}

impl Supervisor {
    fn live(&self) -> Vec<Link> {
        let slots = self.0.slots.iter().filter(|slot| lock(&slot.memo).actor.is_some());
        slots.map(|slot| Link { shared: self.0.clone(), slot: slot.clone() }).collect()
    }

    /// Puts away the sessions that have been idle too long, and the longest idle if too many are live.
    fn sweep(&self) {
        self.0.slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        let live = self.live();
        metrics::gauge!("foldlog_live_sessions").set(live.len() as f64);
        let surplus = live.len().saturating_sub(self.0.options.max_live_sessions);
        let idle_since = |link: Link| {
            let memo = link.memo();
            let since = (!memo.is_busy()).then_some(memo.used);
            drop(memo);
            Some((since?, link))
        };
        let mut idle: Vec<(Instant, Link)> = live.into_iter().filter_map(idle_since).collect();
        idle.sort_unstable_by_key(|(since, _)| *since);
        for (rank, (since, link)) in idle.into_iter().enumerate() {
            if rank < surplus || since.elapsed() >= self.0.options.idle_timeout {
                link.post(Letter::Retire(None));
            }
        }
    }

    /// Refuses new requests, closes open brackets, lets each mailbox empty and releases the leases.
    async fn drain(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        // A request that is still queued may start a task, and a task may send more mail.
        for _ in 0..2 {
            self.0.tasks.wait().await;
            let live = self.live();
            futures_util::future::join_all(live.iter().map(|link| link.ask(|reply| Letter::Retire(Some(reply))))).await;
        }
        self.0.closed.cancel();
        self.0.slots.clear();
    }
}
