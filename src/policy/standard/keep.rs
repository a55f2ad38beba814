//! What stays on the surface although it is in a summary's span.

use std::ops::Range;

use super::{
    guidance, notices,
    outline::Outline,
    speakers, unfinished, words,
    working_set::{self, Budget},
};
use crate::{
    log::{Guidance, Node, Source},
    model::{
        Estimate,
        tuning::guidance::{JOB_ROOM, NOTICES_ROOM},
    },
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
    left -= notices::keep(outline, left.min(NOTICES_ROOM.of(room)), &mut stays);
    // The checkpoint has the todo list.
    let guides = guidance::choose(outline).into_iter().filter(|guide| guide.kind != Guidance::Task);
    let jobs = unfinished::jobs(outline).into_iter().map(|job| job.call.node);
    let jobs = jobs.filter(|position| outline.size_to_keep(*position, &stays) <= JOB_ROOM.of(room)).collect::<Vec<_>>();
    for position in guides.map(|guide| guide.position).chain(jobs) {
        let size = outline.size_to_keep(position, &stays);
        if size <= left {
            left -= size;
            stays[outline.group(position)].fill(true);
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
    let latest_words =
        state.surface.iter().rposition(|node| node.source == Source::User && speakers::has_own_words(node));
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
