//! The open turns: a message begins one or steers it, and it outlives the request that began it.

use std::sync::Arc;

use dashmap::DashMap;
use foldlog::{
    Agent, Error, Seq, Session, SessionId,
    agent::{Controls, Run},
};
use serde::Serialize;
use tokio::sync::Mutex;

use crate::error::Failure;

/// For each session, its latest run. The lock is held while one begins, so that a message finds it.
#[derive(Clone, Default)]
pub struct Turns(Arc<DashMap<SessionId, Arc<Mutex<Option<Controls>>>>>);

/// What became of a message.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Sent {
    Answered { seq: Seq, reply: String },
    Steered { steered: Seq },
}

impl Turns {
    /// Steers the session's open turn, or else runs a new one to its end.
    pub async fn send(&self, session: &Session, agent: &Agent, text: &str) -> Result<Sent, Failure> {
        let mut latest = self.latest(session).lock_owned().await;
        if let Some(controls) = &*latest {
            match controls.steer(text).await {
                Err(Error::TurnEnded) => {}
                steered => return Ok(Sent::Steered { steered: steered? }),
            }
        }
        let run = session.run(agent, text).await?;
        *latest = Some(run.controls());
        drop(latest);
        self.finish(session, run).await
    }

    /// Runs a turn that begins some other way to its end.
    pub async fn run(
        &self,
        session: &Session,
        begin: impl Future<Output = Result<Run, Error>>,
    ) -> Result<Sent, Failure> {
        let mut latest = self.latest(session).lock_owned().await;
        let run = begin.await?;
        *latest = Some(run.controls());
        drop(latest);
        self.finish(session, run).await
    }

    /// Ends the session's turn in this way, and calls off its compactions. Says whether it had a turn.
    pub async fn end(&self, session: &Session, how: impl AsyncFnOnce(&Controls)) -> bool {
        let latest = self.0.get(session.id()).map(|latest| latest.clone()).unwrap_or_default();
        let controls = latest.lock().await.clone();
        let had_turn = controls.is_some() && session.status().await.is_ok_and(|status| status.in_turn);
        if let Some(controls) = &controls {
            how(controls).await;
        }
        session.cancel().await;
        had_turn
    }

    fn latest(&self, session: &Session) -> Arc<Mutex<Option<Controls>>> {
        self.0.entry(session.id().clone()).or_default().clone()
    }

    /// In a task, so that the turn goes on if its client hangs up.
    async fn finish(&self, session: &Session, run: Run) -> Result<Sent, Failure> {
        let (turns, id, own) = (self.clone(), session.id().clone(), run.controls());
        let answer = tokio::spawn(async move {
            let answer = run.answer().await;
            let is_own = |latest: &Arc<Mutex<_>>| latest.try_lock().is_ok_and(|latest| *latest == Some(own));
            turns.0.remove_if(&id, |_, latest| Arc::strong_count(latest) == 1 && is_own(latest));
            answer
        });
        let (seq, reply) = answer.await.map_err(|_| Error::Crashed)??;
        Ok(Sent::Answered { seq, reply: reply.message.text() })
    }
}
