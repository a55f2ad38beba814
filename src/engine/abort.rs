//! Ending a turn that the user has stopped.

use super::{Arrival, Engine, Shown, batch::Batch};
use crate::{
    log::{EventKind, State, TurnOutcome},
    model::{Charge, Error, MessageError, Purpose, Role, Usage, client_text::STOPPED_TURN},
    wire::Message,
};

const STOPPED_CALL: &str =
    "[Stopped by the user before a result came. The call may have partly run: check before you rely on it.]";

impl Engine {
    /// Logs what there is of the reply, tells the model of the stop, and ends the turn.
    pub(crate) fn abort(&self, partial: Option<Arrival>) -> Result<Vec<EventKind>, Error> {
        let mut batch = Batch::new(self);
        if let Some(partial) = partial {
            batch.add(self.partial_reply(partial)?)?;
        }
        for note in stopped_calls(batch.state()).into_iter().chain([Message::user(STOPPED_TURN)]) {
            let arrival = Arrival { shown: Shown::Hidden, ..Arrival::injected(note)? };
            batch.add(batch.engine.append(arrival)?.0)?;
        }
        batch.end_turn(TurnOutcome::Aborted)?;
        Ok(batch.events)
    }

    /// Bills a call that gave no reply.
    pub(crate) fn failed_step(&self, usage: Usage) -> EventKind {
        EventKind::Spend(Charge::new(Purpose::FailedStep, self.state().route(), usage).into())
    }

    fn partial_reply(&self, partial: Arrival) -> Result<Vec<EventKind>, Error> {
        if partial.message.role() != Role::Assistant {
            return Err(MessageError::Shape("a partial reply must be an assistant message".into()).into());
        }
        // Thinking that was cut off has no signature.
        self.append_stale(partial)
    }
}

/// A result for each call of the latest reply that has none.
fn stopped_calls(state: &State) -> Vec<Message> {
    let Some(position) = state.surface.latest_reply() else { return Vec::new() };
    let reply = state.surface[position].message();
    let unanswered = reply.call_ids().iter().filter(|id| state.surface.is_pending(id));
    unanswered.map(|id| Message::tool_error(reply.api().unwrap_or_default(), id, STOPPED_CALL)).collect()
}
