//! What a log's usage tells of what the log leaves out.

use std::sync::Arc;

use super::texts::Counts;
use crate::{
    meter::TokenCounter,
    model::tuning::meter::MAX_DENSITY,
    policy,
    replay::Transcript,
    settings::Settings,
    wire::{DryRun, Header},
};

/// As large as the largest windows.
const MOST_OPENING: u64 = 1 << 20;

pub(super) struct Scale {
    /// The provider's tokens for each of foldlog's, in a text.
    pub(super) density: f64,
    pub(super) dry_run: DryRun,
}

/// A size in foldlog's tokens.
#[derive(Clone, Copy, Default)]
struct Size {
    text: f64,
    /// Images, signed thinking and framing, which no tokenizer counts.
    other: f64,
}

impl Scale {
    pub(super) fn of(transcript: &Transcript, header: &Header, counts: &Arc<Counts>) -> Self {
        let sizer = |counter: Arc<dyn TokenCounter>| policy::sizer(Settings::default().into(), Some(counter));
        let (with_text, without_text) = (sizer(counts.scaled(1.0)), sizer(Arc::new(|_: &str| 0)));
        // Each step's prompt as the provider counted it, and the size of the messages before it.
        let mut prompts = Vec::new();
        let mut size = Size::default();
        for entry in transcript.entries() {
            let reported = entry.usage.map(|usage| usage.prompt_tokens).filter(|tokens| *tokens > 0);
            prompts.extend(reported.map(|tokens| (tokens as f64, size)));
            let other = without_text.item(entry.message.clone()).tokens as f64;
            size.text += with_text.item(entry.message.clone()).tokens as f64 - other;
            size.other += other;
        }
        let growth = prompts.windows(2).map(|pair| {
            let ((earlier, before), (later, after)) = (pair[0], pair[1]);
            (later - earlier - (after.other - before.other), after.text - before.text)
        });
        // Where the two are far apart, the agent compacted or changed its system prompt.
        let usual = growth.filter(|(theirs, ours)| (1.0 / MAX_DENSITY..=MAX_DENSITY).contains(&(theirs / ours)));
        let (theirs, ours) = usual.fold((0.0, 0.0), |sums, step| (sums.0 + step.0, sums.1 + step.1));
        let density = if ours > 0.0 { theirs / ours } else { 1.0 };

        let opening = prompts.first().map_or(0.0, |(theirs, size)| theirs - size.other - size.text * density);
        // The log may be of a larger window, or may begin in mid-conversation. Its messages still need room.
        let opening = (opening as u64).min(header.route.window.map_or(MOST_OPENING, |window| window / 2));
        let opening = opening.min(MOST_OPENING);
        let logged = sizer(counts.scaled(density)).header(header).size.0;
        let usages = transcript.entries().iter().filter_map(|entry| entry.usage);
        let for_an_hour =
            usages.map(|usage| 2.0 * usage.hour_cache_write_tokens as f64 - usage.cache_write_tokens as f64);
        let dry_run = DryRun {
            unlogged_tokens: opening.saturating_sub(logged),
            caches_for_an_hour: for_an_hour.sum::<f64>() > 0.0,
        };
        Self { density, dry_run }
    }
}
