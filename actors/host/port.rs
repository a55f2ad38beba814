//! Sends a host's requests on their way, for handles and messages alike.
//!
//! Each method queues its request with the session before it returns. That is what keeps requests in
//! the order in which they were made, also those that go on to the monitor or to a task.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::{
    actors::{
        compaction::{Backend, Compactor, Coordinator},
        lifecycle::ReplyTo,
        pressure::{PressureEvent, PressureKind, Recovery},
        session::{SessionAddress, SessionMessage, TurnRef},
        worker::Worker,
    },
    engine::{Arrival, Engine},
    log::{Compaction, EventKind, Trigger},
    model::{Error, ProviderError, Seq},
    wire::Request,
};

/// The way to the PressureMonitor, and the backend that it uses.
pub(in crate::actors) struct Monitor {
    pub(in crate::actors) worker: Arc<Worker<PressureEvent>>,
    pub(in crate::actors) backend: Arc<dyn Backend>,
}

#[derive(Clone)]
pub(in crate::actors) struct SessionClient {
    pub(in crate::actors) coordinator: Arc<Coordinator>,
    pub(in crate::actors) monitor: Arc<Monitor>,
}

impl SessionClient {
    pub(in crate::actors) fn link(&self) -> &SessionAddress {
        &self.coordinator.link
    }

    pub(super) fn compactor(&self, trigger: Trigger, cancel: CancellationToken) -> Compactor {
        Compactor::new(self.coordinator.clone(), self.monitor.backend.clone(), trigger, cancel)
    }

    pub(super) fn append(&self, turn: Option<TurnRef>, arrival: Result<Arrival, Error>, answer: ReplyTo<Seq>) {
        match arrival {
            Ok(arrival) => self.link().send(SessionMessage::Append(turn, arrival, answer)),
            Err(error) => answer.send(Err(error)),
        }
    }

    pub(super) fn mark_safe_point(&self, answer: ReplyTo<()>) {
        self.link().send_transaction(false, |_| Ok((vec![EventKind::SafePoint], ())), answer);
    }

    pub(super) fn pre_step(&self, turn: TurnRef, signal: &CancellationToken, answer: ReplyTo<Request>) {
        let to_monitor = self.to_monitor(
            signal,
            tracing::info_span!("step", gen_ai.conversation.id = %self.link().id(), turn = turn.id),
        );
        let same_turn = turn.clone();
        let next = |rendered, answer| to_monitor(PressureKind::PreStep { turn: same_turn, rendered, answer });
        self.link().send(SessionMessage::Render(turn, answer.after(next)));
    }

    pub(super) fn request_error(
        &self,
        turn: TurnRef,
        error: ProviderError,
        signal: &CancellationToken,
        answer: ReplyTo<Recovery>,
    ) {
        let to_monitor = self.to_monitor(signal, Span::current());
        let next = |engine, answer| to_monitor(PressureKind::RequestError { engine, error, answer });
        self.link().send(SessionMessage::ReadInTurn(turn, answer.after(next)));
    }

    pub(super) fn compact_if_needed(
        &self,
        need: Need,
        signal: &CancellationToken,
        answer: ReplyTo<Option<Compaction>>,
    ) {
        let trigger = match need {
            Need::Pressure => Trigger::Pressure,
            Need::Overflow => Trigger::Overflow,
        };
        let to_monitor = self.to_monitor(signal, Span::current());
        let next = move |_, answer| to_monitor(PressureKind::CompactIfNeeded { trigger, answer });
        self.link().send(SessionMessage::Read(answer.after(next)));
    }

    /// Starts `work` in a task, once the session has handled all that was sent before. It is given the
    /// engine as of then, and the token that calls it off.
    pub(super) fn spawn_in_order<T, F>(
        &self,
        signal: &CancellationToken,
        answer: ReplyTo<T>,
        work: impl FnOnce(Self, Engine, CancellationToken) -> F + Send + 'static,
    ) where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let scope = self.coordinator.scope(signal);
        let port = self.clone();
        let next = move |engine, answer| port.clone().spawn(answer, scope.run(|cancel| work(port, engine, cancel)));
        self.link().send(SessionMessage::Read(answer.after(next)));
    }

    /// Answers from a task of its own, so that the session goes on answering meanwhile.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        answer: ReplyTo<T>,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) {
        let link = self.link().clone();
        self.link()
            .lifecycle()
            .tasks
            .spawn(async move { answer.send(link.lifecycle().guarded("compaction", work).await) });
    }

    /// Waits until the compactions that were called off have let go of the lock.
    pub(super) async fn until_cancelled(&self) {
        self.coordinator.call_off_background().await;
        self.link().until_unlocked().await;
    }

    fn to_monitor(&self, signal: &CancellationToken, span: Span) -> impl FnOnce(PressureKind) + Send + use<> {
        let scope = self.coordinator.scope(signal);
        let Self { coordinator: session, monitor } = self.clone();
        move |kind| monitor.worker.send(PressureEvent { session, scope, span, kind })
    }
}

/// Which of the policy's two checks [`Turn::compact_if_needed`](crate::Turn::compact_if_needed) makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The check before a step.
    Pressure,
    /// The check after a provider has refused a request as too long.
    Overflow,
}
