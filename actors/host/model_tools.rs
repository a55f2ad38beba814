//! Runs the model's calls of foldlog's own tools.

use tokio_util::sync::CancellationToken;

use super::Session;
use crate::{
    actors::lifecycle::blocking,
    engine::Engine,
    log::Trigger,
    model::{Error, ToolCall},
    store,
    tools::{
        Invocation,
        answers::{self, ToolAnswer},
        copied::CopiedMarker,
        model_search::ModelSearch,
    },
    wire::Message,
};

/// What the model is told: the tool's answer, or what was wrong.
type Told = Result<ToolAnswer, String>;

pub(super) async fn dispatch(session: &Session, call: &ToolCall) -> Result<Option<Message>, Error> {
    Ok(answer(session, call).await?.map(|(Ok(result) | Err(result))| result))
}

/// The same, with an error result told apart from any other.
pub(super) async fn answer(session: &Session, call: &ToolCall) -> Result<Option<Result<Message, Message>>, Error> {
    let Some(invocation) = Invocation::of(call) else { return Ok(screen(session, call).await?.map(Err)) };
    let engine = session.admitted()?.engine().await?;
    let header = engine.state().header.clone().ok_or(Error::NoHeader)?;
    if header.defines(&call.name) && !header.repeats_model_tool(&call.name) {
        return Ok(None);
    }
    let told = match invocation {
        Ok(invocation) => invoke(session, engine, invocation)
            .await
            .unwrap_or_else(|error| Err(format!("{} failed: {error}.", call.name))),
        Err(advice) => Err(advice),
    };
    Ok(Some(match told {
        Ok(ToolAnswer { text, media: Some((message, media)) }) => {
            Ok(message.result_with_media(header.route.api, &call.id, text, &media))
        }
        Ok(ToolAnswer { text, media: None }) => Ok(Message::tool_result(header.route.api, &call.id, text)),
        Err(text) => Err(Message::tool_error(header.route.api, &call.id, text)),
    }))
}

/// The error result for a call that was cut off, or that holds one of this session's markers.
pub(super) async fn screen(session: &Session, call: &ToolCall) -> Result<Option<Message>, Error> {
    let link = session.link();
    if call.is_cut_off() {
        let api = session.admitted()?.engine().await?.state().api().ok_or(Error::NoHeader)?;
        return Ok(Some(Message::tool_error(api, &call.id, answers::CUT_CALL)));
    }
    let Some(suspected) = CopiedMarker::suspected_in(call) else { return Ok(None) };
    link.admit()?;
    let searched = store::visit(link.store(), session.id(), suspected.first_seq(), suspected).await?;
    let Some(complaint) = searched.complaint() else { return Ok(None) };
    tracing::warn!(session = %session.id(), "a call holds a marker in place of real text");
    let api = link.engine().await?.state().api().ok_or(Error::NoHeader)?;
    Ok(Some(Message::tool_error(api, &call.id, complaint)))
}

async fn invoke(session: &Session, engine: Engine, invocation: Invocation) -> Result<Told, Error> {
    let makes_room = engine.is_automatic() && engine.behaviour().promises_fit;
    match invocation {
        Invocation::ContextStatus => Ok(Ok(answers::status(&engine.meter().status()).into())),
        Invocation::CompactNow => {
            let work = async |cancel| session.port.compactor(Trigger::Model, cancel).in_turn().await;
            let compaction = session.port.coordinator.scope(&CancellationToken::new()).run(work).await?;
            Ok(Ok(compaction
                .map_or(answers::TOO_LITTLE_HISTORY.into(), |compaction| answers::compacted(&compaction))
                .into()))
        }
        Invocation::Search(arguments) => {
            let search = ModelSearch::new(&arguments)?;
            let found =
                store::visit(session.admitted()?.store(), session.id(), arguments.from.unwrap_or(0), search).await?;
            blocking(move || Ok(answers::found(engine.cx(), makes_room, &found).into())).await
        }
        Invocation::Read(wanted) => {
            let (_, message) = session.original(wanted.seq).await?;
            blocking(move || answers::page(engine.cx(), makes_room, &wanted, message)).await
        }
    }
}
