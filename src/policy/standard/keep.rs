//! What stays on the surface although it is in a summary's span.

use std::ops::Range;

use super::{
    guidance,
    outline::Outline,
    words,
    working_set::{self, Budget},
};
use crate::{
    log::{Guidance, Node, Source},
    model::Estimate,
    policy::span::{self, Keep},
};

/// For each node of the surface, whether it would still be there once `span` is summarized.
pub(super) fn staying(outline: &Outline, span: &Range<usize>, keep: Keep) -> Vec<bool> {
    let cx = outline.cx;
    let mut stays = span::outside(cx.state, span);
    keep_request(outline, span, keep, &mut stays);
    if keep == Keep::LatestWords {
        return stays;
    }
    let room = cx.room_within(cx.meter.limit());
    // Room is left for a summary of twice the usual size.
    let checkpoint = span::usual_checkpoint(cx) * 2 + words::expected_size(cx, &stays);
    let taken = |stays: &[bool]| span::kept(cx.state, stays).map(Node::sent_size).sum::<Estimate>() + checkpoint;

    // If the newest messages must be cut in any case, giving up guidance would not save them.
    let must_cut = taken(&stays) > room + span::usual_checkpoint(cx);
    let mut left = room - if must_cut { checkpoint } else { taken(&stays) };
    // The checkpoint has the todo list.
    for guide in guidance::choose(outline).into_iter().filter(|guide| guide.kind != Guidance::Task) {
        let group = outline.group(guide.position);
        let size = group.clone().filter(|position| !stays[*position]).map(|at| outline.nodes()[at].sent_size()).sum();
        if size <= left {
            left -= size;
            stays[group].fill(true);
        }
    }
    if keep == Keep::WorkingSet {
        for used in working_set::choose(outline, span.end, Budget::of(cx).at_most(room - taken(&stays))) {
            stays[outline.group(used.call.node)].fill(true);
        }
    }
    stays
}

fn keep_request(outline: &Outline, span: &Range<usize>, keep: Keep, stays: &mut [bool]) {
    let state = outline.cx.state;
    if state.turn.is_none() {
        return;
    }
    // A client may open a turn with a notice of its own. The request is then an earlier message.
    let latest_words = state.surface.iter().rposition(|node| node.source == Source::User && words::has_own_words(node));
    for position in span.clone() {
        let node = &state.surface[position];
        let is_latest = latest_words == Some(position);
        if !is_latest && !state.is_user_request(node) {
            continue;
        }
        let holds_results = !node.message().result_ids().is_empty();
        match keep {
            Keep::LatestWords => stays[position] = is_latest && !holds_results,
            _ if holds_results => stays[outline.group(position)].fill(true),
            _ => stays[position] = true,
        }
    }
}
