//! The views and edits of files that the model is likeliest to need again.

use std::collections::{HashMap, HashSet};

use super::survey::Survey;
use crate::{
    model::{Role, files},
    render::pairing::Place,
    settings::Policy,
};

/// A view with less than this share of its text to itself has been superseded.
const LEAST_NOVELTY: f64 = 0.1;
/// Up to this staleness, about ten steps, a file is still being worked on.
const IN_HAND: f64 = 20.0;

/// A call that shows or changes a file, and its result.
pub(crate) struct Use {
    pub(crate) call: Place,
    pub(crate) result: Place,
}

/// The tokens that the working set may take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Budget {
    pub(crate) usual: u64,
    /// With a file in hand that is too large for the usual budget. Without it the next edit would be blind.
    stretched: u64,
}

impl Budget {
    pub(crate) fn at_most(self, tokens: u64) -> Self {
        Self { usual: self.usual.min(tokens), stretched: self.stretched.min(tokens) }
    }

    fn spend(&mut self, tokens: u64, in_hand: bool) -> bool {
        let fits = tokens <= if in_hand { self.stretched } else { self.usual };
        if fits {
            *self = Self { usual: self.usual.saturating_sub(tokens), stretched: self.stretched - tokens };
        }
        fits
    }
}

impl Survey<'_> {
    /// An agent's files do not grow with its window, so the setting is a number of tokens. A small
    /// window must still leave most of its room to new work.
    pub(crate) fn working_budget(&self, policy: &Policy) -> Budget {
        let state = self.state;
        if !policy.settings.masking {
            return Budget::default();
        }
        let room = state.estimate_within(state.threshold().unwrap_or(u64::MAX)).saturating_sub(state.fixed());
        let usual = state.unscale(policy.settings.working_set_tokens).min(room / 5 * 2);
        Budget { usual, stretched: usual.saturating_mul(2).min(room / 5 * 3) }
    }

    /// The best of the views and edits before `end` that fit `budget`, best first.
    ///
    /// One is the less likely to be needed the older it is, the longer its file has lain untouched,
    /// and the more of its lines a later one repeats.
    pub(crate) fn working_set(&self, end: usize, mut budget: Budget) -> Vec<Use> {
        let (mut touched, mut later_lines, mut ranked) = (HashMap::new(), HashSet::new(), Vec::new());
        let replies = self.nodes().iter().enumerate().rev().filter(|(_, node)| node.role() == Role::Assistant);
        for (age, (node, reply)) in (1u32..).zip(replies) {
            for (part, (tool, result)) in reply.item.tools().iter().zip(self.pairing.partners(node)).enumerate().rev() {
                let (Some(files), Some(result)) = (&tool.files, *result) else { continue };
                let untouched = files.paths.iter().map(|path| *touched.entry(files::key(path)).or_insert(age)).min();
                let used = Use { call: Place { node, part }, result };
                let shown = if files.edits { used.call } else { used.result };
                let novelty = novelty(self.nodes()[shown.node].item.lines(shown.part), &mut later_lines);
                if result.node < end && novelty >= LEAST_NOVELTY {
                    ranked.push((f64::from(age + untouched.unwrap_or(age)) / novelty, used));
                }
            }
        }
        ranked.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        ranked.retain(|(staleness, used)| budget.spend(self.tokens_of(used), *staleness <= IN_HAND));
        ranked.into_iter().map(|(_, used)| used).collect()
    }

    /// What keeping a use takes: the call, the result, and its share of the reply's other words.
    fn tokens_of(&self, used: &Use) -> u64 {
        let reply = &self.nodes()[used.call.node];
        let around = reply.sent_tokens().saturating_sub(reply.item.tools().iter().map(|part| part.tokens).sum());
        self.part_tokens(used.call) + self.part_tokens(used.result) + around / reply.item.tools().len() as u64
    }
}

/// The share of `lines`, by length, that is not in `seen`. They are then added to it.
fn novelty(lines: &[files::Line], seen: &mut HashSet<files::Line>) -> f64 {
    let (mut novel, mut all) = (0.0, 0.0_f64);
    for line in lines {
        all += f64::from(line.bytes);
        novel += if seen.contains(line) { 0.0 } else { f64::from(line.bytes) };
    }
    seen.extend(lines);
    novel / all.max(1.0)
}
