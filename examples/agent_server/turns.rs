//! The open turns: a message begins one or steers it, and it outlives the request that began it.

use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use foldlog::{CancellationToken, Error, Header, History, Seq, Session, SessionId, Turn, provider::Client};
use serde::Serialize;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_util::task::TaskTracker;

use crate::{agent::Agent, error::Failure};

pub struct Turns {
    open: DashMap<SessionId, Arc<Open>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Default)]
struct Open {
    /// Held to begin, steer or end the turn, so that no message falls between two turns unanswered.
    gate: Arc<Mutex<()>>,
    cancel: CancellationToken,
    stopped: OnceLock<Stop>,
    ended: CancellationToken,
}

/// How a turn begins.
pub enum Opening {
    Words(String),
    /// With what is logged already.
    Resume,
    /// With a stateless client's whole history.
    Sync(Box<Header>, History),
}

/// How a turn is ended early.
#[derive(PartialEq)]
pub enum Stop {
    /// It can be resumed.
    Cancel,
    /// The model is told that the user stopped it.
    Abort,
}

/// What became of a message.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Sent {
    Answered { seq: Seq, reply: String },
    Steered { steered: Seq },
}

impl Turns {
    /// Cancelling `stop` cancels every turn.
    pub fn new(stop: CancellationToken) -> Self {
        Self { open: DashMap::new(), tasks: TaskTracker::new(), stop }
    }

    /// Steers the session's open turn, or else runs a new one to its end.
    pub async fn send(self: Arc<Self>, session: Session, client: Client, opening: Opening) -> Result<Sent, Failure> {
        loop {
            let fresh = Arc::new(Open { cancel: self.stop.child_token(), ..Open::default() });
            let gate = fresh.gate.clone().lock_owned().await;
            let open = self.open.entry(session.id().clone()).or_insert_with(|| fresh.clone()).clone();
            if Arc::ptr_eq(&open, &fresh) {
                let turn = self.tasks.spawn(self.clone().run(session, client, opening, open, gate));
                return turn.await.unwrap_or(Err(Error::Crashed.into()));
            }
            let _gate = open.gate.lock().await;
            if !open.ended.is_cancelled() {
                let Opening::Words(text) = opening else { return Err(Error::Busy.into()) };
                return Ok(Sent::Steered { steered: session.steer(text.as_str()).await? });
            }
        }
    }

    /// Calls off the session's turn and compactions, and says whether it had a turn.
    pub async fn stop(&self, session: &Session, how: Stop) -> bool {
        let open = self.open.get(session.id()).map(|open| open.clone());
        if let Some(open) = &open {
            open.stopped.get_or_init(|| how);
            open.cancel.cancel();
            open.ended.cancelled().await;
        }
        session.cancel().await;
        open.is_some()
    }

    /// Waits until no turn is open.
    pub async fn ended(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn run(
        self: Arc<Self>,
        session: Session,
        client: Client,
        opening: Opening,
        open: Arc<Open>,
        gate: OwnedMutexGuard<()>,
    ) -> Result<Sent, Failure> {
        let agent = Agent { client, stateless: matches!(opening, Opening::Sync(..)) };
        let turn = match opening {
            Opening::Words(text) => session.begin_turn(text.as_str()).await,
            Opening::Resume => session.resume_turn().await,
            Opening::Sync(header, history) => session.sync(*header, &history).await.map(|synced| synced.turn),
        };
        let (outcome, _gate) = match turn {
            Ok(turn) => {
                drop(gate);
                let (outcome, gate) = self.finish(&agent, turn, &open).await;
                (outcome.map_err(|failure| Failure::AfterLogging(failure.into())), gate)
            }
            Err(error) => (Err(error.into()), gate),
        };
        self.open.remove(session.id());
        open.ended.cancel();
        outcome
    }

    /// Works until the turn ends, and returns with the gate held.
    async fn finish(&self, agent: &Agent, turn: Turn, open: &Open) -> (Result<Sent, Failure>, OwnedMutexGuard<()>) {
        let (outcome, gate) = loop {
            let outcome = open.cancel.run_until_cancelled(agent.work(&turn)).await.unwrap_or_else(|| {
                Err(if self.stop.is_cancelled() { Error::ShutDown } else { Error::Cancelled }.into())
            });
            let gate = open.gate.clone().lock_owned().await;
            // The user may have said more while the model was answering.
            if outcome.is_err() || !turn.session().status().await.is_ok_and(|status| status.awaits_reply) {
                break (outcome, gate);
            }
        };
        let is_aborted = outcome.is_err() && open.stopped.get() == Some(&Stop::Abort);
        let ended = if is_aborted { turn.abort(None, None).await } else { turn.end().await };
        (outcome.and_then(|(seq, reply)| Ok(ended.map(|()| Sent::Answered { seq, reply })?)), gate)
    }
}
