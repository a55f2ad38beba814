//! What a host has of a turn that is running.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::Stream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Agent, work::Work};
use crate::{
    actors::{
        host::{Session, Turn},
        session::{SessionMessage, TurnRef},
    },
    engine::{Arrival, History},
    lock::lock,
    model::{Error, Seq, ToolCall, tuning::agent::QUEUED_UPDATES},
    provider::SendError,
    wire::{Header, Message, Reply},
};

/// Something to show of a turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// More of the model's words.
    Text(String),
    /// More of its thinking, as far as the provider shows that.
    Thinking(String),
    /// A step's reply is whole, and is logged with this seq.
    Reply(Seq, Reply),
    /// A tool is about to run.
    Call(ToolCall),
    /// What a call came to: its result, or the error that the model is told of.
    Result(ToolCall, Result<String, String>),
    /// A line for the user, such as that history is being compacted.
    Notice(String),
    /// The step failed for this reason, and is made again after this wait. Drop its text and thinking so far.
    Retry(SendError, Duration),
}

/// Why a run ended with no answer. Unless it was stopped, [`Session::resume`] can take it up.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The session failed.
    #[error(transparent)]
    Session(#[from] Error),
    /// The model failed, and retrying did not help.
    #[error(transparent)]
    Model(#[from] SendError),
    /// The model was still calling tools after this many steps.
    #[error("the model was still calling tools after {0} steps")]
    TooManySteps(usize),
    /// [`Controls::stop`] or [`Controls::pause`] ended it.
    #[error("the run was stopped")]
    Stopped,
}

/// A turn that is running, as a [`Stream`] of its updates. The stream ends once the turn's end is logged, and an
/// error is its last item. The turn waits while the updates are not read.
///
/// Dropping it [stops](Controls::stop) the turn.
#[derive(Debug)]
#[must_use = "dropping a run stops it"]
pub struct Run {
    updates: mpsc::Receiver<Update>,
    controls: Controls,
    has_ended: bool,
}

/// Acts on a [`Run`] from anywhere. Clones share it.
#[derive(Clone, Debug)]
pub struct Controls(pub(super) Arc<RunState>);

#[derive(Debug)]
pub(super) struct RunState {
    pub(super) session: Session,
    turn: TurnRef,
    pub(super) halted: CancellationToken,
    /// Set by the first to halt it.
    pub(super) is_resumable: OnceLock<bool>,
    pub(super) outcome: OnceLock<Result<(Seq, Reply), RunError>>,
    pub(super) ended: CancellationToken,
}

impl Session {
    /// Says `words`, and has `agent` work until it has answered. It returns once they are logged.
    ///
    /// The run counts usage, recovers from refusals, retries what may pass, answers foldlog's tools and runs the
    /// agent's. It never runs a call that was cut off or that holds a placeholder.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while another turn is open. [`Controls::steer`] adds words to that one.
    pub async fn run(&self, agent: &Agent, words: impl Into<Message>) -> Result<Run, Error> {
        self.begin_run(agent, Some(Arrival::of_user(words.into())?)).await
    }

    /// Has `agent` go on with what is logged: after a failure, a pause, a crash or a rewind.
    ///
    /// # Errors
    ///
    /// [`Error::NothingToResume`] if no message awaits a reply.
    pub async fn resume(&self, agent: &Agent) -> Result<Run, Error> {
        self.begin_run(agent, None).await
    }

    /// [Syncs](Self::sync) a stateless client's history, and has `agent` answer it. The steps with tool calls are
    /// hidden, so the client must send back only the answer: the text of the last reply, and not all that was streamed.
    pub async fn run_synced(&self, agent: &Agent, history: &History) -> Result<Run, Error> {
        Ok(Run::start(agent, self.sync(self.idle_header(agent).await?, history).await?.turn, true))
    }

    async fn begin_run(&self, agent: &Agent, words: Option<Arrival>) -> Result<Run, Error> {
        let header = self.idle_header(agent).await?;
        let begun = self.request(|answer| {
            let session = self.clone();
            let answer = answer.converting(|claim| Turn::new(session, claim));
            self.link().send(SessionMessage::BeginRun(header.clone().into(), words.clone(), answer));
        });
        Ok(Run::start(agent, begun.await?, false))
    }

    /// The agent's header, unless a turn is open. One that has been told to stop is waited for.
    async fn idle_header(&self, agent: &Agent) -> Result<Header, Error> {
        let halted = lock(&self.port.coordinator.halted_run).clone();
        if let Some(ended) = halted {
            ended.cancelled().await;
        }
        let engine = self.admitted()?.engine().await?;
        if engine.state().turn.is_some() { Err(Error::Busy) } else { agent.header(&engine.cx().sizer.settings) }
    }
}

impl Run {
    fn start(agent: &Agent, turn: Turn, hides_tool_use: bool) -> Self {
        let (sender, updates) = mpsc::channel(QUEUED_UPDATES);
        let (halted, is_resumable, outcome, ended) = Default::default();
        let session = turn.session().clone();
        let controls =
            Controls(RunState { session, turn: turn.turn.clone(), halted, is_resumable, outcome, ended }.into());
        let lifecycle = controls.0.session.link().lifecycle();
        let work = Work::new(agent.clone(), turn, sender, hides_tool_use).run(controls.clone());
        lifecycle.tasks.spawn_on(work, &lifecycle.tokio);
        Self { updates, controls, has_ended: false }
    }

    /// A handle by which to steer or stop it.
    pub fn controls(&self) -> Controls {
        self.controls.clone()
    }

    /// The next update. It is the same as the stream's, with nothing to import.
    pub async fn next(&mut self) -> Option<Result<Update, RunError>> {
        futures_util::StreamExt::next(self).await
    }

    /// Waits for the end, and gives the last reply with its seq. Its `finish_reason` tells a refusal, or a reply
    /// that was cut off, from an answer.
    pub async fn answer(mut self) -> Result<(Seq, Reply), RunError> {
        while self.updates.recv().await.is_some() {}
        self.outcome()
    }

    fn outcome(&self) -> Result<(Seq, Reply), RunError> {
        self.controls.0.outcome.get().cloned().unwrap_or(Err(Error::Crashed.into()))
    }
}

impl Stream for Run {
    type Item = Result<Update, RunError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.updates.poll_recv(context).map(|update| match update {
            Some(update) => Some(Ok(update)),
            None if std::mem::replace(&mut self.has_ended, true) => None,
            None => self.outcome().err().map(Err),
        })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.controls.halt(false);
    }
}

impl PartialEq for Controls {
    /// Whether both are of one run.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Controls {
    /// Adds more of the user's words. The turn does not end before the model has answered them.
    ///
    /// # Errors
    ///
    /// [`Error::TurnEnded`] if it is too late for that. Nothing is logged then, so begin a new run with them.
    pub async fn steer(&self, words: impl Into<Message>) -> Result<Seq, Error> {
        self.0.session.append_in(&self.0.turn, Arrival::of_user(words.into())?).await
    }

    /// Stops the turn for the user, and returns once that is logged. What there is of the reply is kept, and the
    /// model is told not to take the request up again.
    pub async fn stop(&self) {
        self.halt(false);
        self.0.ended.cancelled().await;
    }

    /// Ends the turn so that [`Session::resume`] can take it up, and returns once that is logged. Tools that are
    /// running are dropped, and the model is told so.
    pub async fn pause(&self) {
        self.halt(true);
        self.0.ended.cancelled().await;
    }

    fn halt(&self, is_resumable: bool) {
        self.0.is_resumable.get_or_init(|| is_resumable);
        if !self.0.ended.is_cancelled() {
            *lock(&self.0.session.port.coordinator.halted_run) = Some(self.0.ended.clone());
        }
        self.0.halted.cancel();
    }
}
