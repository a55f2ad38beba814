//! The working set: the views and edits of files that the model is likeliest to need again.

use std::cmp::Reverse;

use super::{
    outline::{Outline, Use},
    thinking, unfinished,
};
use crate::{
    log::Node,
    meter::Context,
    model::{
        Estimate, Role, Tokens,
        files::{FileIds, Line},
        hash::{FastMap, FastSet},
        tuning::mask::*,
    },
    render::pairing::Place,
};

struct Ranked {
    used: Use,
    size: Estimate,
    staleness: f64,
    just_read: bool,
    /// Whether it was just read, or shows a file that was just edited.
    in_hand: bool,
}

impl Ranked {
    /// Lower is better. A large view is likelier to be quoted than a small one, but far less so for each token.
    fn rank(&self) -> f64 {
        self.staleness * self.size.as_f64().sqrt()
    }
}

/// What the working set may take.
#[derive(Clone, Copy, Default)]
pub(super) struct Budget {
    pub(super) usual: Estimate,
    /// With a file in use that is too large for the usual budget.
    stretched: Estimate,
    /// With all that was just read.
    most: Estimate,
}

impl Budget {
    /// An agent's files do not grow with its window, so the setting is a number of tokens.
    pub(super) fn of(cx: Context) -> Self {
        if !cx.settings.masking || cx.settings.working_set_tokens == 0 {
            return Self::default();
        }
        let room = cx.room_within(cx.meter.threshold());
        let tuning = cx.settings.tuning;
        let share = |ratio: f64, whole: Estimate| Estimate((whole.as_f64() * ratio) as u64);
        let wanted = cx.meter.unscale(Tokens(cx.settings.working_set_tokens));
        let spare = room - cx.meter.unscale(Tokens(tuning.reserved_tokens));
        let growth = tuning.editing_growth * (share_of_edits(&cx.state.surface) / tuning.busy_editing).min(1.0);
        let usual = share(1.0 + growth, wanted).min(share(tuning.working_set_room, spare));
        let stretched = (wanted * STRETCH).min(share(tuning.in_use_room, room)).max(usual);
        Self { usual, stretched, most: JUST_READ_ROOM.of(room) }
    }

    pub(super) fn at_most(self, size: Estimate) -> Self {
        Self { usual: self.usual.min(size), stretched: self.stretched.min(size), most: self.most.min(size) }
    }

    /// Takes `size` from the budget, if it has that much.
    fn spend(&mut self, size: Estimate, in_use: bool) -> bool {
        let fits = size <= if in_use { self.stretched } else { self.usual };
        if fits {
            self.usual -= size;
            self.stretched -= size;
            self.most -= size;
        }
        fits
    }
}

/// The share of the calls that change files.
fn share_of_edits(nodes: &[Node]) -> f64 {
    let calls = || nodes.iter().filter(|node| node.role() == Role::Assistant).flat_map(|node| node.item.tools());
    let edits = calls().filter(|call| call.files.as_ref().is_some_and(|files| files.edits));
    edits.count() as f64 / calls().count().max(1) as f64
}

/// The open failures and the best of the views and edits before `end` that fit `budget`, best first.
///
/// One is the staler the older it is, the longer its file has lain untouched, and the more of its
/// lines a later one repeats. The fresh and small are best. After those come the others that were just read or
/// edited, newest first: a model that loses them before it has used them reads in circles.
pub(super) fn choose(outline: &Outline, end: usize, mut budget: Budget) -> Vec<Use> {
    let nodes = outline.nodes();
    let mut ids = FileIds::default();
    let mut last_touched = FastMap::default();
    let mut later_lines = FastSet::default();
    let mut just_edited = FastSet::default();
    let mut ranked = Vec::new();
    // The steps since, other than those that only read.
    let mut other_steps = 0;
    let replies = nodes.iter().enumerate().rev().filter(|(_, node)| node.role() == Role::Assistant);
    for (age, (node, reply)) in (1u32..).zip(replies) {
        for (part, (call, result)) in reply.item.tools().iter().zip(outline.pairing.partners(node)).enumerate().rev() {
            let (Some(files), Some(result)) = (&call.files, *result) else { continue };
            let untouched = files.paths.iter().map(|path| *last_touched.entry(ids.number(path)).or_insert(age)).min();
            let used = Use { call: Place { node, part }, result };
            if files.edits && age <= JUST_EDITED_STEPS {
                just_edited.extend(files.paths.iter().map(|path| ids.number(path)));
            }
            let was_just_edited = files.paths.iter().any(|path| just_edited.contains(&ids.number(path)));
            let shown = if files.edits { used.call } else { used.result };
            let novelty = novelty(nodes[shown.node].item.lines(shown.part), &mut later_lines);
            if result.node < end && novelty >= LEAST_NOVELTY {
                let staleness = f64::from(age + untouched.unwrap_or(age)) / novelty;
                let just_read = !files.edits && other_steps < JUST_READ_STEPS;
                let in_hand = just_read || (!files.edits && was_just_edited);
                ranked.push(Ranked { size: size_of(outline, &used), used, staleness, just_read, in_hand });
            }
        }
        let reads = reply.item.tools().iter().any(|call| call.files.as_ref().is_some_and(|files| !files.edits));
        other_steps += u32::from(!reads);
    }
    let mut failures = unfinished::failures(outline);
    // The latest may take whatever it needs. The others are likelier to have been dealt with.
    let mut allowed = [budget.most].into_iter();
    failures.retain(|failure| {
        let size = size_of(outline, failure);
        let fits = size <= allowed.next().unwrap_or(budget.usual / MOST_FAILURES as u64) && failure.result.node < end;
        budget = budget.at_most(budget.most - if fits { size } else { Estimate::ZERO });
        fits
    });
    let for_reading = LEFT_FOR_READING.of(budget.most);
    ranked.sort_by(|one, other| one.rank().total_cmp(&other.rank()));
    let fits = |one: &Ranked| budget.spend(one.size, one.staleness <= IN_USE_STALENESS);
    let (mut chosen, mut others): (Vec<_>, Vec<_>) = ranked.into_iter().partition(fits);
    others.sort_by_key(|one| Reverse(one.used.call.node));
    for one in others.into_iter().filter(|one| one.in_hand) {
        if one.size + if one.just_read { Estimate::ZERO } else { for_reading } <= budget.most {
            budget.most -= one.size;
            chosen.push(one);
        }
    }
    // Under pressure they are given up from the end.
    chosen.sort_by_key(|one| !one.in_hand);
    failures.into_iter().chain(chosen.into_iter().map(|one| one.used)).collect()
}

/// What keeping a use takes: the call, the result, and its share of the reply's other words.
fn size_of(outline: &Outline, used: &Use) -> Estimate {
    let reply = &outline.nodes()[used.call.node];
    let other_words = reply.sent_size() - reply.item.tools_size() - thinking::voided(&outline.cx.state.surface, reply);
    outline.part_size(used.call) + outline.part_size(used.result) + other_words / reply.item.tools().len() as u64
}

/// The share of `lines`, by length, that is not in `seen`. They are then added to it.
fn novelty(lines: &[Line], seen: &mut FastSet<Line>) -> f64 {
    let bytes = |line: &Line| f64::from(line.bytes);
    let all: f64 = lines.iter().map(bytes).sum();
    let novel: f64 = lines.iter().filter(|line| !seen.contains(line)).map(bytes).sum();
    seen.extend(lines);
    novel / all.max(1.0)
}
