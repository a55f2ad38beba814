//! Actors that are killed, panic or hang.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use foldlog::{
    Api, Error, Message, Runtime, SummaryError,
    ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent},
    store,
};
use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::mpsc;

use crate::{
    provider::count,
    rig::{Model, Rig, Setup, never, until, words},
};

const SESSIONS: usize = 50;
const CALLS: usize = 4;

/// The supervisor's children in the order of their start: the monitor, the pruner, the summarizers,
/// and then the sessions.
fn children(runtime: &Runtime) -> Vec<ActorCell> {
    let mut children = runtime.actor().get_children();
    children.sort_by_key(|child| child.get_id().pid());
    children
}

/// Kills an actor at the moment when the counter is given a certain text.
#[derive(Clone, Default)]
struct Trap(Arc<Mutex<Option<(&'static str, ActorCell)>>>);

async fn busy_sessions(trap: &Trap) -> Vec<Rig> {
    let trap = trap.clone();
    let counter = move |text: &str| {
        if let Some((_, actor)) = trap.0.lock().unwrap().take_if(|(bait, _)| text.contains(*bait)) {
            actor.kill();
        }
        count(text)
    };
    let mut setup = Setup::sized(Api::OpenAi, 4000).builder(move |builder| builder.counter(counter.clone()));
    setup.model.profile.concurrency = CALLS;
    let mut rigs = vec![setup.start().await];
    for index in 1..SESSIONS {
        rigs.push(rigs[0].neighbour(&format!("s{index}")).await);
    }
    rigs
}

/// Work that needs a summary at once, and masking later. Every call must succeed.
async fn work(rig: &mut Rig) {
    rig.load(10, 400).await;
    let turn = rig.turn(format!("The request of {}.", rig.session.id())).await;
    for _ in 0..6 {
        rig.use_tool(&turn, "look", json!({}), &words(700)).await;
    }
    turn.end().await.unwrap();
    rig.session.settle().await;
}

/// Checks that each log is sound, has each message once, and ends with nothing open.
async fn assert_sound(rigs: &[Rig], restarts: usize) {
    until(async || rigs[0].runtime.stats().restarts >= restarts).await;
    assert_eq!(rigs[0].runtime.stats().restarts, restarts);
    for rig in rigs {
        let verified = store::verify(&*rig.setup.store, rig.session.id()).await.unwrap();
        assert_eq!((verified.open_turn, verified.open_compaction, rig.count("message").await), (None, None, 23));
        rig.assert_none_dropped(10).await;
        assert!(verified.compactions > 0 && !rig.surface().await.contains("digest"));
    }
}

async fn kill_during_summaries(victims: std::ops::Range<usize>) -> Vec<Rig> {
    let mut rigs = busy_sessions(&Trap::default()).await;
    let (model, runtime) = (rigs[0].model.clone(), rigs[0].runtime.clone());
    model.pause(true);
    let kill = async {
        until(async || runtime.stats().queued_summaries == SESSIONS - CALLS).await;
        children(&runtime)[victims.clone()].iter().for_each(ActorCell::kill);
        until(async || runtime.stats().restarts == victims.len()).await;
        model.pause(false);
    };
    tokio::join!(join_all(rigs.iter_mut().map(work)), kill);
    assert_sound(&rigs, victims.len()).await;
    rigs
}

async fn failures(rigs: &[Rig]) -> usize {
    join_all(rigs.iter().map(Rig::failures)).await.concat().len()
}

#[tokio::test(start_paused = true)]
async fn killed_summarizers_restart_and_their_jobs_are_retried() {
    let rigs = kill_during_summaries(2..2 + CALLS).await;
    assert_eq!(failures(&rigs).await, 0);
    assert_eq!(rigs[0].model.calls(), rigs[0].model.script().answered.len() + CALLS);
}

#[tokio::test(start_paused = true)]
async fn a_killed_monitor_restarts_and_its_brackets_are_closed() {
    assert_eq!(failures(&kill_during_summaries(0..1).await).await, SESSIONS);
}

#[tokio::test(start_paused = true)]
async fn a_session_killed_during_its_summary_is_rebuilt_and_no_other_notices() {
    let rigs = kill_during_summaries(2 + CALLS..3 + CALLS).await;
    assert_eq!(failures(&rigs).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_pruner_or_a_session_killed_in_the_middle_of_a_job_loses_nothing() {
    for (bait, victim) in [("Removed by the system", 1), ("The request of chat.", 2 + CALLS), ("mark5x", 2 + CALLS)] {
        let trap = Trap::default();
        let mut rigs = busy_sessions(&trap).await;
        *trap.0.lock().unwrap() = Some((bait, children(&rigs[0].runtime).remove(victim)));
        join_all(rigs.iter_mut().map(work)).await;
        assert_sound(&rigs, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_summarizer_that_panics_is_restarted() {
    let (mut rig, panicked) = (Rig::new().await, AtomicBool::new(false));
    rig.load(6, 500).await;
    rig.model.writes(|_| std::panic::resume_unwind(Box::new(())));
    assert_eq!(rig.session.compact_now(&never()).await, Err(SummaryError::Crashed.into()));
    assert_eq!(rig.failures().await, ["the summarizer crashed"]);
    rig.model.writes(move |call| {
        if panicked.swap(true, Ordering::Relaxed) { Model::echo(call) } else { std::panic::resume_unwind(Box::new(())) }
    });
    rig.compact().await;
    assert_eq!(rig.runtime.stats().restarts, 4);
}

#[tokio::test(start_paused = true)]
async fn a_summarizer_that_hangs_holds_no_step_for_ever() {
    let mut rig =
        Setup::new(Api::OpenAi).builder(|builder| builder.summary_timeout(Duration::from_secs(30))).start().await;
    rig.model.pause(true);
    rig.load(20, 500).await;
    assert!(rig.chat("Go on.", "Done.").await.contains("digest built by code"));
    assert_eq!(rig.failures().await, ["the summarizer went silent"]);
    assert!(rig.runtime.stats().restarts > 0);
}

#[tokio::test(start_paused = true)]
async fn a_counter_that_panics_fails_one_request_and_no_more() {
    let counter = |text: &str| if text == "poison" { std::panic::resume_unwind(Box::new(())) } else { count(text) };
    let mut rig = Setup::new(Api::OpenAi).builder(move |builder| builder.counter(counter)).start().await;
    let turn = rig.turn("Hello.").await;
    assert_eq!(turn.append(Message::assistant("poison")).await, Err(Error::Crashed));
    assert!(rig.step(&turn).await.contains("Hello."));
}

#[tokio::test(start_paused = true)]
async fn a_counter_that_panics_during_masking_is_counted_as_a_restart() {
    let armed = Arc::new(AtomicBool::new(true));
    let once = armed.clone();
    let counter = move |text: &str| {
        if text.contains("Removed by the system") && once.swap(false, Ordering::Relaxed) {
            std::panic::resume_unwind(Box::new(()));
        }
        count(text)
    };
    let mut rig = Setup::new(Api::OpenAi).builder(move |builder| builder.counter(counter.clone())).start().await;
    let turn = rig.turn("Build it.").await;
    for _ in 0..20 {
        rig.use_tool(&turn, "look", json!({}), &words(700)).await;
    }
    assert!(!armed.load(Ordering::Relaxed) && rig.step(&turn).await.contains("Removed by the system"));
    assert_eq!(rig.runtime.stats().restarts, 1);
}

/// A host's supervisor, which reports the end of its children.
struct Parent(mpsc::UnboundedSender<()>);

impl Actor for Parent {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<()>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if matches!(event, SupervisionEvent::ActorTerminated(..)) {
            self.0.send(())?;
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn two_runtimes_live_under_a_hosts_supervisor_and_no_caller_hangs_when_one_is_killed() {
    let (ended, mut ends) = mpsc::unbounded_channel();
    let (parent, _) = Parent::spawn(None, Parent(ended), ()).await.unwrap();
    let start = |parent: ActorCell| {
        Setup::new(Api::OpenAi).builder(move |builder| builder.supervised_by(parent.clone())).start()
    };
    let (mut one, mut other) = (start(parent.get_cell()).await, start(parent.get_cell()).await);
    one.model.pause(true);
    one.load(20, 500).await;
    let turn = one.turn("Go on.").await;
    let kill = async {
        one.model.called(1).await;
        one.runtime.actor().kill();
        ends.recv().await.unwrap();
    };
    assert!(matches!(tokio::join!(turn.pre_step(), kill).0, Err(Error::ShutDown | Error::Cancelled)));
    assert!(!other.chat("Hello.", "Hi.").await.contains("Go on."));
    parent.stop_and_wait(None, None).await.unwrap();
    until(async || other.session.status().await == Err(Error::ShutDown)).await;
}
