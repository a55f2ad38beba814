//! Bringing a session in line with the history that a stateless client has sent.

use std::sync::Arc;

use super::{
    Arrival, Decided, Engine, History, Overlap, RewindTo, SessionView, batch::Batch, history::Alignment, intake, rewind,
};
use crate::{
    log::{ClientCopy, EventKind, Source, State, TurnOutcome},
    model::{Error, Role, Seq},
    wire::{Fingerprint, Header, Message},
};

/// What a history changes in a session.
pub(crate) struct SyncPlan {
    overlap: Overlap,
    pub(crate) rewind: Option<RewindTo>,
    /// Each revised message's seq, and what it is now unless it was left out.
    revisions: Vec<(Seq, Option<Message>)>,
    new: Vec<Message>,
}

impl SyncPlan {
    pub(crate) fn new(history: &History, logged: &ClientCopy) -> Result<Self, Error> {
        let Alignment { overlap, revisions } = history.align(&logged.fingerprints);
        let first_discarded = logged.seqs.get(logged.seqs.len() - overlap.discarded);
        let rewind = first_discarded.map(|seq| RewindTo::Before(*seq));
        let mut plan = Self { overlap, rewind, revisions: Vec::new(), new: Vec::new() };
        for revision in revisions {
            let message = revision.sent.map(|index| history.message(index)).transpose()?;
            plan.revisions.push((logged.seqs[revision.logged], message.cloned()));
        }
        for (index, fingerprint) in history.fingerprints().iter().enumerate().skip(overlap.shared) {
            if *fingerprint != Fingerprint::BLANK_REPLY {
                plan.new.push(history.message(index)?.clone());
            }
        }
        Ok(plan)
    }

    /// How much JSON there is to count.
    pub(crate) fn bytes(&self) -> usize {
        let revised = self.revisions.iter().filter_map(|(_, message)| message.as_ref());
        revised.chain(&self.new).map(|message| message.json().len()).sum()
    }
}

impl Engine {
    /// Carries out a plan, and leaves a turn open. `then` is the session at the point that the plan
    /// rewinds to. Gives the turn's id.
    pub(crate) fn sync(
        &self,
        header: Arc<Header>,
        plan: SyncPlan,
        then: Option<SessionView>,
    ) -> Decided<(Seq, Overlap)> {
        let mut batch = Batch::new(self);
        if let Some(then) = then {
            batch.end_turn(TurnOutcome::Ended)?;
            batch.add(rewind(batch.state(), then.state())?.0)?;
        }
        batch.add(batch.engine.set_header(header)?)?;
        for (original, message) in plan.revisions {
            batch.add(vec![intake::revision(batch.engine.cx(), original, message)?])?;
        }
        // A reply that only the client has was signed over the client's own request.
        let voids_thinking = plan.new.iter().any(Message::is_signed) && differs_from_client(batch.state());
        for arrival in plan.new.into_iter().map(|message| Arrival::by_role(message, None)) {
            if voids_thinking && arrival.message.is_signed() {
                batch.add(batch.engine.append_stale(arrival)?)?;
            } else {
                append(&mut batch, arrival)?;
            }
        }
        let turn = open_turn(&mut batch)?;
        Ok((batch.events, (turn, plan.overlap)))
    }
}

/// A user message begins a turn, unless the agent is at work: then it adds to the current request.
fn append(batch: &mut Batch, arrival: Arrival) -> Result<(), Error> {
    if arrival.message.role() == Role::User && !batch.state().awaits_reply {
        batch.end_turn(TurnOutcome::Ended)?;
        return batch.add(batch.engine.begin_turn(Some(arrival))?.0);
    }
    if arrival.source == Source::User {
        open_turn(batch)?;
    }
    batch.add(batch.engine.append(arrival)?.0)
}

/// Whether a request has anything that the client did not send, or lacks anything that it did.
fn differs_from_client(state: &State) -> bool {
    let offers_tools = state.header.as_ref().is_some_and(|header| !header.model_tools.is_empty());
    let quotes_pins = state.pins.iter().any(|pin| pin.quoted);
    offers_tools || quotes_pins || state.surface.iter().any(|node| node.is_checkpoint() || node.rewrite.is_some())
}

/// The open turn, which is a resumed one if none was open.
fn open_turn(batch: &mut Batch) -> Result<Seq, Error> {
    if let Some(turn) = batch.state().turn {
        return Ok(turn);
    }
    let turn = batch.state().next;
    batch.add(vec![EventKind::TurnStart { resumed: true }])?;
    Ok(turn)
}
