//! The open turns: a message begins one or steers it, and it outlives the request that began it.

use std::sync::Arc;

use dashmap::DashMap;
use foldlog::{CancellationToken, Error, Seq, Session, SessionId, Turn};
use serde::Serialize;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_util::task::TaskTracker;

use crate::{agent::Agent, error::Failure};

pub struct Turns {
    agent: Agent,
    open: DashMap<SessionId, Arc<Open>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Default)]
struct Open {
    /// Held to begin, steer or end the turn, so that no message falls between two turns unanswered.
    gate: Arc<Mutex<()>>,
    cancel: CancellationToken,
    ended: CancellationToken,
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
    pub fn new(agent: Agent, stop: CancellationToken) -> Self {
        Self { agent, open: DashMap::new(), tasks: TaskTracker::new(), stop }
    }

    /// Steers the session's open turn, or else runs a new one to its end.
    pub async fn send(self: Arc<Self>, session: Session, text: String) -> Result<Sent, Failure> {
        loop {
            let fresh = Arc::new(Open { cancel: self.stop.child_token(), ..Open::default() });
            let gate = fresh.gate.clone().lock_owned().await;
            let open = self.open.entry(session.id().clone()).or_insert_with(|| fresh.clone()).clone();
            if Arc::ptr_eq(&open, &fresh) {
                let turn = self.tasks.spawn(self.clone().run(session, text, open, gate));
                return turn.await.unwrap_or(Err(Error::Crashed.into()));
            }
            let _gate = open.gate.lock().await;
            if !open.ended.is_cancelled() {
                return Ok(Sent::Steered { steered: session.steer(text.as_str()).await? });
            }
        }
    }

    /// Calls off the session's turn and compactions, and says whether it had a turn.
    pub async fn cancel(&self, session: &Session) -> bool {
        let open = self.open.get(session.id()).map(|open| open.clone());
        if let Some(open) = &open {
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
        text: String,
        open: Arc<Open>,
        gate: OwnedMutexGuard<()>,
    ) -> Result<Sent, Failure> {
        let (outcome, _gate) = match session.begin_turn(text.as_str()).await {
            Ok(turn) => {
                drop(gate);
                self.finish(turn, &open).await
            }
            Err(error) => (Err(error.into()), gate),
        };
        self.open.remove(session.id());
        open.ended.cancel();
        outcome
    }

    /// Works until the turn ends, and returns with the gate held.
    async fn finish(&self, turn: Turn, open: &Open) -> (Result<Sent, Failure>, OwnedMutexGuard<()>) {
        let (outcome, gate) = loop {
            let outcome = open.cancel.run_until_cancelled(self.agent.work(&turn)).await.unwrap_or_else(|| {
                Err(if self.stop.is_cancelled() { Error::ShutDown } else { Error::Cancelled }.into())
            });
            let gate = open.gate.clone().lock_owned().await;
            // The user may have said more while the model was answering.
            if outcome.is_err() || !turn.session().status().await.is_ok_and(|status| status.awaits_reply) {
                break (outcome, gate);
            }
        };
        let ended = turn.end().await;
        (outcome.and_then(|(seq, reply)| Ok(ended.map(|()| Sent::Answered { seq, reply })?)), gate)
    }
}
