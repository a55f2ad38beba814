//! Runs the model's calls of foldlog's own tools.

use tokio_util::sync::CancellationToken;

use super::Session;
use crate::{
    actors::lifecycle::blocking,
    engine::Engine,
    log::Trigger,
    model::{Error, ToolCall, tuning::recall::HITS},
    tools::{Invocation, ReadArguments, SearchArguments, answers},
    wire::Message,
};

/// What the model is told: the tool's answer, or what was wrong.
type Told = Result<String, String>;

pub(super) async fn dispatch(session: &Session, call: &ToolCall) -> Result<Option<Message>, Error> {
    let Some(invocation) = Invocation::of(call) else { return Ok(None) };
    let engine = session.admitted()?.engine().await?;
    let header = engine.state().header.clone().ok_or(Error::NoHeader)?;
    if header.defines(&call.name) {
        return Ok(None);
    }
    let told = match invocation {
        Ok(invocation) => invoke(session, engine, invocation)
            .await
            .unwrap_or_else(|error| Err(format!("{} failed: {error}.", call.name))),
        Err(advice) => Err(advice),
    };
    Ok(Some(match told {
        Ok(text) => Message::tool_result(header.route.api, &call.id, text),
        Err(text) => Message::tool_error(header.route.api, &call.id, text),
    }))
}

async fn invoke(session: &Session, engine: Engine, invocation: Invocation) -> Result<Told, Error> {
    match invocation {
        Invocation::ContextStatus => Ok(Ok(answers::status(&engine.meter().status()))),
        Invocation::CompactNow => {
            let work = async |cancel| session.port.compactor(Trigger::Model, cancel).in_turn().await;
            let compaction = session.port.coordinator.scope(&CancellationToken::new()).run(work).await?;
            Ok(Ok(compaction.map_or(answers::TOO_LITTLE_HISTORY.into(), |compaction| answers::compacted(&compaction))))
        }
        Invocation::Search(SearchArguments { query, from }) => {
            let found = session.search(&query, from.unwrap_or(0), HITS).await?;
            blocking(move || Ok(answers::found(engine.cx(), &found))).await
        }
        Invocation::Read(ReadArguments { seq, offset }) => {
            let (_, message) = session.original(seq).await?;
            blocking(move || answers::page(engine.cx(), seq, &message.to_plain_text(), offset.unwrap_or(0))).await
        }
    }
}
