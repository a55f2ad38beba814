//! A transcript in the order that a preset needs.

use std::collections::HashMap;

use super::{Transcript, TranscriptEntry};
use crate::{model::Role, policy, settings::Preset, wire::Message};

const STAND_IN: &str = "Interrupted.";

impl Transcript {
    /// The entries as a host under this preset would have logged them.
    ///
    /// The `reference` preset repairs no request, because the agent loop that it was made for answers
    /// every call before the next step. So results move up to their calls, a call with none gets an
    /// injected stand-in, and a result with no call is left out.
    pub fn entries_for(&self, preset: Preset) -> Vec<TranscriptEntry> {
        if policy::of(preset).behaviour().repairs_requests { self.entries().to_vec() } else { paired(self.entries()) }
    }
}

fn paired(entries: &[TranscriptEntry]) -> Vec<TranscriptEntry> {
    // From the end, so that a result goes to the latest reply before it that used its id.
    let mut unclaimed: HashMap<&str, Vec<usize>> = HashMap::new();
    let mut claimed = vec![false; entries.len()];
    let mut reversed = Vec::new();
    for (position, entry) in entries.iter().enumerate().rev() {
        if entry.message.role() == Role::Tool {
            entry.message.answers().for_each(|id| unclaimed.entry(id).or_default().push(position));
            continue;
        }
        let mut results = Vec::new();
        let mut stand_ins = Vec::new();
        for id in entry.message.call_ids() {
            match unclaimed.get_mut(&**id).and_then(Vec::pop) {
                // One message can hold the results of several calls.
                Some(result) if claimed[result] => {}
                Some(result) => {
                    claimed[result] = true;
                    results.push(result);
                }
                None => {
                    let message = Message::tool_error(entry.message.api().unwrap_or_default(), id, STAND_IN);
                    stand_ins.push(TranscriptEntry { message, injected: true, ..entry.clone() });
                }
            }
        }
        results.sort_unstable();
        reversed.extend(results.into_iter().rev().map(|result| entries[result].clone()));
        reversed.extend(stand_ins.into_iter().rev());
        reversed.push(entry.clone());
    }
    reversed.reverse();
    reversed
}
