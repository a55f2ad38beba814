//! Smaller copies of messages, as the pruner proposes them and as the session logs them.

use std::collections::BTreeMap;

use crate::{
    log::{EventKind, Item, Remedy, Rewrite, State},
    meter::Context,
    model::{Estimate, Seq},
};

/// A way to make messages smaller.
pub(crate) trait Rewriter: Send + Sync {
    fn kind(&self) -> Rewrite;

    /// The copies, by position. Making them takes parsing and counting.
    fn copies(&self, cx: Context) -> BTreeMap<usize, Item>;
}

/// Copies to put on the surface.
pub(crate) struct Proposal {
    pub(crate) rewrite: Rewrite,
    copies: Vec<Smaller>,
}

struct Smaller {
    position: usize,
    /// The seq of the node that it was made from.
    of: Seq,
    item: Item,
}

/// What a proposal came to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rewritten {
    pub(crate) messages: usize,
    pub(crate) freed: Estimate,
}

impl Proposal {
    pub(crate) fn of(rewriter: &dyn Rewriter, cx: Context) -> Self {
        let smaller = |(position, item)| Smaller { position, of: cx.state.surface[position].seq, item };
        Self { rewrite: rewriter.kind(), copies: rewriter.copies(cx).into_iter().map(smaller).collect() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    /// What to log. A copy of a node that has changed or been pinned meanwhile is dropped.
    pub(crate) fn into_events(self, state: &State) -> (Vec<EventKind>, Rewritten) {
        let rewrite = self.rewrite;
        let mut events = Vec::new();
        let mut done = Rewritten::default();
        for Smaller { position, of, item } in self.copies {
            let unchanged = state.surface.get(position).filter(|node| node.seq == of && !state.is_pinned(node));
            let Some(node) = unchanged else { continue };
            done.messages += 1;
            done.freed += node.item.size() - item.size();
            if rewrite == Rewrite::Pruned {
                events.push(EventKind::Prune { original: node.original, tokens: node.item.tokens });
            }
            events.push(EventKind::Replacement { original: node.original, position, rewrite, item });
        }
        if done.messages > 0 {
            let batch = Remedy::Rewrote { rewrite, messages: done.messages, freed: done.freed.0 };
            events.insert(0, EventKind::Remedy(batch));
        }
        (events, done)
    }
}
