//! `/compact`, and the same compaction without the command.

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::port::SessionClient;
use crate::{
    actors::lifecycle::ReplyTo,
    engine::Engine,
    limits,
    log::{Compaction, EventKind, Trigger},
    model::{Error, FailureCode, Seq},
    tools::answers,
};

/// The answer to `/compact`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CommandReply {
    /// What to show the user.
    pub text: String,
    /// The code of a failure, after which the surface is as it was.
    pub failure: Option<FailureCode>,
    /// The compaction, if one was made.
    pub compaction: Option<Compaction>,
}

impl From<Result<Option<Compaction>, Error>> for CommandReply {
    fn from(outcome: Result<Option<Compaction>, Error>) -> Self {
        let (text, failure) = match &outcome {
            Ok(Some(compaction)) => (answers::compacted(compaction), None),
            Ok(None) => (answers::NO_HISTORY.into(), None),
            Err(error) => (
                format!("Compaction failed ({}): {}.", error.code().name(), error.to_string().trim_end_matches('.')),
                Some(error.code()),
            ),
        };
        Self { text, failure, compaction: outcome.ok().flatten() }
    }
}

/// Logs the command in its place among the session's requests, and carries it out in a task.
pub(super) fn send(port: &SessionClient, arguments: String, signal: &CancellationToken, answer: ReplyTo<CommandReply>) {
    if let Err(limit) = limits::QUERY_BYTES.check(arguments.len()) {
        return answer.send(Err(limit.into()));
    }
    let focus = Some(arguments.trim().to_owned()).filter(|focus| !focus.is_empty());
    let scope = port.coordinator.scope(signal);
    let own = port.clone();
    let logged = ReplyTo::new(move |logged: Result<Engine, Error>| match logged {
        Ok(engine) => own.clone().spawn(answer, scope.run(|cancel| carry_out(own, engine, focus, cancel))),
        Err(error) => answer.send(Ok(Err(error).into())),
    });
    let log = |engine: &Engine| Ok((vec![EventKind::CommandRun { arguments }], engine.clone()));
    port.link().send_transaction(false, log, logged);
}

/// `engine` is the session just before the command was logged.
async fn carry_out(
    port: SessionClient,
    engine: Engine,
    focus: Option<String>,
    cancel: CancellationToken,
) -> Result<CommandReply, Error> {
    let command = engine.state().next;
    let reply = if focus.is_some() && !engine.behaviour().takes_focus {
        CommandReply { text: answers::USAGE.into(), failure: None, compaction: None }
    } else {
        compact_if_idle(&port, engine, Some(command), focus, cancel).await.into()
    };
    let summary = reply.compaction.as_ref().map(|compaction| compaction.summary_seq);
    // The outcome stands even if this cannot be written.
    let _ = port.link().log(EventKind::CommandDone { command, summary, failure: reply.failure }).await;
    Ok(reply)
}

/// Idleness is judged by `engine`, which is the session when it was asked. A turn that begins later is no obstacle.
pub(super) async fn compact_if_idle(
    port: &SessionClient,
    engine: Engine,
    command: Option<Seq>,
    focus: Option<String>,
    cancel: CancellationToken,
) -> Result<Option<Compaction>, Error> {
    let state = engine.state();
    // A background summary gives way, and a compaction that has ended since is none.
    let is_locked = state.lock.is_some() && !port.coordinator.has_background() && port.link().head().locked;
    if state.turn.is_some() || is_locked {
        return Err(Error::Busy);
    }
    drop(engine);
    port.compactor(Trigger::Manual, cancel).now(command, focus).await
}
