//! The events by which a user steers compaction: pins and undo.

use std::collections::HashMap;

use crate::{
    limits,
    log::{Event, EventKind, Node, State},
    meter::Sizer,
    model::{Error, Seq},
    settings::Preset,
    wire::Message,
};

const PIN_LABEL: &str = "[Pinned]";

/// What is to be pinned.
pub(crate) enum Pin {
    Text(String),
    Message(Seq, Message),
}

impl Pin {
    /// The pin's id, and the event that makes it unless it is pinned already.
    pub(crate) fn decide(self, state: &State, sizer: &Sizer) -> Result<(Vec<EventKind>, Seq), Error> {
        let (message, quoted) = match self {
            Self::Text(text) if text.trim().is_empty() => return Err(Error::EmptyText),
            Self::Text(text) => (None, Message::user(format!("{PIN_LABEL}\n{text}"))),
            Self::Message(seq, message) => (Some(seq), message.quoted(PIN_LABEL)),
        };
        limits::MESSAGE_BYTES.check(quoted.json().len())?;
        if let Some(pin) = state.pins.iter().find(|pin| pin.item.message == quoted) {
            return Ok((Vec::new(), pin.id));
        }
        let item = sizer.item(quoted);
        if let Some((window, limit)) = state.window().zip(state.limit()) {
            let scale = |estimate| state.meter.scale(state.preset(), estimate);
            let tokens = scale(item.tokens + state.pins.iter().map(|pin| pin.item.tokens).sum::<u64>());
            // However large their share, pins leave the conversation half of what the header does.
            let allowed = ((window as f64 * sizer.settings.pin_ratio) as u64)
                .min(limit.saturating_sub(scale(state.lead.tokens)) / 2);
            if tokens > allowed {
                return Err(Error::PinsTooLarge { tokens, allowed });
            }
        }
        Ok((vec![EventKind::Pin { message, item }], state.next))
    }
}

impl State {
    /// The checkpoint of the latest compaction that has not been undone.
    pub(crate) fn latest_checkpoint(&self) -> Result<&Node, Error> {
        self.surface
            .iter()
            .filter(|node| node.summary.is_some())
            .max_by_key(|node| node.original)
            .ok_or(Error::NothingToUndo)
    }

    /// The event that undoes the latest compaction, given the state just `before` its summary.
    pub(crate) fn undo(&self, before: &State, force: bool) -> Result<(Vec<EventKind>, Seq), Error> {
        if self.lock.is_some() {
            return Err(Error::Busy);
        }
        let summary = self
            .latest_checkpoint()?
            .summary
            .as_ref()
            .filter(|summary| before.lock == Some(summary.compaction))
            .ok_or(Error::Changed)?;
        let position = |seq| before.surface.iter().position(|node| node.seq == seq).ok_or(Error::Changed);
        // Nodes of the span that stayed on the surface keep the form that they have now.
        let current: HashMap<Seq, &Node> = self.surface.iter().map(|node| (node.original, node)).collect();
        let span = before.surface.get(position(summary.range.0)?..=position(summary.range.1)?).ok_or(Error::Changed)?;
        let nodes = span.iter().map(|node| current.get(&node.original).copied().unwrap_or(node).clone()).collect();
        let event =
            Event { seq: self.next, time_ms: 0, kind: EventKind::Undo { compaction: summary.compaction, nodes } };

        let mut after = self.clone();
        after.apply(&event).map_err(|_| Error::Changed)?;
        let fits = if after.preset() == Preset::Default { after.fits() } else { !after.is_over() };
        if !fits && !force {
            return Err(Error::UndoTooLarge { tokens: after.tokens(), limit: after.limit().unwrap_or(0) });
        }
        Ok((vec![event.kind], summary.compaction))
    }
}
