//! The summaries that an agent makes for itself, when nothing else keeps its history inside the window.

use super::calls::StepCall;
use crate::model::tuning::cost::*;

#[derive(Default)]
pub(super) struct AgentAlone {
    /// For each of its summaries: the whole history at the step before, and how much of that has left the prompt.
    summaries: Vec<(u64, u64)>,
    last_whole: u64,
    last_recorded: u64,
}

/// What the agent would have sent at one step.
pub(super) struct OwnPrompt {
    pub(super) tokens: u64,
    /// The length of a summary that it would have made first.
    pub(super) new_summary: Option<u64>,
    /// Whether the prompt is the whole history.
    pub(super) is_whole: bool,
}

impl AgentAlone {
    /// A replayed log shows where the agent summarized: its prompt falls sharply. Otherwise it is taken to do so near
    /// the end of its window.
    pub(super) fn prompt(&mut self, step: &StepCall) -> OwnPrompt {
        let whole = step.whole.unwrap_or(step.prompt);
        // A rewind takes back the summaries that followed.
        self.summaries.retain(|(summarized, _)| *summarized <= whole);
        let mut tokens = whole.saturating_sub(self.summaries.last().map_or(0, |(_, left)| *left));
        let length = OWN_SUMMARY_WINDOW.of(step.window.unwrap_or(u64::MAX)).min(LONGEST_OWN_SUMMARY.0);

        let recorded = step.replayed.usage.map(|usage| usage.prompt_tokens).filter(|tokens| *tokens > 0);
        let fallen = recorded.filter(|recorded| *recorded < OWN_SUMMARY_FALL.of(self.last_recorded.min(tokens)));
        let limit = step.window.map(|window| match recorded {
            Some(_) => window,
            None => OWN_SUMMARY_AT.of(window).min(window.saturating_sub(step.cap)),
        });
        let is_full = step.whole.is_some() && limit.is_some_and(|limit| tokens > limit);
        let fresh_start = step.fixed.saturating_add(length).saturating_add(whole.saturating_sub(self.last_whole));
        let smaller = fallen.or(is_full.then_some(fresh_start)).filter(|smaller| *smaller < tokens);
        if let Some(smaller) = smaller {
            self.summaries.push((self.last_whole.min(whole), whole - smaller));
            tokens = smaller;
        }
        (self.last_whole, self.last_recorded) = (whole, recorded.unwrap_or(self.last_recorded));
        OwnPrompt { tokens, new_summary: smaller.map(|_| length), is_whole: self.summaries.is_empty() }
    }
}
