//! The views and edits of files that the model is likeliest to need again.

use std::collections::{HashMap, HashSet};

use super::survey::{Survey, tune};
use crate::{Role, files, pairing::Place, settings::Policy};

/// A view with less than this share of its text to itself has been superseded.
const LEAST_NOVELTY: f64 = 0.1;

/// A call that shows or changes a file, and its result.
pub(super) struct Use {
    pub(super) call: Place,
    pub(super) result: Place,
}

impl Survey<'_> {
    /// The most that the working set may take. An agent's files do not grow with its window, so the
    /// setting is a number of tokens; a small window must still leave most of its room to new work.
    pub(super) fn working_budget(&self, policy: &Policy) -> u64 {
        let state = self.state;
        let room = state.estimate_within(state.threshold().unwrap_or(u64::MAX)).saturating_sub(state.fixed());
        let budget = state.unscale(policy.settings.working_set_tokens.max((state.window().unwrap_or(0) as f64 * tune("WSW", 0.0)) as u64)).min((room as f64 * tune("WS", 0.4)) as u64);
        if policy.settings.masking { budget } else { 0 }
    }

    /// The best of the views and edits before `end` that fit `budget`, best first.
    ///
    /// One is the less likely to be needed the older it is, the longer its file has lain untouched,
    /// and the more of its lines a later one repeats.
    pub(super) fn working_set(&self, end: usize, mut budget: u64) -> Vec<Use> {
        let (mut touched, mut later_lines, mut ranked) = (HashMap::new(), HashSet::new(), Vec::new());
        let replies = self.nodes().iter().enumerate().rev().filter(|(_, node)| node.role() == Role::Assistant);
        for (age, (node, reply)) in (1..).zip(replies) {
            for (part, (tool, result)) in reply.item.tools().iter().zip(self.pairing.partners(node)).enumerate().rev() {
                let (Some(files), Some(result)) = (&tool.files, *result) else { continue };
                let untouched = files.paths.iter().map(|path| *touched.entry(files::key(path)).or_insert(age)).min();
                let used = Use { call: Place { node, part }, result };
                let shown = if files.edits { used.call } else { used.result };
                let novelty = novelty(self.nodes()[shown.node].item.lines(shown.part), &mut later_lines);
                if result.node < end && novelty >= tune("NOV", LEAST_NOVELTY) {
                    let tokens = self.tokens_of(&used);
                    let staleness = (age as f64 * tune("AGE", 1.0) + f64::from(untouched.unwrap_or(age))) / novelty * (tokens as f64).powf(tune("SZ", 0.0));
                    ranked.push((staleness, tokens, used));
                }
            }
        }
        ranked.sort_by(|(one, ..), (other, ..)| one.total_cmp(other));
        let room = self.state.estimate_within(self.state.threshold().unwrap_or(u64::MAX)).saturating_sub(self.state.fixed());
        let mut hard = ((room as f64 * tune("WSH", 0.6)) as u64).min((budget as f64 * tune("HB", 2.0)) as u64).max(budget);
        ranked.retain(|(stale, tokens, _)| {
            let fits = *tokens <= budget || (*tokens <= hard && (budget as f64 >= *tokens as f64 * tune("OV", 1.0) || *stale / (*tokens as f64).powf(tune("SZ", 0.0)) <= tune("HOT", 0.0)));
            let fits = fits && *stale <= tune("ST", 1e18);
            if fits { budget = budget.saturating_sub(*tokens); hard = hard.saturating_sub(*tokens); }
            fits
        });
        ranked.into_iter().map(|(.., used)| used).collect()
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
