//! How large a request is, and how large it may be.
//!
//! An *estimate* is a sum of stored counts. *Tokens* are what the provider is expected to count:
//! the estimate, calibrated by the usage that it last reported.

pub(crate) mod cut;
pub(crate) mod sizer;

use serde::{Deserialize, Serialize};

pub(crate) use self::sizer::Sizer;
pub use self::sizer::TokenCounter;
use crate::{
    log::{Answered, Remedy, State},
    model::Usage,
    policy::standard::ladder::LEAST_ROOM,
    render,
    settings::Preset,
};

/// About what a provider's chat template adds to any request. A difference this small says little
/// about its tokenizer, and no more than this is believed of a surface that has since been edited.
const TEMPLATE_TOKENS: u64 = 1000;
/// No tokenizer is this much denser than another; past it, usage counts something else.
const MAX_DENSITY: f64 = 4.0;
/// How many replies a first guess at the window lasts. To find out whether it still holds costs one refusal.
const GUESS_REPLIES: u32 = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meter {
    /// The reference's additive correction.
    correction: u64,
    sample: Option<Sample>,
    stated_window: Option<u64>,
    guess: Option<Guess>,
    /// How many guesses have run out. Each lasts twice as long as the one before.
    guesses: u32,
    /// Whether the host has been told that the server truncates, and it still does.
    truncating: bool,
}

/// A window inferred from refusals that gave no figures. They may have been passing faults, so it expires.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Guess {
    window: u64,
    /// How many requests have been accepted under it.
    replies: u32,
}

/// One request, as both sides counted it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Sample {
    estimate: u64,
    reported: u64,
    /// Whether that request is still a prefix of the next.
    current: bool,
    /// Whether `reported` was inferred from a refusal, and not read from usage.
    inferred: bool,
}

impl Meter {
    /// Takes in a reply. `with_reply` is the estimate once it is on the surface.
    pub(crate) fn observe(
        &mut self,
        usage: Option<&Usage>,
        sent: Answered,
        with_reply: u64,
        window: Option<u64>,
        cap: u64,
    ) {
        let total = usage.map_or(0, |usage| usage.prompt_tokens.saturating_add(usage.completion_tokens));
        self.correction = total.saturating_sub(with_reply);
        self.age_guess();
        let Some(reported) = usage.map(|usage| usage.prompt_tokens).filter(|tokens| *tokens > 0) else { return };
        self.truncating = self.is_truncated(sent.estimate, reported);
        if self.truncating {
            return;
        }
        let (reported, density) = (reported.min(window.unwrap_or(u64::MAX)), self.density(Preset::Default));
        self.sample = Some(Sample { estimate: sent.estimate, reported, current: !sent.stale, inferred: false });
        // A guess was made in the tokens of its day, and this request has shown what fits at the least.
        let change = self.density(Preset::Default) / density;
        if let Some(Guess { window, .. }) = &mut self.guess {
            let prompt = (window.saturating_sub(cap) as f64 * change).round() as u64;
            *window = prompt.max(reported).saturating_add(cap);
        }
    }

    fn age_guess(&mut self) {
        let Some(guess) = &mut self.guess else { return };
        guess.replies += 1;
        if guess.replies >= GUESS_REPLIES << self.guesses.min(10) {
            (self.guess, self.guesses) = (None, self.guesses.saturating_add(1));
        }
    }

    /// What to tell the host about this usage, if it is the first to show truncation.
    pub(crate) fn finding(&self, sent: u64, usage: &Usage) -> Option<Remedy> {
        let reported = usage.prompt_tokens;
        (reported > 0 && !self.truncating && self.is_truncated(sent, reported))
            .then_some(Remedy::ServerTruncates { sent, reported })
    }

    /// A server that drops history reports far less than was sent, or no growth when there was some.
    fn is_truncated(&self, estimate: u64, reported: u64) -> bool {
        let stalled = self.sample.filter(|sample| sample.current && !sample.inferred).is_some_and(|sample| {
            let growth = estimate.saturating_sub(sample.estimate);
            growth > TEMPLATE_TOKENS
                && reported.saturating_sub(sample.reported) < growth / 4
                && reported < estimate / 4 * 3
        });
        stalled || estimate.saturating_sub(reported) > reported.max(TEMPLATE_TOKENS)
    }

    pub(crate) fn learn(&mut self, remedy: &Remedy) {
        match *remedy {
            Remedy::WindowLearnt { window, stated: true } => self.stated_window = Some(window),
            Remedy::WindowLearnt { window, stated: false } => self.guess = Some(Guess { window, replies: 0 }),
            Remedy::Recounted { estimate, reported } => {
                self.sample = Some(Sample { estimate, reported, current: true, inferred: true })
            }
            _ => {}
        }
    }

    pub(crate) fn note_edit(&mut self) {
        if let Some(sample) = &mut self.sample {
            sample.current = false;
        }
    }

    pub(crate) fn change_header(&mut self, same_model: bool, same_window: bool) {
        self.correction = 0;
        if !same_model {
            *self = Self::default();
        } else if !same_window {
            (self.stated_window, self.guess, self.guesses) = (None, None, 0);
        }
    }

    /// What was inferred from refusals must not cramp a session for ever. A guess that brought no
    /// reply explained nothing, and an inferred count eases off.
    pub(crate) fn end_turn(&mut self) {
        self.guess.take_if(|guess| guess.replies == 0);
        if let Some(sample) = self.sample.as_mut().filter(|sample| sample.inferred) {
            sample.reported -= sample.reported.saturating_sub(sample.estimate).div_ceil(20);
        }
    }

    /// Tokens for each unit of the estimate. It is never below one, which errs on the safe side.
    fn density(&self, preset: Preset) -> f64 {
        let damped = |count: u64| count as f64 + TEMPLATE_TOKENS as f64;
        let sample = self.sample.filter(|_| preset == Preset::Default);
        sample.map_or(1.0, |sample| (damped(sample.reported) / damped(sample.estimate)).clamp(1.0, MAX_DENSITY))
    }

    /// The tokens in a part of a request.
    pub(crate) fn scale(&self, preset: Preset, estimate: u64) -> u64 {
        (estimate as f64 * self.density(preset)).ceil() as u64
    }

    /// What the last report had beyond the scaled estimate.
    fn surplus(&self) -> i64 {
        self.sample
            .map_or(0, |sample| (sample.reported as f64 - self.scale(Preset::Default, sample.estimate) as f64) as i64)
    }

    /// As much of that as a template could account for.
    fn template(&self) -> u64 {
        self.surplus().clamp(0, TEMPLATE_TOKENS as i64) as u64
    }

    /// Whether the last report is of a prefix of the next request.
    fn is_current(&self) -> bool {
        self.sample.is_some_and(|sample| sample.current) && !self.truncating
    }
}

impl State {
    /// What is added to the scaled estimate, as the surface stands now or after an edit.
    fn offset(&self, edited: bool) -> i64 {
        if self.meter.is_current() && !edited {
            return self.meter.surplus();
        }
        // It may be the tokenizer's and not the template's, so it alone never rules out every request.
        let least = self.meter.scale(Preset::Default, self.floor() + LEAST_ROOM);
        let spare = self.limit().map_or(u64::MAX, |limit| limit.saturating_sub(least));
        self.meter.template().min(spare / 2) as i64
    }

    /// How much of the estimate must go for the request to fit.
    pub(crate) fn need(&self) -> u64 {
        let limit = self.limit().unwrap_or(u64::MAX);
        let within = match self.meter.is_current() {
            true => self.unscale(limit.saturating_sub(self.meter.template())),
            false => self.estimate_within(limit),
        };
        self.estimate().saturating_sub(within)
    }

    /// The estimate of all that comes before the surface.
    pub(crate) fn fixed(&self) -> u64 {
        let pins: u64 = self.pins.iter().filter(|pin| pin.quoted).map(|pin| pin.item.tokens).sum();
        let bridges = if self.preset() == Preset::Default { self.preface().count() as u64 } else { 0 };
        self.lead.tokens + pins + bridges * render::BRIDGE_TOKENS
    }

    pub(crate) fn estimate(&self) -> u64 {
        self.fixed()
            + match self.preset() {
                Preset::Reference => self.surface.tokens(),
                Preset::Default => self.surface.sent_tokens(),
            }
    }

    pub(crate) fn tokens(&self) -> u64 {
        match self.preset() {
            Preset::Reference => self.estimate().saturating_add(self.meter.correction),
            Preset::Default => {
                self.meter.scale(Preset::Default, self.estimate()).saturating_add_signed(self.offset(false))
            }
        }
    }

    /// The tokens in a request of this estimate that does not extend the last one.
    pub(crate) fn tokens_after_edit(&self, estimate: u64) -> u64 {
        self.meter.scale(self.preset(), estimate).saturating_add_signed(self.offset(true))
    }

    /// The largest estimate that comes to at most `tokens`, once the surface has been edited.
    pub(crate) fn estimate_within(&self, tokens: u64) -> u64 {
        self.unscale(tokens.saturating_add_signed(-self.offset(true)))
    }

    /// The estimate of a part of a request that has this many tokens.
    pub(crate) fn unscale(&self, tokens: u64) -> u64 {
        (tokens as f64 / self.meter.density(self.preset())) as u64
    }

    /// The window as the route or the provider stated it.
    pub(crate) fn stated_window(&self) -> Option<u64> {
        self.header.as_ref()?.route.window.into_iter().chain(self.meter.stated_window).min()
    }

    /// A guess is never so small that it leaves no room: only the provider can say that.
    pub(crate) fn window(&self) -> Option<u64> {
        let guess = self.meter.guess.map(|guess| guess.window.max(self.least_window(guess.window)));
        self.stated_window().into_iter().chain(guess).min()
    }

    /// The smallest window that holds a request, beside the output cap of `window`.
    pub(crate) fn least_window(&self, window: u64) -> u64 {
        let cap = self.header.as_ref().and_then(|header| header.route.cap(Some(window))).unwrap_or(0);
        let least = self.meter.scale(self.preset(), self.floor() + 2 * LEAST_ROOM);
        let least = least.saturating_add(self.meter.template()).saturating_add(cap);
        least.saturating_add(least.div_ceil(99))
    }

    pub(crate) fn cap(&self) -> Option<u64> {
        self.header.as_ref()?.route.cap(self.window())
    }

    /// The largest prompt that is sent. A hundredth of the window is left for errors of counting.
    pub(crate) fn limit(&self) -> Option<u64> {
        let window = self.window()?;
        Some((window - window / 100).saturating_sub(self.cap()?))
    }

    pub(crate) fn threshold(&self) -> Option<u64> {
        let share = (self.window()? as f64 * self.lead.rules.threshold_ratio) as u64;
        Some(match self.preset() {
            Preset::Reference => share,
            // However large the cap, pressure begins before the request stops fitting.
            Preset::Default => share.min(self.limit()? / 10 * 9),
        })
    }

    pub(crate) fn fits(&self) -> bool {
        self.limit().is_none_or(|limit| self.tokens() <= limit)
    }

    pub(crate) fn is_over(&self) -> bool {
        self.window().is_some_and(|window| self.tokens().saturating_add(self.cap().unwrap_or(0)) > window)
    }
}
