//! The supervisor's actor and its children.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, ActorRuntime, SpawnErr, SupervisionEvent};
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::Directory;
use crate::{
    actors::{
        host::SessionRequest,
        pressure::PressureMonitor,
        pruner::PrunerActor,
        summarizer::{PoolOptions, Summarize},
        worker::Worker,
    },
    model::SessionId,
};

/// How often idle sessions are looked for.
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// A child is restarted promptly at first. The delay doubles while it keeps dying, up to the longest.
const FIRST_RESTART_DELAY: Duration = Duration::from_millis(10);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(5);
/// A child that lived this long was healthy, and its next restart is prompt again.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// A message for the actor that [`Runtime::actor`](crate::Runtime::actor) returns.
///
/// ```
/// # use foldlog::{Runtime, RuntimeMessage, SessionId, SessionRequest};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let runtime = Runtime::builder().start().await?;
/// let id = SessionId::new("chat-42")?;
/// let ask = |reply| RuntimeMessage::new(id, SessionRequest::Status(reply));
/// let status = runtime.actor().call(ask, None).await?.success_or("no reply")??;
/// assert_eq!(status.nodes, 0);
/// # Ok(()) }
/// ```
pub struct RuntimeMessage(SupervisorCommand);

impl RuntimeMessage {
    /// A request for a session, which is opened or created if need be. Those for one session are
    /// taken in the order in which they were sent.
    pub fn new(session: SessionId, request: SessionRequest) -> Self {
        Self(SupervisorCommand::Route(session, request))
    }
}

enum SupervisorCommand {
    Route(SessionId, SessionRequest),
    Restart(Box<Child>),
    Sweep,
}

/// What the builder's methods of the same names set.
#[derive(Clone, Copy, Debug)]
pub(in crate::actors) struct Options {
    pub(in crate::actors) idle_timeout: Duration,
    pub(in crate::actors) max_live_sessions: usize,
    pub(in crate::actors) summary_timeout: Duration,
    pub(in crate::actors) summary_queue: usize,
    pub(in crate::actors) hook_timeout: Duration,
    pub(in crate::actors) step_deadline: Duration,
}

impl Options {
    pub(in crate::actors) fn pool(self, on_demand: bool) -> PoolOptions {
        PoolOptions { timeout: self.summary_timeout, capacity: self.summary_queue, on_demand }
    }
}

pub(in crate::actors) struct Supervisor {
    pub(in crate::actors) directory: Arc<Directory>,
    pub(in crate::actors) monitor: PressureMonitor,
    pub(in crate::actors) options: Options,
}

pub(in crate::actors) struct Children {
    running: HashMap<ActorId, Child>,
    /// Wakes every waiting caller if the supervisor is killed.
    _guards: [DropGuard; 2],
}

/// An actor that is restarted when it dies.
struct Child {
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
            worker.started(actor);
            Ok(id)
        });
        Self { kind, start, started: Instant::now(), delays: Self::delays() }
    }

    fn delays() -> ExponentialBackoff {
        let delays =
            ExponentialBuilder::new().with_min_delay(FIRST_RESTART_DELAY).with_max_delay(LONGEST_RESTART_DELAY);
        delays.without_max_times().build()
    }

    fn next_delay(&mut self) -> Duration {
        if self.started.elapsed() > HEALTHY_AFTER {
            self.delays = Self::delays();
        }
        self.delays.next().unwrap_or(LONGEST_RESTART_DELAY)
    }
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
        let Directory { services, monitor, .. } = &*self.directory;
        let lifecycle = self.directory.lifecycle();
        lifecycle.supervisor.get_or_init(|| myself.get_cell());
        let mut children = Children {
            running: HashMap::new(),
            _guards: [&lifecycle.closing, &lifecycle.closed].map(|token| token.clone().drop_guard()),
        };
        children.start(Child::new("monitor", self.monitor.clone(), monitor.worker.clone()), &myself)?;
        children.start(Child::new("pruner", PrunerActor(lifecycle.clone()), services.pruner.clone()), &myself)?;
        for pool in services.lanes.iter().map(|lane| &lane.pool) {
            for worker in &pool.workers {
                children.start(Child::new("summarizer", pool.actor.clone(), worker.clone()), &myself)?;
            }
        }
        myself.send_after(SWEEP_EVERY, || RuntimeMessage(SupervisorCommand::Sweep));
        Ok(children)
    }

    async fn post_stop(&self, _: ActorRef<RuntimeMessage>, _: &mut Children) -> Result<(), ActorProcessingErr> {
        self.directory.drain().await;
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<RuntimeMessage>,
        message: RuntimeMessage,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        match message.0 {
            SupervisorCommand::Route(id, request) => request.send(self.directory.port(id)),
            SupervisorCommand::Restart(child) => children.start(*child, &myself)?,
            SupervisorCommand::Sweep => {
                self.directory.retire_idle(self.options.idle_timeout, self.options.max_live_sessions);
                myself.send_after(SWEEP_EVERY, || RuntimeMessage(SupervisorCommand::Sweep));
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
        let (cell, stopped_itself) = match event {
            SupervisionEvent::ActorTerminated(cell, _, reason) => (cell, reason.is_none()),
            SupervisionEvent::ActorFailed(cell, _) => (cell, false),
            _ => return Ok(()),
        };
        let lifecycle = self.directory.lifecycle();
        match children.running.remove(&cell.get_id()) {
            Some(mut child) => {
                lifecycle.note_crash(child.kind);
                myself.send_after(child.next_delay(), || RuntimeMessage(SupervisorCommand::Restart(child.into())));
            }
            // A session that was unloaded, or a summarizer whose tenant has gone.
            None if stopped_itself => {}
            None if cell.is_message_type_of::<Summarize>() == Some(true) => lifecycle.note_crash("summarizer"),
            None => lifecycle.note_crash("session"),
        }
        Ok(())
    }
}
