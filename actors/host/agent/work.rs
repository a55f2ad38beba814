//! The loop of one run: a reply, then its calls, until the model has answered.

use std::{
    pin::pin,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tracing::Instrument;

use super::{Agent, Controls, RunError, Update};
use crate::{
    actors::{
        host::{Turn, model_tools},
        session::SessionMessage,
    },
    engine::{Arrival, Shown},
    lock::lock,
    log::EventKind,
    model::{Error, Seq, ToolCall, Usage},
    store,
    wire::{Ending, Message, Reply, StreamReader},
};

const CUT_OFF: &str =
    "This call was not run, because the reply was cut off. Make it again, in smaller parts if need be.";
const INTERRUPTED: &str = "This call was interrupted, and may have partly run.";
const REFUSED: &str = "This call was not run, because the reply was stopped by a filter.";

pub(super) struct Work {
    pub(super) agent: Agent,
    pub(super) turn: Turn,
    pub(super) updates: mpsc::Sender<Update>,
    /// Whether the steps with calls are hidden from a stateless client.
    hides_tool_use: bool,
    /// The reply that is coming in.
    pub(super) arriving: Option<StreamReader>,
    /// The ids of the calls that have begun and not ended.
    running: Mutex<Vec<String>>,
    /// The first event that has not been looked at for a notice.
    unnoticed: AtomicU64,
}

impl Work {
    pub(super) fn new(agent: Agent, turn: Turn, updates: mpsc::Sender<Update>, hides_tool_use: bool) -> Self {
        Self {
            unnoticed: turn.id().into(),
            agent,
            turn,
            updates,
            hides_tool_use,
            arriving: None,
            running: Mutex::default(),
        }
    }

    /// Works until the turn's end is logged, however that comes.
    pub(super) async fn run(mut self, controls: Controls) {
        let shared = &controls.0;
        let _ended = shared.ended.clone().drop_guard();
        let link = shared.session.link();
        let span = tracing::info_span!(
            "invoke_agent",
            gen_ai.operation.name = "invoke_agent",
            gen_ai.conversation.id = %link.id(),
        );
        let worked = self.work(&controls).instrument(span).await;
        let is_stopped = worked.as_ref().err() == Some(&RunError::Stopped) && shared.is_resumable.get() == Some(&false);
        let (partial, usage) = self.arriving.take().map_or((None, None), |reader| (reader.partial(), reader.usage()));
        let noted = if is_stopped { Ok(()) } else { self.note_unfinished(usage).await };
        let Self { turn, updates, .. } = self;
        let ended = if is_stopped { turn.abort(partial, usage).await } else { turn.end().await };
        shared.outcome.get_or_init(|| worked.and_then(|answer| Ok(noted.and(ended).map(|()| answer)?)));
        drop(updates);
    }

    /// A halt takes effect only while it waits for the model, a tool or its reader, so a whole reply is never lost.
    async fn work(&mut self, controls: &Controls) -> Result<(Seq, Reply), RunError> {
        for _ in 0..self.agent.most_steps {
            let reply = unless_halted(controls, self.reply()).await??;
            let calls = reply.message.calls();
            let is_answer = calls.is_empty() && !reply.is_paused();
            let seq = self.log(reply.message.clone(), reply.usage, is_answer).await?;
            let has_ended = is_answer && self.turn.end_if_answered().await?;
            let shown = unless_halted(controls, self.show(Update::Reply(seq, reply.clone()))).await;
            if has_ended {
                return Ok((seq, reply));
            }
            shown?;
            unless_halted(controls, self.answer(calls, &reply)).await??;
        }
        Err(RunError::TooManySteps(self.agent.most_steps))
    }

    /// Bills the call that a turn was in the middle of, and answers those of its tools that were running. It does
    /// so at shutdown too, when a host's own requests are refused.
    async fn note_unfinished(&self, usage: Option<Usage>) -> Result<(), Error> {
        let link = self.turn.session().link();
        if let Some(usage) = usage {
            link.transact(false, move |engine| Ok((vec![engine.failed_step(usage)], ()))).await?;
        }
        let running = std::mem::take(&mut *lock(&self.running));
        for id in running {
            let result = self.arrival(Message::tool_error(self.agent.model.api(), &id, INTERRUPTED), None, false);
            link.ask(|answer| SessionMessage::Append(Some(self.turn.turn.clone()), result, answer)).await?;
        }
        Ok(())
    }

    fn arrival(&self, message: Message, usage: Option<Usage>, is_answer: bool) -> Arrival {
        let shown = if self.hides_tool_use && !is_answer { Shown::Hidden } else { Shown::Whole };
        Arrival { shown, ..Arrival::by_role(message, usage) }
    }

    async fn log(&self, message: Message, usage: Option<Usage>, is_answer: bool) -> Result<Seq, Error> {
        self.turn.log(self.arrival(message, usage, is_answer)).await
    }

    /// Each result is logged as it comes, so that a stop loses none that is done.
    async fn answer(&self, calls: Vec<ToolCall>, reply: &Reply) -> Result<(), Error> {
        let at_once = if self.agent.runs_tools_in_turn { 1 } else { calls.len().max(1) };
        let answer = |call: ToolCall| async move {
            self.show(Update::Call(call.clone())).await;
            lock(&self.running).push(call.id.clone());
            let (result, mut text) = self.result_of(&call, reply).await?;
            lock(&self.running).retain(|id| *id != call.id);
            if let Err(error) = self.log(result, None, false).await {
                let Error::Limit(limit) = error else { return Err(error) };
                let told = format!("The tool ran, and its result was {limit}.");
                self.log(Message::tool_error(self.agent.model.api(), &call.id, &told), None, false).await?;
                text = Err(told);
            }
            self.show(Update::Result(call, text)).await;
            Ok(())
        };
        stream::iter(calls).map(answer).buffer_unordered(at_once).try_collect().await
    }

    async fn result_of(&self, call: &ToolCall, reply: &Reply) -> Result<(Message, Result<String, String>), Error> {
        let text = match reply.ending() {
            Ending::Truncated => Err(CUT_OFF.into()),
            Ending::Refused => Err(REFUSED.into()),
            _ => match self.with_notices(model_tools::answer(self.turn.session(), call)).await? {
                Some(Ok(result)) => return Ok((result.clone(), Ok(result.to_plain_text()))),
                Some(Err(result)) => return Ok((result.clone(), Err(result.to_plain_text()))),
                None => self.run_tool(call).await,
            },
        };
        let api = self.agent.model.api();
        let result = match &text {
            Ok(text) => Message::tool_result(api, &call.id, text),
            Err(text) => Message::tool_error(api, &call.id, text),
        };
        Ok((result, text))
    }

    async fn run_tool(&self, call: &ToolCall) -> Result<String, String> {
        let tool = self.agent.tools.iter().find(|tool| tool.name == call.name);
        let tool = tool.ok_or_else(|| format!("There is no tool named {:?}.", call.name))?;
        let span = tracing::info_span!(
            "execute_tool",
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = tool.name,
            gen_ai.tool.call.id = call.id,
        );
        tool.run(call).instrument(span).await
    }

    pub(super) async fn show(&self, update: Update) {
        // The run ends by itself once nobody reads this.
        let _ = self.updates.send(update).await;
    }

    /// Awaits work that may compact, and meanwhile shows the notices that are logged.
    pub(super) async fn with_notices<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let link = self.turn.session().link();
        let mut head = link.watch();
        self.unnoticed.fetch_max(head.borrow_and_update().next, Ordering::Relaxed);
        let mut work = pin!(work);
        loop {
            let done = tokio::select! {
                done = &mut work => Some(done),
                Ok(()) = head.changed() => None,
            };
            let end = head.borrow_and_update().next;
            let start = self.unnoticed.fetch_max(end, Ordering::Relaxed);
            let mut events =
                pin!(store::events(link.store(), link.id(), start).take(end.saturating_sub(start) as usize));
            while let Some(Ok(event)) = events.next().await {
                if let EventKind::Notice { text } = event.kind {
                    self.show(Update::Notice(text)).await;
                }
            }
            if let Some(done) = done {
                return done;
            }
        }
    }
}

async fn unless_halted<T>(controls: &Controls, work: impl Future<Output = T>) -> Result<T, RunError> {
    tokio::select! {
        biased;
        () = controls.0.halted.cancelled() => Err(RunError::Stopped),
        () = controls.0.session.link().lifecycle().closing.cancelled() => Err(Error::ShutDown.into()),
        done = work => Ok(done),
    }
}
