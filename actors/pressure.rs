//! The PressureMonitor: it gets an event before each step and after each refusal, and gives the verdict.
//!
//! A step that needs nothing is answered at once. Any other event gets a task of its own, so one slow
//! session delays no other. The monitor holds nothing that a restart would lose: an event that dies
//! with it is sent again.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::task::JoinSet;
use tracing::{Instrument, Span};

use super::{
    compaction::{Backend, Compactor, Coordinator, Scope, StandardBackend},
    lifecycle::ReplyTo,
    session::{Rendered, SessionMessage, TurnRef},
};
use crate::{
    engine::Engine,
    log::{Compaction, Trigger},
    model::{Error, ProviderError},
    wire::Request,
};

/// What was done about a provider's error.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether to take a new request from [`Turn::pre_step`](crate::Turn::pre_step) and send it. If not,
    /// the provider's error stands, and is the host's to show or to retry later.
    pub retry: bool,
    /// The last compaction that was made.
    pub compaction: Option<Compaction>,
    /// What went wrong in recovering. Pruning alone can still have made a retry worthwhile.
    pub error: Option<Error>,
}

/// An event of one session.
pub(super) struct PressureEvent {
    pub(super) session: Arc<Coordinator>,
    pub(super) scope: Scope,
    pub(super) span: Span,
    pub(super) kind: PressureKind,
}

pub(super) enum PressureKind {
    /// A step is about to be sent, as `rendered` unless something is done first.
    PreStep { turn: TurnRef, rendered: Rendered, answer: ReplyTo<Request> },
    /// The provider refused the request of `engine`.
    RequestError { engine: Engine, error: ProviderError, answer: ReplyTo<Recovery> },
    /// The host asks for the policy to be applied, even with `auto` off.
    CompactIfNeeded { trigger: Trigger, answer: ReplyTo<Option<Compaction>> },
}

#[derive(Clone)]
pub(super) struct PressureMonitor {
    /// The host's backend, if it has one. It is asked before every step, calm or not.
    pub(super) backend: Option<Arc<dyn Backend>>,
}

impl Actor for PressureMonitor {
    type Msg = PressureEvent;
    type State = JoinSet<()>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<PressureEvent>, (): ()) -> Result<JoinSet<()>, ActorProcessingErr> {
        Ok(JoinSet::new())
    }

    async fn handle(
        &self,
        _: ActorRef<PressureEvent>,
        event: PressureEvent,
        tasks: &mut JoinSet<()>,
    ) -> Result<(), ActorProcessingErr> {
        let PressureEvent { session, scope, span, kind } = event;
        let kind = match kind {
            PressureKind::PreStep { rendered, answer, .. } if self.is_calm(&session, &rendered.engine) => {
                // While a copy of the engine lives, the session's next append would have to copy its state.
                drop(rendered.engine);
                answer.send(Ok(rendered.request));
                return Ok(());
            }
            kind => kind,
        };
        while tasks.try_join_next().is_some() {}
        let backend = self.backend();
        let verdict = scope.run(|cancel| async move {
            let compactor = |trigger| Compactor::new(session.clone(), backend, trigger, cancel);
            match kind {
                PressureKind::PreStep { turn, rendered, answer } => {
                    answer.send(pre_step(&session, &compactor(Trigger::Pressure), turn, rendered).await);
                }
                PressureKind::RequestError { engine, error, answer } => {
                    answer.send(request_error(&session, &compactor(Trigger::Overflow), engine, error).await);
                }
                PressureKind::CompactIfNeeded { trigger, answer } => {
                    answer.send(compactor(trigger).if_needed(None).await.0);
                }
            }
        });
        tasks.spawn(verdict.instrument(span));
        Ok(())
    }
}

impl PressureMonitor {
    pub(super) fn backend(&self) -> Arc<dyn Backend> {
        self.backend.clone().unwrap_or_else(|| Arc::new(StandardBackend))
    }

    fn is_calm(&self, session: &Coordinator, engine: &Engine) -> bool {
        !engine.is_automatic() || (self.backend.is_none() && engine.is_calm(session.summarizer_status(engine)))
    }
}

async fn pre_step(
    session: &Coordinator,
    compactor: &Compactor,
    turn: TurnRef,
    mut rendered: Rendered,
) -> Result<Request, Error> {
    let link = &session.link;
    loop {
        let Rendered { request, engine } = rendered;
        let checked_at = engine.state().next;
        let promises_fit = engine.behaviour().promises_fit;
        let (outcome, preset_applied) = compactor.or_by_preset(Some(engine)).await;
        let must_fit = promises_fit && preset_applied;
        match outcome {
            Ok(_) => {}
            Err(error @ (Error::NoRoom { .. } | Error::Cancelled | Error::ShutDown)) => return Err(error),
            // The planner deals with failed summaries itself, so this is the store's failure or a crash.
            Err(error) if must_fit && !link.engine().await?.meter().fits() => return Err(error),
            Err(error) => tracing::warn!(error.r#type = error.code().name(), "the check of pressure failed"),
        }
        if link.head().next == checked_at {
            return Ok(request);
        }
        drop(request);
        rendered = link.ask_retrying(|answer| SessionMessage::Render(turn.clone(), answer)).await?;
        // It can be over only if more input has arrived since the planner last looked.
        if !(must_fit && rendered.request.is_over()) {
            return Ok(rendered.request);
        }
    }
}

async fn request_error(
    session: &Coordinator,
    compactor: &Compactor,
    refused: Engine,
    error: ProviderError,
) -> Result<Recovery, Error> {
    if !refused.recovers_from(&error) {
        return Ok(Recovery { retry: false, compaction: None, error: None });
    }
    session.link.transact(false, move |engine| Ok((engine.learn_from(&error), ()))).await?;
    let (outcome, _) = compactor.or_by_preset(None).await;
    let retry = match &outcome {
        Err(error @ (Error::Cancelled | Error::ShutDown)) => return Err(error.clone()),
        Err(Error::NoRoom { .. }) => false,
        _ => session.link.transact(false, move |engine| engine.retry_after(&refused)).await?,
    };
    Ok(Recovery { retry, error: outcome.clone().err(), compaction: outcome.ok().flatten() })
}
