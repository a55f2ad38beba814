//! The default preset's decision before a step: a ladder of remedies, tried from the mildest on.

use std::{ops::Range, sync::Arc};

use super::{
    Standard,
    mask::MaskBatch,
    outline::Outline,
    shorten::{self, Shorten},
    step::{Step, least_batch},
    thinking,
    unload::{self, Unload},
    words,
    working_set::Budget,
};
use crate::{
    log::{Remedy, State, Trigger},
    meter::Context,
    model::{
        Error, Estimate, Tokens,
        hash::FastSet,
        tuning::{ladder::*, meter::LEAST_ROOM, summary::LEAST_SPAN},
    },
    policy::{
        decision::{Availability, BackgroundSummary, Move, Order, Planner, SummarizerStatus, Timing},
        prune::Prune,
        span::Keep,
    },
};

pub(super) struct Ladder {
    /// Whether it runs after a refusal, which is then the trigger of every summary.
    after_overflow: bool,
    used: RemedyCounts,
}

/// How often this step has used each remedy.
#[derive(Default)]
struct RemedyCounts {
    /// Commits of a background summary that was ready.
    commits: Tries,
    prunings: Tries,
    /// Maskings and summaries while the request fits.
    saving_maskings: Tries,
    saving_summaries: Tries,
    /// The rest are for a request that does not.
    unloadings: Tries,
    maskings: Tries,
    waits: Tries,
    summaries: Tries,
    digests: Tries,
    shortenings: Tries,
    full_folds: Tries,
}

#[derive(Clone, Copy, Default)]
struct Tries(u8);

impl Tries {
    /// Uses one of `most` tries, if one is left.
    fn take(&mut self, most: u8) -> bool {
        let is_left = self.0 < most;
        self.0 += u8::from(is_left);
        is_left
    }
}

/// Whether the ladder would say to send without looking at the messages.
pub(super) fn is_calm(cx: Context, summarizer: SummarizerStatus) -> bool {
    has_no_known_limit(cx) || (summarizer.background != BackgroundSummary::Ready && has_nothing_to_gain(cx))
}

/// Whether the window is unknown, and no refusal has shown that the request is too much.
fn has_no_known_limit(cx: Context) -> bool {
    cx.meter.window().is_none() && cx.meter.fits()
}

fn has_nothing_to_gain(cx: Context) -> bool {
    if !cx.meter.fits() {
        return false;
    }
    // After an undo, history is left alone for as long as it fits.
    if cx.state.undone {
        return true;
    }
    if cx.meter.is_pressed() || cx.is_at_safe_point() {
        return false;
    }
    // No saving is worth a turn's thinking.
    (!edits_are_free(cx) && cx.meter.surface() < least_batch(cx)) || thinking::is_at_stake(&cx.state.surface)
}

/// Whether an edit could pay, of a request that fits. It asks as if nothing had to be spared, so that most steps
/// need not work out the working set.
fn may_save(outline: &Outline) -> bool {
    let cx = outline.cx;
    let all_read = || MaskBatch::before(outline, outline.unread, &FastSet::default());
    cx.meter.is_pressed()
        || cx.is_at_safe_point()
        || edits_are_free(cx)
        || cx.tariff().surcharge(cx.meter.tokens().0).is_some()
        || all_read().worth_masking(outline, least_batch(cx)).is_some()
}

/// Whether the next step must write the cache anew in any case.
fn edits_are_free(cx: Context) -> bool {
    checkpoint_is_new(cx.state) || cx.cache_is_cold()
}

/// Whether a checkpoint has landed since the last reply.
fn checkpoint_is_new(state: &State) -> bool {
    let checkpoint = state.surface.first().filter(|node| node.is_checkpoint());
    let reply = state.surface.latest_reply().map(|position| &state.surface[position]);
    checkpoint.zip(reply).is_some_and(|(checkpoint, reply)| checkpoint.original > reply.original)
}

impl Planner for Ladder {
    fn next(&mut self, cx: Context, summarizer: SummarizerStatus) -> Move {
        if has_no_known_limit(cx) {
            return Move::Send;
        }
        let fits = cx.meter.fits();
        if !fits && let Some(remedy) = self.meet_objections(cx, summarizer) {
            return remedy;
        }
        let limit = cx.meter.limit().unwrap_or(Tokens::MAX);
        // The one case in which no request can be made: what is never compacted fills the window.
        if !fits && cx.meter.estimate_within(limit) < cx.meter.floor() + LEAST_ROOM {
            return Move::Refuse(no_room(cx));
        }
        // Between steps is when a background summary costs the cache least.
        if summarizer.background == BackgroundSummary::Ready && self.used.commits.take(1) {
            return Move::CommitBackground;
        }
        if has_nothing_to_gain(cx) {
            return Move::Send;
        }
        let outline = Outline::of(cx);
        if fits && !may_save(&outline) {
            return Move::Send;
        }
        let step = Step::of(outline);
        if fits {
            return self.save(&step, summarizer).unwrap_or(Move::Send);
        }
        self.make_fit(&step, summarizer).unwrap_or_else(|| Move::Refuse(no_room(cx)))
    }

    /// These are in the log, and the next remedy takes over.
    fn survives(&self, error: &Error) -> bool {
        matches!(error, Error::Summary(_) | Error::Vetoed | Error::Changed | Error::Busy)
    }
}

impl Ladder {
    pub(super) fn new(trigger: Trigger) -> Self {
        Self { after_overflow: trigger == Trigger::Overflow, used: RemedyCounts::default() }
    }

    /// The request fits. Nothing here makes the step wait for a model, unless the settings say so.
    fn save(&mut self, step: &Step, summarizer: SummarizerStatus) -> Option<Move> {
        let Step { cx, batch, outline, .. } = step;
        // The summary under way will break the cache, so masking waits to go with it.
        if cx.state.lock.is_some() || summarizer.background != BackgroundSummary::None {
            return None;
        }
        if (edits_are_free(*cx) || step.masking_ends_surcharge())
            && batch.gain() > Estimate::ZERO
            && self.used.saving_maskings.take(1)
        {
            return Some(mask(batch.clone()));
        }
        let pressed = cx.meter.is_pressed();
        if pressed && cx.settings.pruner.is_some() && self.used.prunings.take(1) {
            return Some(prune(outline.unread));
        }

        let masking_relieves = pressed && batch.gain() >= step.excess() + step.relief();
        let due = if masking_relieves { Some(batch.clone()) } else { batch.worth_masking(outline, least_batch(*cx)) };
        let trigger = if cx.is_at_safe_point() {
            Some(Trigger::SafePoint)
        } else if pressed && !masking_relieves {
            Some(Trigger::Pressure)
        } else {
            let has_model = summarizer.model == Availability::Ready || cx.state.is_dry_run();
            due.as_ref().filter(|due| has_model && summary_is_cheaper(step, due)).map(|_| Trigger::Cost)
        };
        if let Some(summary) = trigger.and_then(|trigger| self.saving_summary(step, trigger, summarizer)) {
            return Some(summary);
        }
        let due = due?;
        self.used.saving_maskings.take(1).then(|| mask(due))
    }

    /// The summary that `trigger` calls for, if it is worth making. If none can relieve the pressure, the host is told.
    fn saving_summary(&mut self, step: &Step, trigger: Trigger, summarizer: SummarizerStatus) -> Option<Move> {
        let cx = step.cx;
        let is_for_pressure = trigger == Trigger::Pressure;
        let frees = step.frees(step.tail, Keep::WorkingSet);
        let helps =
            frees >= LEAST_SPAN.max(step.relief()) && (!is_for_pressure || frees + step.gain_in_kept() > step.excess());
        if !helps {
            let is_news = is_for_pressure && !cx.meter.calibration.told_cannot_help && step.stays_over_threshold();
            let threshold = cx.meter.threshold().filter(|_| is_news)?.0;
            return Some(Move::Tell(Remedy::CannotHelp { tokens: cx.meter.tokens().0, threshold }));
        }
        // Where what must stay is near the threshold, a summary every few steps would do only what masking does.
        let outdoes_masking = !is_for_pressure || frees >= step.maskable_in_leaving() + step.relief();
        // A window that is only assumed is no ground to cut the user's words.
        let is_harmless = cx.meter.window_binds() || words::all_fit(cx, step.tail);
        let is_allowed = is_harmless && !summarizer.discouraged && !cx.state.may_be_single();
        let has_summarized = self.used.summaries.0 + self.used.digests.0 > 0;
        if !(outdoes_masking && is_allowed && !has_summarized && self.used.saving_summaries.take(1)) {
            return None;
        }
        let in_background = summarizer.model != Availability::Absent && cx.settings.background;
        Some(Move::Summarize(Order {
            trigger: self.trigger_or(trigger),
            span: 0..step.tail,
            keep: Keep::WorkingSet,
            forced: false,
            digest: false,
            timing: if in_background { Timing::Background } else { Timing::Now },
        }))
    }

    /// What comes before the remedies for a full window, which would not help.
    fn meet_objections(&mut self, cx: Context, summarizer: SummarizerStatus) -> Option<Move> {
        if (cx.meter.is_overloaded() || unload::has_large_media(cx)) && self.used.unloadings.take(UNLOADINGS) {
            return Some(Move::Rewrite(Arc::new(Unload)));
        }
        if cx.meter.has_refused_calls() {
            if summarizer.background != BackgroundSummary::None && self.used.waits.take(WAITS) {
                return Some(Move::CommitBackground);
            }
            if cx.state.lock.is_some() && self.used.waits.take(WAITS) {
                return Some(Move::AwaitLock);
            }
            return Some(self.fold_all(cx, summarizer).unwrap_or_else(|| Move::Refuse(no_room(cx))));
        }
        // What is left over the limits is pinned, so no summary can help.
        (cx.meter.is_overloaded() && cx.meter.need() == Estimate::ZERO).then(|| Move::Refuse(no_room(cx)))
    }

    /// The request does not fit.
    fn make_fit(&mut self, step: &Step, summarizer: SummarizerStatus) -> Option<Move> {
        let Step { cx, ref outline, need, room, .. } = *step;
        let is_resting = summarizer.model == Availability::Resting;

        // 1. Prune what the model has read, if there is a pruner.
        if cx.settings.pruner.is_some() && self.used.prunings.take(1) {
            return Some(prune(outline.unread));
        }
        // 2. Mask what it has read, the working set and the tail last, if that is enough.
        let batch = step.batch_to_fit();
        // So too if the history is new and long, since a summary would have to read it all.
        let is_long_and_new = cx.state.may_be_single() && need > room && batch.gain() > Estimate::ZERO;
        if (batch.gain() >= need.max(Estimate(1)) || is_long_and_new) && self.used.maskings.take(SUFFICIENT_MASKINGS) {
            return Some(mask(batch));
        }
        // 3. Wait for a summary that is already under way.
        if summarizer.background != BackgroundSummary::None && self.used.waits.take(WAITS) {
            return Some(Move::CommitBackground);
        }
        if cx.state.lock.is_some() && self.used.waits.take(WAITS) {
            return Some(Move::AwaitLock);
        }
        // 4. Summarize, at first sparing the tail and the working set. 5. Failing that, the digest.
        let spans = [(step.tail, Keep::WorkingSet), (outline.unread, Keep::UserRequest)];
        let is_enough = |(end, keep): &(usize, Keep)| step.frees(*end, *keep) + step.gain_in_kept() >= need;
        let (end, keep) = spans.into_iter().skip(self.used.summaries.0.into()).find(is_enough).unwrap_or(spans[1]);
        let frees = step.frees(end, keep);
        if frees > Estimate::ZERO && (frees + batch.gain() >= need || frees >= PARTIAL_SUMMARY.of(room)) {
            let digest = is_resting || step.leaving(end, keep) < LEAST_SPAN;
            let tries = if digest { &mut self.used.digests } else { &mut self.used.summaries };
            if tries.take(SUMMARIES) {
                return Some(self.forced_summary(0..end, keep, digest, summarizer));
            }
        }
        if batch.gain() > Estimate::ZERO && self.used.maskings.take(MASKINGS) {
            return Some(mask(batch));
        }
        // 6. Shorten the largest pieces, what is unread and the user's request last.
        let need = shorten::to_free(cx, need, room, self.used.shortenings.0);
        let can_fold_first = self.used.full_folds.0 < FULL_FOLDS - 1;
        let folds_first = can_fold_first && shorten::has_too_many_pieces(outline, need, room);
        if !folds_first && self.used.shortenings.take(SHORTENINGS) {
            return Some(Move::Rewrite(Arc::new(Shorten { need, room })));
        }
        // 7. There are too many pieces for even their markers to fit. Summarize them all, and shorten again.
        self.fold_all(cx, summarizer)
    }

    fn fold_all(&mut self, cx: Context, summarizer: SummarizerStatus) -> Option<Move> {
        if self.used.full_folds.take(FULL_FOLDS) {
            let is_resting = summarizer.model == Availability::Resting;
            let tries = self.used.full_folds.0;
            let keep = if tries < FULL_FOLDS { Keep::UserRequest } else { Keep::LatestWords };
            self.used.shortenings = Tries::default();
            return Some(self.forced_summary(0..cx.state.surface.len(), keep, is_resting || tries > 1, summarizer));
        }
        None
    }

    fn forced_summary(&self, span: Range<usize>, keep: Keep, digest: bool, summarizer: SummarizerStatus) -> Move {
        let calls_model = !digest && summarizer.model != Availability::Absent;
        let timing = if calls_model { Timing::Blocking } else { Timing::Now };
        Move::Summarize(Order { trigger: self.trigger_or(Trigger::Pressure), span, keep, forced: true, digest, timing })
    }

    fn trigger_or(&self, trigger: Trigger) -> Trigger {
        if self.after_overflow { Trigger::Overflow } else { trigger }
    }
}

/// Whether a summary should take the place of a batch that is due and would break much of the cache, as a summary does.
fn summary_is_cheaper(step: &Step, due: &MaskBatch) -> bool {
    // A summary would land after the turn's first thinking.
    !thinking::is_bound(&step.cx.state.surface)
        && due.reread(&step.outline) >= DEEP_EDIT.of(Budget::of(step.cx).usual)
        && step.summary_pays()
}

fn mask(batch: MaskBatch) -> Move {
    Move::Rewrite(Arc::new(batch))
}

fn prune(end: usize) -> Move {
    Move::Rewrite(Arc::new(Prune { end, policy: &Standard }))
}

fn no_room(cx: Context) -> Error {
    Error::NoRoom {
        window: cx.meter.window().map(|window| window.0),
        fixed: cx.meter.scale(cx.meter.floor()).0,
        max_output: cx.meter.cap().unwrap_or_default().0,
    }
}
