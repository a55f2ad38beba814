//! Smaller copies of messages, as the pruner proposes them and as the session logs them.

use std::collections::BTreeMap;

use super::standard::{mask::Batch, shorten};
use crate::{
    log::{EventKind, Item, Remedy, Rewrite, State},
    meter::Sizer,
    model::Seq,
    policy::prune::MARKER,
    settings::Preset,
};

/// What the pruner is asked to work out.
#[derive(Clone, Debug)]
pub(crate) enum Plan {
    /// Prune long results before this position.
    Prune(usize),
    Mask(Batch),
    /// Cut `need` tokens from the surface, so that it fits `room`.
    Shorten {
        need: u64,
        room: u64,
    },
}

/// Copies to put on the surface, each with the position and seq of the node that it was made from.
pub(crate) struct Proposal {
    pub(crate) rewrite: Rewrite,
    copies: Vec<(usize, Seq, Item)>,
}

impl Plan {
    /// Makes the copies, which takes parsing and counting.
    pub(crate) fn propose(&self, state: &State, sizer: &Sizer) -> Proposal {
        let (rewrite, items) = match self {
            Self::Prune(end) => (Rewrite::Pruned, prune(state, *end, sizer)),
            Self::Mask(batch) => (Rewrite::Masked, batch.apply(state, sizer)),
            Self::Shorten { need, room } => (Rewrite::Shortened, shorten::to_fit(state, *need, *room, sizer)),
        };
        Proposal {
            rewrite,
            copies: items.into_iter().map(|(position, item)| (position, state.surface[position].seq, item)).collect(),
        }
    }
}

fn prune(state: &State, end: usize, sizer: &Sizer) -> BTreeMap<usize, Item> {
    let pruner = sizer.settings.pruner.unwrap_or_default();
    let results = state
        .surface
        .iter()
        .enumerate()
        .take(end)
        .filter(|(_, node)| !node.message().result_ids().is_empty() && !state.is_pinned(node));
    let copies = results.filter_map(|(position, node)| {
        let message = match state.preset() {
            Preset::Reference => pruner.prune_with(node.message(), MARKER),
            Preset::Default => pruner.prune_with(
                node.message(),
                &format!("\n\n[Pruned by the system: recall_read seq {}]\n\n", node.original),
            ),
        }?;
        // Under a very low threshold, the marker is all that is left and is itself too long.
        (message != *node.message()).then(|| (position, sizer.edited(&node.item, message)))
    });
    copies.collect()
}

impl Proposal {
    pub(crate) fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    /// What to log. A copy of a node that has changed or been pinned meanwhile is dropped.
    pub(crate) fn into_events(self, state: &State) -> Vec<EventKind> {
        let (rewrite, mut events, mut messages, mut freed) = (self.rewrite, Vec::new(), 0, 0);
        for (position, seq, item) in self.copies {
            let Some(node) = state.surface.get(position).filter(|node| node.seq == seq && !state.is_pinned(node))
            else {
                continue;
            };
            messages += 1;
            freed += node.item.tokens.saturating_sub(item.tokens);
            if rewrite == Rewrite::Pruned {
                events.push(EventKind::Prune { original: node.original, tokens: node.item.tokens });
            }
            events.push(EventKind::Replacement { original: node.original, position, rewrite, item });
        }
        if messages > 0 {
            events.insert(0, EventKind::Remedy(Remedy::Rewrote { rewrite, messages, freed }));
        }
        events
    }
}
