//! Bringing a session in line with the history that a stateless client has sent.

use std::{collections::HashMap, sync::Arc};

use super::{
    Arrival, Decided, Engine, History, Overlap, RewindTo, SessionView, Shown,
    batch::Batch,
    carry,
    history::{Alignment, Difference},
    intake, revision, rewind,
};
use crate::{
    log::{ClientCopy, EventKind, Rewrite, Source, State, TurnOutcome},
    model::{Error, Seq},
    wire::{Fingerprint, Header, Message},
};

/// What a history changes in a session.
pub(crate) struct SyncPlan {
    overlap: Overlap,
    pub(crate) rewind: Option<RewindTo>,
    /// Whether it takes back anything that a summary under way may be reading.
    pub(crate) voids_summary: bool,
    changes: Vec<(Seq, ClientChange)>,
    new: Vec<Message>,
    /// The results that the rewind discards and the client sends again cut off: for each, its index in the
    /// history, and the seq at which the session has more of it.
    pub(crate) cut_off: Vec<(usize, Seq)>,
    /// By the same indices, what was read at those seqs.
    pub(crate) uncut: HashMap<usize, Message>,
}

/// What the client has made of a logged message.
enum ClientChange {
    Revised(Message),
    LeftOut,
    /// It has written its own way a reply that it was only shown a part of, or has cut off a result that is folded
    /// away. The logged one stays.
    Rewritten(Fingerprint),
}

/// The session at the point that a plan rewinds to.
pub(crate) struct Earlier {
    pub(crate) view: SessionView,
    /// Whether every message before that point still reads as it did then, so that later folds of them hold.
    pub(crate) is_unrevised: bool,
}

impl SyncPlan {
    /// `logged` has the session's present text of each message that differs.
    pub(crate) fn new(
        history: &History,
        alignment: Alignment,
        logged: &[Message],
        copy: &ClientCopy,
        state: &State,
    ) -> Result<Self, Error> {
        let mut overlap = alignment.overlap;
        let mut changes = Vec::new();
        let mut voids_summary = false;
        for (Difference { logged: index, sent, is_left_out }, old) in alignment.differences.iter().copied().zip(logged)
        {
            let (entry, ours) = (copy.entries[index], history.fingerprints()[sent]);
            let new = if is_left_out { None } else { Some(history.message(sent)?) };
            let change = if entry.fingerprint == Fingerprint::unknown(entry.fingerprint.role()) {
                None
            } else if entry.shown_otherwise && ours.is_reply() {
                (entry.fingerprint.gist() == ours.gist()).then_some(ClientChange::Rewritten(ours))
            } else if !revision::is_whole(state, entry.seq) && new.is_some_and(|new| revision::is_excerpt(new, old)) {
                Some(ClientChange::Rewritten(ours))
            } else {
                let takes_back = !revision::is_housekeeping(old, new);
                voids_summary |= takes_back && index + 1 < copy.entries.len();
                let holds = !(takes_back && revision::has_derivatives(state, copy, entry.seq));
                holds.then(|| new.cloned().map_or(ClientChange::LeftOut, ClientChange::Revised))
            };
            let Some(change) = change else {
                overlap = Overlap { shared: sent, revised: changes.len(), discarded: copy.entries.len() - index };
                break;
            };
            changes.push((entry.seq, change));
        }
        let rewind = copy.start_of(copy.entries.len() - overlap.discarded).map(RewindTo::Before);
        let new = (overlap.shared..history.fingerprints().len()).map(|index| history.message(index).cloned());
        let new: Vec<_> = new.collect::<Result<_, _>>()?;
        let sent_again = (overlap.shared..alignment.overlap.shared).zip(&new);
        let cut_off = sent_again.filter(|(_, message)| state.is_folded && revision::is_cut_off(message));
        let cut_off = cut_off.map(|(sent, _)| (sent, copy.entries[alignment.logged_index(sent)].seq)).collect();
        Ok(Self { overlap, rewind, voids_summary, changes, new, cut_off, uncut: HashMap::new() })
    }

    /// This plan, with the whole results that `earlier`, a plan for the same history, has found.
    pub(crate) fn keeping_uncut(mut self, earlier: Self) -> Self {
        self.uncut.extend(earlier.uncut);
        self
    }

    /// How much JSON there is to count.
    pub(crate) fn bytes(&self) -> usize {
        let revised = self.changes.iter().filter_map(|(_, change)| match change {
            ClientChange::Revised(message) => Some(message),
            ClientChange::LeftOut | ClientChange::Rewritten(_) => None,
        });
        revised.chain(&self.new).chain(self.uncut.values()).map(|message| message.json().len()).sum()
    }
}

impl Engine {
    /// Carries out a plan, and leaves a turn open. Gives the turn's id.
    pub(crate) fn sync(&self, header: Arc<Header>, plan: SyncPlan, then: Option<Earlier>) -> Decided<(Seq, Overlap)> {
        let mut batch = Batch::new(self);
        if let Some(Earlier { view, is_unrevised }) = then {
            batch.end_turn(TurnOutcome::Ended)?;
            batch.add(rewind(batch.state(), view.state())?.0)?;
            if is_unrevised {
                carry::folds(&mut batch, self.state(), view.state().next)?;
            }
        }
        batch.add(batch.engine.set_header(header)?)?;
        for (seq, change) in plan.changes {
            let event = match change {
                ClientChange::Revised(message) => Some(intake::revision(batch.engine.cx(), seq, Some(message))?),
                ClientChange::LeftOut => Some(intake::revision(batch.engine.cx(), seq, None)?),
                ClientChange::Rewritten(shown) => Shown::As(shown).event(seq),
            };
            batch.add(event.into_iter().collect())?;
        }
        // A reply that only the client has was signed over the client's own request.
        let voids_thinking = plan.new.iter().any(Message::is_signed) && differs_from_client(batch.state());
        for (arrival, index) in
            plan.new.into_iter().map(|message| Arrival::by_role(message, None)).zip(plan.overlap.shared..)
        {
            if let Some(whole) = plan.uncut.get(&index).filter(|whole| revision::is_excerpt(&arrival.message, whole)) {
                append_cut_off(&mut batch, whole.clone(), arrival.message)?;
            } else if voids_thinking && arrival.message.is_signed() {
                batch.add(batch.engine.append_stale(arrival)?)?;
            } else {
                append(&mut batch, arrival)?;
            }
        }
        let turn = open_turn(&mut batch)?;
        Ok((batch.events, (turn, plan.overlap)))
    }

    /// Logs again the folds that `later` has made of this session, which was forked from it just before `cut`.
    #[cfg(feature = "proxy")]
    pub(crate) fn carry_folds(&self, later: &State, cut: Seq) -> Decided<()> {
        let mut batch = Batch::new(self);
        carry::folds(&mut batch, later, cut)?;
        Ok((batch.events, ()))
    }
}

fn append(batch: &mut Batch, arrival: Arrival) -> Result<(), Error> {
    if batch.state().begins_turn(&arrival.message) {
        batch.end_turn(TurnOutcome::Ended)?;
        return batch.add(batch.engine.begin_turn(Some(arrival))?.0);
    }
    if arrival.source == Source::User {
        open_turn(batch)?;
    }
    batch.add(batch.engine.append(arrival)?.0)
}

/// Logs the whole result for recall, and has the client's excerpt sent in its place.
fn append_cut_off(batch: &mut Batch, whole: Message, excerpt: Message) -> Result<(), Error> {
    let original = batch.state().next;
    let shown = Shown::As(excerpt.fingerprint());
    batch.add(batch.engine.append(Arrival { shown, ..Arrival::by_role(whole, None) })?.0)?;
    let excerpt = batch.state().scrubbed(&excerpt)?.unwrap_or(excerpt);
    let (position, item) = (batch.state().surface.len() - 1, batch.engine.cx().sizer.item(excerpt));
    batch.add(vec![EventKind::Replacement { original, position, rewrite: Rewrite::Pruned, item }])
}

/// Whether a request has anything that the client did not send, or lacks anything that it did.
fn differs_from_client(state: &State) -> bool {
    let offers_tools =
        state.header.as_ref().is_some_and(|header| header.relay.is_none() && !header.model_tools.is_empty());
    offers_tools || state.pins.iter().any(|pin| pin.quoted) || state.is_folded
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
