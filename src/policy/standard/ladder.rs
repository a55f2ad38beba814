//! The default preset's whole decision before a step: one ladder of remedies, mildest first.
//!
//! The caller makes the move that [`Climb::next`] returns and asks again, until it is told to send.
//! Each rung is tried a bounded number of times, so that always comes.

use std::ops::Range;

use super::{shorten, step::Step};
use crate::{
    log::{Remedy, State, Trigger},
    model::Error,
    policy::{
        rewrite::Plan,
        span::{self, Keep},
    },
    settings::Settings,
};

/// Less room than this cannot hold even a shortened checkpoint and a shortened request.
pub(crate) const LEAST_ROOM: u64 = 96;

/// What the log cannot tell: how things stand with the summarizer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SummarizerStatus {
    pub(crate) model: Model,
    pub(crate) background: Background,
    /// Whether a summary that the request does not need is unwelcome just now: the queue is crowded,
    /// a hook has vetoed one, or the last one failed.
    pub(crate) discouraged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Model {
    /// There is none, and the digest is the summarizer.
    Absent,
    /// It has failed, and is being left alone.
    Resting,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Background {
    None,
    Running,
    /// Its summary is made, and waits for the next step.
    Ready,
}

#[derive(Debug)]
pub(crate) enum Move {
    Send,
    /// Commit the background summary, once it is made.
    Land,
    /// Wait for the compaction that holds the lock.
    Wait,
    Tell(Remedy),
    Rewrite(Plan),
    Summarize(Order),
    Refuse(Error),
}

#[derive(Debug)]
pub(crate) struct Order {
    pub(crate) trigger: Trigger,
    pub(crate) span: Range<usize>,
    pub(crate) keep: Keep,
    /// Whether the request does not fit without it.
    pub(crate) forced: bool,
    /// Whether the digest is to stand in for a model that has failed.
    pub(crate) digest: bool,
}

/// One step's way up the ladder: how often each rung has been used.
#[derive(Debug, Default)]
pub(crate) struct Climb {
    landed: u8,
    pruned: u8,
    masked: u8,
    started: u8,
    squeezed: u8,
    waited: u8,
    summaries: u8,
    digests: u8,
    shortened: u8,
    folded: u8,
}

/// Takes one of a rung's `most` uses, if one is left.
fn take(used: &mut u8, most: u8) -> bool {
    *used < most && {
        *used += 1;
        true
    }
}

impl Climb {
    pub(crate) fn next(&mut self, state: &State, settings: &Settings, outlook: SummarizerStatus) -> Move {
        let Some((window, limit)) = state.window().zip(state.limit()) else { return Move::Send };
        let (fits, ceiling) = (state.fits(), state.estimate_within(limit));

        // The one exception to the promise.
        if !fits && ceiling < state.floor() + LEAST_ROOM {
            return Move::Refuse(state.no_room());
        }
        // Between steps is when a background summary costs the cache least.
        if outlook.background == Background::Ready && take(&mut self.landed, 1) {
            return Move::Land;
        }
        let stirred = state.is_pressed() || state.safe_point_is_due(settings) || state.cache_is_cold();
        let least_batch = state.unscale(window / 10);
        if fits && (state.is_held() || (!stirred && state.surface.sent_tokens() < least_batch)) {
            return Move::Send;
        }

        let step = Step::of(state, settings, outlook, window, ceiling, least_batch);
        match fits {
            true => self.economize(&step).unwrap_or(Move::Send),
            false => self
                .make_fit(&step)
                .unwrap_or_else(|| if step.need == 0 { Move::Send } else { Move::Refuse(state.no_room()) }),
        }
    }

    /// The request fits. Nothing here makes the step wait for a model, unless the settings say so.
    fn economize(&mut self, step: &Step) -> Option<Move> {
        let Step { state, policy, outlook, batch, .. } = step;
        // The summary under way will break the cache; masking can go with that.
        if state.lock.is_some() || outlook.background != Background::None {
            return None;
        }
        if state.cache_is_cold() && batch.gain() > 0 && take(&mut self.masked, 1) {
            return Some(Move::Rewrite(Plan::Mask(batch.clone())));
        }
        let pressed = state.is_pressed();
        if pressed && policy.settings.pruner.is_some() && take(&mut self.pruned, 1) {
            return Some(Move::Rewrite(Plan::Prune(step.survey.newest)));
        }

        let relieves = pressed && batch.gain() >= step.excess() + step.least_batch / 2;
        let due = if relieves { Some(batch.clone()) } else { batch.due(&step.survey, policy.prices, step.least_batch) };
        let trigger = if state.safe_point_is_due(policy.settings) {
            Some(Trigger::SafePoint)
        } else if pressed && !relieves {
            Some(Trigger::Pressure)
        } else {
            // A summary breaks the cache too, so it takes the place of a batch that would break much of it.
            let reread = due.as_ref().map(|due| due.reread(&step.survey));
            let deep = reread.is_some_and(|reread| reread >= step.survey.working_budget(policy).usual / 2);
            (deep && outlook.model == Model::Ready && step.summary_pays()).then_some(Trigger::Cost)
        };
        if let Some(trigger) = trigger {
            let frees = step.frees(step.tail, Keep::WorkingSet);
            let helps = frees >= span::LEAST_TOKENS.max(step.least_batch / 2)
                && (trigger != Trigger::Pressure || frees + step.gain_in_kept() > step.excess());
            if helps && !outlook.discouraged && self.summaries + self.digests == 0 && take(&mut self.started, 1) {
                return Some(Move::Summarize(Order {
                    trigger,
                    span: 0..step.tail,
                    keep: Keep::WorkingSet,
                    forced: false,
                    digest: false,
                }));
            }
            // New results only pass through; it is worth saying when what stays is too much.
            if !helps && trigger == Trigger::Pressure && !state.told_cannot_help && step.is_crowded_for_good() {
                return Some(Move::Tell(Remedy::CannotHelp { tokens: state.tokens(), threshold: state.threshold()? }));
            }
        }
        due.filter(|_| take(&mut self.masked, 1)).map(|batch| Move::Rewrite(Plan::Mask(batch)))
    }

    /// The request does not fit.
    fn make_fit(&mut self, step: &Step) -> Option<Move> {
        let Step { state, outlook, survey, need, room, .. } = step;

        // 1. Prune what the model has read, if there is a pruner.
        if step.policy.settings.pruner.is_some() && take(&mut self.pruned, 1) {
            return Some(Move::Rewrite(Plan::Prune(survey.newest)));
        }
        // 2. Mask what it has read, the working set last, if that is enough.
        let squeeze = step.squeeze();
        if squeeze.gain() >= (*need).max(1) && take(&mut self.squeezed, 3) {
            return Some(Move::Rewrite(Plan::Mask(squeeze)));
        }
        // 3. Wait for a summary that is already under way.
        if outlook.background != Background::None && take(&mut self.waited, 4) {
            return Some(Move::Land);
        }
        if state.lock.is_some() && take(&mut self.waited, 4) {
            return Some(Move::Wait);
        }
        // 4. Summarize, at first sparing the tail and the working set. 5. Failing that, the digest.
        let attempts = [(step.tail, Keep::WorkingSet), (survey.newest, Keep::Request)];
        let enough = |(end, keep): &(usize, Keep)| step.frees(*end, *keep) + step.gain_in_kept() >= *need;
        let (end, keep) = attempts.into_iter().skip(self.summaries.into()).find(enough).unwrap_or(attempts[1]);
        let frees = step.frees(end, keep);
        // If the newest messages must be cut all the same, only a good deal more room is worth a call.
        if frees > 0 && (frees + squeeze.gain() >= *need || frees >= room / 4) {
            let digest = outlook.model == Model::Resting || step.leaving_tokens(end, keep) < span::LEAST_TOKENS;
            if take(if digest { &mut self.digests } else { &mut self.summaries }, 2) {
                return Some(Move::Summarize(Order {
                    trigger: Trigger::Pressure,
                    span: 0..end,
                    keep,
                    forced: true,
                    digest,
                }));
            }
        }
        if *need == 0 {
            return None;
        }
        if squeeze.gain() > 0 && take(&mut self.squeezed, 4) {
            return Some(Move::Rewrite(Plan::Mask(squeeze)));
        }
        // 6. Shorten the largest pieces, what is unread and the request last.
        let hopeless = self.folded < 2 && shorten::is_hopeless(survey, *need, *room);
        if !hopeless && take(&mut self.shortened, 3) {
            return Some(Move::Rewrite(Plan::Shorten { need: *need, room: *room }));
        }
        // 7. There are too many pieces for even their markers to fit. Fold them all, and shorten again.
        if take(&mut self.folded, 3) {
            let keep = if self.folded < 3 { Keep::Request } else { Keep::LatestWords };
            let (span, digest) = (0..state.surface.len(), outlook.model == Model::Resting || self.folded > 1);
            self.shortened = 0;
            return Some(Move::Summarize(Order { trigger: Trigger::Pressure, span, keep, forced: true, digest }));
        }
        None
    }
}

impl State {
    /// The estimate of all that is never compacted, pinned messages on the surface included.
    pub(crate) fn floor(&self) -> u64 {
        self.fixed()
            + self
                .pins
                .iter()
                .filter(|pin| !pin.quoted)
                .map(|pin| pin.item.tokens + crate::render::BRIDGE_TOKENS)
                .sum::<u64>()
    }

    fn no_room(&self) -> Error {
        let fixed = self.meter.scale(self.preset(), self.floor());
        Error::NoRoom { window: self.window().unwrap_or(0), fixed, max_output: self.cap().unwrap_or(0) }
    }

    /// Whether a checkpoint has landed since the last reply, so that no more cache can be lost.
    fn cache_is_cold(&self) -> bool {
        let head = self.surface.first().filter(|node| node.summary.is_some());
        head.zip(self.surface.latest_reply())
            .is_some_and(|(checkpoint, reply)| checkpoint.original > self.surface[reply].original)
    }
}
