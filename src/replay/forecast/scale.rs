//! What a log's usage tells of what the log leaves out.

use super::texts::Texts;
use crate::{
    model::{Estimate, tuning::meter::MAX_DENSITY},
    replay::Transcript,
    wire::Header,
};

pub(super) struct Scale {
    /// The provider's tokens for each of foldlog's.
    pub(super) density: f64,
    /// The system prompt and tools that were sent, and that the header lacks.
    unlogged: Estimate,
}

impl Scale {
    pub(super) fn of(transcript: &Transcript, header: &Header, texts: &Texts) -> Self {
        // Each step's prompt as the provider counted it, and as foldlog counts the messages before it.
        let mut prompts = Vec::new();
        let mut counted = Estimate::ZERO;
        for entry in transcript.entries() {
            let reported = entry.usage.map(|usage| usage.prompt_tokens).filter(|tokens| *tokens > 0);
            prompts.extend(reported.map(|tokens| (tokens as f64, counted.as_f64())));
            counted += texts.of(&entry.message).size;
        }
        let growth = prompts.windows(2).map(|pair| (pair[1].0 - pair[0].0, pair[1].1 - pair[0].1));
        // Where the two are far apart, the agent compacted or changed its system prompt.
        let usual = growth.filter(|(theirs, ours)| (1.0 / MAX_DENSITY..=MAX_DENSITY).contains(&(theirs / ours)));
        let (theirs, ours) = usual.fold((0.0, 0.0), |sums, step| (sums.0 + step.0, sums.1 + step.1));
        let density = if ours > 0.0 { theirs / ours } else { 1.0 };

        let opening = prompts.first().map_or(0.0, |(theirs, ours)| theirs / density - ours);
        // Usage is outside input, and no system prompt was larger than the window.
        let opening =
            Estimate(opening as u64).min(Estimate(header.route.window.unwrap_or(MOST_OPENING).min(MOST_OPENING)));
        Self { density, unlogged: opening - texts.sizer.header(header).size }
    }

    /// `header` with filler in place of what it lacks.
    pub(super) fn filled(&self, header: Header) -> Header {
        if self.unlogged == Estimate::ZERO { header } else { header.system(filler(self.unlogged)) }
    }
}

/// As large as the largest windows.
const MOST_OPENING: u64 = 1 << 20;

/// Text of this size that says nothing.
pub(super) fn filler(size: Estimate) -> String {
    " word".repeat(size.0 as usize)
}
