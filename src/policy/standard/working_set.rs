//! The working set: the views and edits of files that the model is likeliest to need again.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use super::outline::Outline;
use crate::{
    meter::Context,
    model::{
        Estimate, Role, Tokens,
        files::{FileIds, Line},
        tuning::mask::*,
    },
    render::pairing::Place,
};

/// A call that shows or changes a file, and its result.
pub(super) struct Use {
    pub(super) call: Place,
    pub(super) result: Place,
}

struct Ranked {
    used: Use,
    size: Estimate,
    staleness: f64,
    just_read: bool,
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
        let usual = wanted.min(share(tuning.working_set_room, spare));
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

/// The best of the views and edits before `end` that fit `budget`, best first.
///
/// One is the staler the older it is, the longer its file has lain untouched, and the more of its
/// lines a later one repeats. The fresh and small are best. After those come the other views that were just read,
/// newest first: a model that loses them before it has used them reads in circles.
pub(super) fn choose(outline: &Outline, end: usize, mut budget: Budget) -> Vec<Use> {
    let nodes = outline.nodes();
    let mut ids = FileIds::default();
    let mut last_touched = HashMap::new();
    let mut later_lines = HashSet::new();
    let mut ranked = Vec::new();
    // The steps since, other than those that only read.
    let mut other_steps = 0;
    let replies = nodes.iter().enumerate().rev().filter(|(_, node)| node.role() == Role::Assistant);
    for (age, (node, reply)) in (1u32..).zip(replies) {
        for (part, (call, result)) in reply.item.tools().iter().zip(outline.pairing.partners(node)).enumerate().rev() {
            let (Some(files), Some(result)) = (&call.files, *result) else { continue };
            let untouched = files.paths.iter().map(|path| *last_touched.entry(ids.number(path)).or_insert(age)).min();
            let used = Use { call: Place { node, part }, result };
            let shown = if files.edits { used.call } else { used.result };
            let novelty = novelty(nodes[shown.node].item.lines(shown.part), &mut later_lines);
            if result.node < end && novelty >= LEAST_NOVELTY {
                let staleness = f64::from(age + untouched.unwrap_or(age)) / novelty;
                let just_read = !files.edits && other_steps < JUST_READ_STEPS;
                ranked.push(Ranked { size: size_of(outline, &used), used, staleness, just_read });
            }
        }
        let reads = reply.item.tools().iter().any(|call| call.files.as_ref().is_some_and(|files| !files.edits));
        other_steps += u32::from(!reads);
    }
    ranked.sort_by(|one, other| one.rank().total_cmp(&other.rank()));
    let fits = |one: &Ranked| budget.spend(one.size, one.staleness <= IN_USE_STALENESS);
    let (mut chosen, mut others): (Vec<_>, Vec<_>) = ranked.into_iter().partition(fits);
    others.sort_by_key(|one| Reverse(one.used.call.node));
    for one in others.into_iter().filter(|one| one.just_read) {
        if one.size <= budget.most {
            budget.most -= one.size;
            chosen.push(one);
        }
    }
    chosen.into_iter().map(|one| one.used).collect()
}

/// What keeping a use takes: the call, the result, and its share of the reply's other words.
fn size_of(outline: &Outline, used: &Use) -> Estimate {
    let reply = &outline.nodes()[used.call.node];
    let other_words = reply.sent_size() - reply.item.tools_size();
    outline.part_size(used.call) + outline.part_size(used.result) + other_words / reply.item.tools().len() as u64
}

/// The share of `lines`, by length, that is not in `seen`. They are then added to it.
fn novelty(lines: &[Line], seen: &mut HashSet<Line>) -> f64 {
    let bytes = |line: &Line| f64::from(line.bytes);
    let all: f64 = lines.iter().map(bytes).sum();
    let novel: f64 = lines.iter().filter(|line| !seen.contains(line)).map(bytes).sum();
    seen.extend(lines);
    novel / all.max(1.0)
}
