//! The guidance that still applies: answers, plans, skills, found tools and open tasks.
//!
//! It stays where it is, in the role that it has. No checkpoint quotes it, since it came through a tool.

use std::cmp::Reverse;

use super::outline::Outline;
use crate::{
    log::{Guidance, Source, Speaker},
    model::{
        Estimate, Role, Seq,
        tuning::{guidance::*, words::BARE_ANSWER},
    },
    render::pairing::Place,
    wire::Piece,
};

/// One piece of guidance.
pub(super) struct Guide {
    pub(super) kind: Guidance,
    pub(super) position: usize,
    /// Its call and result. There are none if it is the node's own text.
    pub(super) places: Vec<Place>,
    size: Estimate,
}

/// What applies and fits the budget: in the order of [`Guidance`], and of one kind the newest first.
pub(super) fn choose(outline: &Outline) -> Vec<Guide> {
    let cx = outline.cx;
    let mut guides = all(outline);
    if guides.is_empty() {
        return guides;
    }
    guides.sort_by_key(|guide| (guide.kind, Reverse(guide.position)));

    let skills_from = skills_apply_from(outline);
    let has_open_task = cx.state.todos.iter().flat_map(|(_, items)| items).any(|item| !item.is_completed());
    let mut has_approved_plan = false;
    let mut left = cx.share_of_window(MOST_WINDOW).min(MOST_ROOM.of(cx.room_within(cx.meter.limit())));
    guides.retain(|guide| {
        let applies = match guide.kind {
            Guidance::FoundTools | Guidance::Answer => true,
            Guidance::Plan => !has_approved_plan,
            Guidance::Skill => outline.nodes()[guide.position].original >= skills_from,
            Guidance::Task => has_open_task,
            Guidance::Unknown => false,
        };
        has_approved_plan |= guide.kind == Guidance::Plan && !was_refused(outline, guide);
        let stays = applies && guide.size <= left;
        if stays {
            left -= guide.size;
        }
        stays
    });
    guides
}

fn all(outline: &Outline) -> Vec<Guide> {
    let mut guides = Vec::new();
    for (position, node) in outline.nodes().iter().enumerate() {
        if let Some(kind) = node.item.guidance() {
            guides.push(Guide { kind, position, places: Vec::new(), size: node.item.piece_size(Piece::Body) });
        }
        for (part, (tool, partner)) in node.item.tools().iter().zip(outline.pairing.partners(position)).enumerate() {
            let Some(kind) = tool.guidance.filter(|_| !tool.masked) else { continue };
            let mut places = vec![Place { node: position, part }];
            if node.role() == Role::Assistant {
                places.extend(*partner);
            }
            let size = places.iter().map(|place| outline.part_size(*place)).sum();
            guides.push(Guide { kind, position, places, size });
        }
    }
    guides
}

/// A result that says that the user stopped the call counts as their answer.
fn was_refused(outline: &Outline, plan: &Guide) -> bool {
    plan.places
        .iter()
        .filter_map(|place| outline.part(*place))
        .any(|part| part.failed || part.guidance == Some(Guidance::Answer))
}

/// A skill that was loaded before this seq has lapsed, as the user has asked for other things since.
fn skills_apply_from(outline: &Outline) -> Seq {
    let mut requests = Vec::new();
    for node in outline.nodes() {
        if node.source == Source::User && node.item.guidance().is_none() {
            requests.push((node.original, node.item.piece_size(Piece::Body)));
        }
        let quotes = node.item.quotes().into_iter().flat_map(|quotes| &quotes.kept);
        requests.extend(quotes.filter(|quote| quote.speaker == Speaker::User).map(|quote| (quote.seq, quote.size)));
    }
    requests.retain(|(_, size)| *size > BARE_ANSWER);
    requests.sort_unstable();
    requests.iter().nth_back(SKILL_REQUESTS - 1).map_or(0, |(seq, _)| *seq)
}
