//! What a provider's usage and refusals have shown about its count and its window.
//!
//! Like the state, this is a fold over the log. Unlike the state, it depends on tuning numbers, so two
//! releases may draw different conclusions from one log.

use serde::{Deserialize, Serialize};

use super::{
    limits::{Limits, guess_lifetime},
    plateau::Plateau,
    unseen::{Unseen, hiding_places},
};
use crate::{
    log::{Answered, Node, Remedy, State},
    model::{Estimate, Seq, Tokens, Usage, tuning::meter::*},
    wire::{Message, Piece},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// How far the last reply's usage, prompt and output together, was above the estimate.
    pub(crate) correction: Tokens,
    sample: Option<Sample>,
    /// No usage has covered the messages from this one on.
    unmeasured: Seq,
    pub(crate) unseen: Unseen,
    pub(crate) limits: Limits,
    /// The window that a refusal stated.
    pub(super) stated_window: Option<Tokens>,
    guess: Option<Guess>,
    /// How many guesses have run out.
    expired_guesses: u32,
    /// Whether the last usage showed that the server drops history.
    truncating: bool,
    plateau: Plateau,
    /// Whether the host has been told that no compaction can get under the threshold, and none has since.
    pub(crate) told_cannot_help: bool,
}

/// A window inferred from refusals that gave no figures. They may have been passing faults, so it expires.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Guess {
    window: Tokens,
    /// How many requests have been accepted under it.
    replies: u32,
}

/// One request, as both sides counted it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Sample {
    estimate: Estimate,
    /// Without what was charged to single messages.
    reported: Tokens,
    /// Whether that request is still a prefix of the next.
    is_prefix: bool,
    /// Whether `reported` was inferred from a refusal, and not read from usage.
    inferred: bool,
}

/// A reply, and the session's figures once it is on the surface.
pub(crate) struct Observation<'a> {
    pub(crate) state: &'a State,
    pub(crate) seq: Seq,
    pub(crate) message: &'a Message,
    pub(crate) usage: Option<Usage>,
    pub(crate) request: Answered,
    pub(crate) estimate: Estimate,
    pub(crate) stated_window: Option<Tokens>,
    pub(crate) cap: Tokens,
}

impl Calibration {
    pub(crate) fn observe(&mut self, reply: Observation) {
        let usage = reply.usage.unwrap_or_default();
        let reported = Tokens(usage.prompt_tokens);
        self.correction = reported + Tokens(usage.completion_tokens) - Tokens(reply.estimate.0);
        self.age_guess();
        self.limits.note_reply();
        let Some(reported) = prompt_of(&usage, reply.message) else { return };
        let estimate = reply.request.estimate;
        self.truncating = self.shows_truncation(reply.state, reply.seq, estimate, reported);
        if self.truncating {
            let sent = without_doubtful(reply.state, reply.seq, estimate);
            let window = self.plateau.note_too_low(sent, reported).and_then(|most| window_for(most, &reply));
            self.stated_window = self.stated_window.into_iter().chain(window).min();
            return;
        }
        self.plateau.note_believed(reported);
        let reported = reported.min(reply.stated_window.unwrap_or(Tokens::MAX));
        let is_suspect = |node: &&Node| node.original < reply.seq && hiding_places(node) > 0;
        let suspects = if self.unexplained(estimate, reported) > Tokens::ZERO {
            self.unmeasured(reply.state).filter(is_suspect).collect()
        } else {
            Vec::new()
        };
        let reported = self.less_unseen(&suspects, estimate, reported);
        self.unmeasured = reply.seq;
        let old_density = self.density();
        self.sample = Some(Sample { estimate, reported, is_prefix: !reply.request.stale, inferred: false });
        let change = self.density() / old_density;
        if let Some(guess) = &mut self.guess {
            // The guess was worked out with the old density, so it changes with it.
            let prompt = Tokens(((guess.window - reply.cap).as_f64() * change).round() as u64);
            // This request was accepted, so the window holds at least that much.
            guess.window = prompt.max(reported) + reply.cap;
        }
    }

    /// What to tell the host about this usage, if it is the first to show truncation.
    pub(crate) fn finding(&self, state: &State, sent: Estimate, reply: &Message, usage: &Usage) -> Option<Remedy> {
        let reported = prompt_of(usage, reply)?;
        let is_news = !self.truncating && self.shows_truncation(state, state.next, sent, reported);
        is_news.then_some(Remedy::ServerTruncates { sent: sent.0, reported: reported.0 })
    }

    pub(crate) fn learn(&mut self, remedy: &Remedy, state: &State) {
        self.limits.learn(remedy, state.next);
        match *remedy {
            Remedy::WindowLearnt { window, stated: true } => self.stated_window = Some(Tokens(window)),
            Remedy::WindowLearnt { window, stated: false } => {
                self.guess = Some(Guess { window: Tokens(window), replies: 0 });
            }
            Remedy::Recounted { estimate, reported } => {
                let (estimate, reported) = (Estimate(estimate), Tokens(reported));
                let has_media = |node: &&Node| node.message().has_media();
                let mut suspects: Vec<_> = self.unmeasured(state).filter(has_media).collect();
                if suspects.is_empty() {
                    suspects = state.surface.iter().filter(|node| node.message().load().files > 0).collect();
                }
                let reported = self.less_unseen(&suspects, estimate, reported);
                self.sample = Some(Sample { estimate, reported, is_prefix: true, inferred: true });
            }
            Remedy::ThinkingLearnt { .. } => self.note_edit(),
            Remedy::CannotHelp { .. } => self.told_cannot_help = true,
            _ => {}
        }
    }

    pub(crate) fn note_edit(&mut self) {
        if let Some(sample) = &mut self.sample {
            sample.is_prefix = false;
        }
    }

    /// Forgets what held only for the discarded messages.
    pub(crate) fn note_rewind(&mut self) {
        self.note_edit();
        self.correction = Tokens::ZERO;
        self.told_cannot_help = false;
    }

    /// Follows any change to the request but an addition at its end.
    pub(crate) fn follow_edit(&mut self, state: &State) {
        self.unseen.follow(&state.surface);
    }

    /// Whether a file has come in that no usage has covered, and that may be of any size.
    pub(crate) fn has_unmeasured_file(&self, state: &State) -> bool {
        self.unmeasured(state).any(|node| node.message().load().files > 0)
    }

    /// Forgets what a new header makes untrue.
    pub(crate) fn change_header(&mut self, same_count: bool, same_window: bool) {
        self.correction = Tokens::ZERO;
        self.told_cannot_help = false;
        if !same_count {
            *self = Self::default();
        } else if !same_window {
            self.stated_window = None;
            self.guess = None;
            self.expired_guesses = 0;
        }
    }

    /// Loosens what was inferred from refusals, so that it does not cramp the session for ever.
    pub(crate) fn end_turn(&mut self) {
        self.limits.end_turn();
        // No request was accepted under this guess, so the window was not what was wrong.
        self.guess.take_if(|guess| guess.replies == 0);
        if let Some(sample) = self.sample.as_mut().filter(|sample| sample.inferred) {
            let excess = sample.reported.0.saturating_sub(sample.estimate.0);
            sample.reported -= Tokens(excess.div_ceil(RECOUNT_DECAY_PARTS));
        }
    }

    /// The provider's tokens for each unit of the estimate. It is never below one, which errs on the safe side.
    pub(crate) fn density(&self) -> f64 {
        // Adding to both sides keeps the template from swaying the ratio of a small request.
        let ratio = |sample: Sample| {
            (sample.reported.as_f64() + TEMPLATE.as_f64()) / (sample.estimate.as_f64() + TEMPLATE.as_f64())
        };
        self.sample.map_or(1.0, ratio).clamp(1.0, MAX_DENSITY)
    }

    /// The tokens that an estimate comes to at that density.
    pub(super) fn scale(&self, estimate: Estimate) -> Tokens {
        Tokens((estimate.as_f64() * self.density()).ceil() as u64)
    }

    /// How far the last report was above the scaled estimate, or below it.
    pub(super) fn surplus(&self) -> i64 {
        self.sample.map_or(0, |sample| (sample.reported.as_f64() - self.scale(sample.estimate).as_f64()) as i64)
    }

    /// The part of the surplus that is put down to the chat template, and so is expected in every request.
    pub(super) fn template(&self) -> Tokens {
        Tokens(self.surplus().max(0) as u64).min(TEMPLATE)
    }

    /// Whether the last report is of a prefix of the next request.
    pub(super) fn covers_prefix(&self) -> bool {
        self.sample.is_some_and(|sample| sample.is_prefix) && !self.truncating
    }

    pub(super) fn guessed_window(&self) -> Option<Tokens> {
        self.guess.map(|guess| guess.window)
    }

    fn unmeasured<'a>(&self, state: &'a State) -> impl Iterator<Item = &'a Node> + use<'a> {
        let from = self.unmeasured;
        state.surface.iter().rev().take_while(move |node| node.original >= from)
    }

    /// How far a report is above what was expected, if that is more than a tokenizer accounts for.
    fn unexplained(&self, estimate: Estimate, reported: Tokens) -> Tokens {
        let prefix = self.sample.filter(|sample| sample.is_prefix);
        let new = estimate - prefix.map_or(Estimate::ZERO, |sample| sample.estimate);
        let known = prefix.map_or(self.template(), |sample| sample.reported) + self.unseen.total();
        let doubt = if self.sample.is_some() { LEAST_UNSEEN } else { TEMPLATE };
        let most = known + self.scale(new).max(Tokens((new.as_f64() * USUAL_DENSITY) as u64)) + doubt;
        if reported > most { reported - known - self.scale(new) } else { Tokens::ZERO }
    }

    /// Charges the suspects with what is unexplained in a report, and gives the report without all charges.
    fn less_unseen(&mut self, suspects: &[&Node], estimate: Estimate, reported: Tokens) -> Tokens {
        self.unseen.charge(suspects, self.unexplained(estimate, reported));
        self.unseen.limit_to(reported - self.scale(estimate));
        reported - self.unseen.total()
    }

    fn age_guess(&mut self) {
        let Some(guess) = &mut self.guess else { return };
        guess.replies += 1;
        if guess.replies >= guess_lifetime(self.expired_guesses) {
            self.guess = None;
            self.expired_guesses = self.expired_guesses.saturating_add(1);
        }
    }

    /// A server that drops history reports under half of what was sent, or no growth when there was some.
    fn shows_truncation(&self, state: &State, reply: Seq, estimate: Estimate, reported: Tokens) -> bool {
        self.is_too_low(estimate, reported) && self.is_too_low(without_doubtful(state, reply, estimate), reported)
    }

    fn is_too_low(&self, estimate: Estimate, reported: Tokens) -> bool {
        // The comparison is of raw counts: the density is what is in doubt.
        let sent = Tokens(estimate.0);
        let stalled = self.sample.filter(|sample| sample.is_prefix && !sample.inferred).is_some_and(|sample| {
            let growth = sent - Tokens(sample.estimate.0);
            growth > TEMPLATE
                && reported - sample.reported < TRUNCATED_GROWTH.of(growth)
                && reported < TRUNCATED_TOTAL.of(sent)
        });
        stalled || sent - reported > reported.max(TEMPLATE)
    }
}

/// The estimate of a reply's request without its media and thinking, which a provider may count as little or nothing.
fn without_doubtful(state: &State, reply: Seq, estimate: Estimate) -> Estimate {
    let doubtful = |node: &Node| {
        let thinking = if node.thinking_invalid { Estimate::ZERO } else { node.item.piece_size(Piece::Reasoning) };
        node.message().load().media_size + thinking
    };
    estimate - state.surface.iter().filter(|node| node.original < reply).map(doubtful).sum()
}

/// The window of a server that reads at most `most` tokens of a prompt, unless no request could fit that.
fn window_for(most: Tokens, reply: &Observation) -> Option<Tokens> {
    // Such a server does not hold a cap against the prompt, so a large one must take no room from it.
    let window = if reply.cap > LARGE_CAP.of(most) { most + reply.cap } else { most };
    (window - reply.cap > Tokens(reply.state.lead.size.0) + TEMPLATE).then_some(window)
}

/// The size of the request that `reply` answers, if usage tells it. A reply in which the server ran
/// tools took several model calls, and its usage is their sum.
fn prompt_of(usage: &Usage, reply: &Message) -> Option<Tokens> {
    let tokens = match usage.first_prompt_tokens {
        Some(first) => first,
        None if reply.has_opaque() => 0,
        None => usage.prompt_tokens,
    };
    (tokens > 0).then_some(Tokens(tokens))
}
