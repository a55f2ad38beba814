//! `/compact`.

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{
    actors::{Compactor, link::Link},
    limits,
    log::{Compaction, EventKind, Trigger},
    model::{Error, FailureCode, Seq},
    settings::Preset,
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
            Err(error) => (format!("Compaction failed ({}): {error}.", error.code().name()), Some(error.code())),
        };
        Self { text, failure, compaction: outcome.ok().flatten() }
    }
}

pub(in crate::actors) async fn run(
    link: &Link,
    arguments: String,
    signal: &CancellationToken,
) -> Result<CommandReply, Error> {
    limits::QUERY_BYTES.check(arguments.len())?;
    let focus = Some(arguments.trim().to_owned()).filter(|focus| !focus.is_empty());
    let command = match link.log(EventKind::CommandRun { arguments }).await {
        Ok(command) => command,
        Err(error) => return Ok(Err(error).into()),
    };
    let reply = match focus {
        Some(_) if link.settings().preset == Preset::Reference => {
            CommandReply { text: answers::USAGE.into(), failure: None, compaction: None }
        }
        focus => compact_now(link, Some(command), focus, signal).await.into(),
    };
    // The outcome stands even if this cannot be written.
    let summary = reply.compaction.as_ref().map(|compaction| compaction.summary_seq);
    let _ = link.log(EventKind::CommandDone { command, summary, failure: reply.failure }).await;
    Ok(reply)
}

pub(super) async fn compact_now(
    link: &Link,
    command: Option<Seq>,
    focus: Option<String>,
    signal: &CancellationToken,
) -> Result<Option<Compaction>, Error> {
    let work = |cancel| async {
        let gives_way = link.background().is_some();
        let status = link.state().await?.status();
        if status.in_turn || (status.compacting && !gives_way) {
            return Err(Error::Busy);
        }
        link.backend()
            .compact_now(&Compactor { command, focus, ..Compactor::new(link.clone(), Trigger::Manual, cancel) })
            .await
    };
    link.cancellable(signal, work).await
}
