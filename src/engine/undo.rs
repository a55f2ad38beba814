//! Undoing a compaction.

use std::collections::HashMap;

use crate::{
    log::{Event, EventKind, Node, State},
    model::{Error, Seq},
};

/// The event that undoes the latest compaction, given the state just `before` its summary, and its id.
pub(super) fn event(now: &State, before: &State) -> Result<(Event, Seq), Error> {
    if now.lock.is_some() {
        return Err(Error::Busy);
    }
    let checkpoint = now.latest_checkpoint().ok_or(Error::NothingToUndo)?;
    let summary = checkpoint.summary.as_ref().filter(|summary| before.lock == Some(summary.compaction));
    let summary = summary.ok_or(Error::Changed)?;
    let position = |seq| before.surface.iter().position(|node| node.seq == seq).ok_or(Error::Changed);
    let span = before.surface.get(position(summary.range.0)?..=position(summary.range.1)?).ok_or(Error::Changed)?;
    // Nodes of the span that stayed on the surface keep the form that they have now.
    let current: HashMap<Seq, &Node> = now.surface.iter().map(|node| (node.original, node)).collect();
    let nodes = span.iter().map(|node| current.get(&node.original).copied().unwrap_or(node).clone()).collect();
    let kind = EventKind::Undo { compaction: summary.compaction, nodes };
    Ok((Event::new(now.next, 0, kind), summary.compaction))
}
