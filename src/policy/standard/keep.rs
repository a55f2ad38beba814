//! What stays on the surface although it is in a summary's span.

use std::ops::Range;

use super::{
    outline::Outline,
    working_set::{self, Budget},
};
use crate::{
    log::Node,
    model::Estimate,
    policy::span::{self, Keep},
};

/// For each node of the surface, whether it would still be there once `span` is summarized.
pub(super) fn staying(outline: &Outline, span: &Range<usize>, keep: Keep) -> Vec<bool> {
    let cx = outline.cx;
    let state = cx.state;
    let mut stays = span::outside(state, span);
    for position in span.clone().filter(|position| state.is_user_request(&state.surface[*position])) {
        let node = &state.surface[position];
        let holds_results = !node.message().result_ids().is_empty();
        match keep {
            Keep::LatestWords => stays[position] = !holds_results && state.user_request.last() == Some(&node.original),
            _ if holds_results => stays[outline.group(position)].fill(true),
            _ => stays[position] = true,
        }
    }
    if keep == Keep::WorkingSet {
        let taken: Estimate = span::kept(state, &stays).map(Node::sent_size).sum();
        // Room is left for a checkpoint of twice the usual size.
        let room = cx.room_within(cx.meter.limit()) - taken - span::usual_checkpoint(cx) * 2;
        for used in working_set::choose(outline, span.end, Budget::of(cx).at_most(room)) {
            stays[outline.group(used.call.node)].fill(true);
        }
    }
    stays
}
