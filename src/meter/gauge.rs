//! How large a session's request is, and how large it may be.

use serde::Serialize;

use super::Calibration;
use crate::{
    log::{Node, State},
    model::{Estimate, Seq, Tokens, tuning::meter::*},
};

/// The part of measuring a request in which the presets differ.
pub(crate) trait Measuring: Send + Sync {
    /// What the messages of the preface cost beyond their own sizes.
    fn preface_overhead(&self, state: &State) -> Estimate;

    /// The surface as it is sent.
    fn surface(&self, state: &State) -> Estimate;

    /// The provider's tokens for each unit of an estimate.
    fn density(&self, calibration: &Calibration) -> f64;

    /// The next request's prompt.
    fn tokens(&self, meter: Meter) -> Tokens;

    /// Where pressure begins, given the settings' share of the window and the largest prompt.
    fn threshold(&self, share: Tokens, limit: Tokens) -> Tokens;
}

/// Reads sizes and limits off a session as it stands.
#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    pub(crate) state: &'a State,
    pub(crate) calibration: &'a Calibration,
    pub(crate) measuring: &'static dyn Measuring,
}

/// The meter: how full a session's window is, as of one point in its log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The size of the next request's prompt, by the calibrated count.
    pub tokens: u64,
    /// The part of that which is never compacted: system prompt, tools, instructions and pins.
    pub fixed_tokens: u64,
    /// The window: the route's, or a smaller one that an overflow revealed.
    pub window: Option<u64>,
    /// The window as the route or a refusal stated it. If `window` is smaller, that is a guess.
    pub stated_window: Option<u64>,
    /// The size at which pressure begins.
    pub threshold: Option<u64>,
    /// The cap on a reply.
    pub max_output: Option<u64>,
    /// How many nodes are on the surface.
    pub nodes: usize,
    /// How many compactions have succeeded.
    pub compactions: u64,
    /// Whether a compaction holds the lock.
    pub compacting: bool,
    /// Whether a turn is open.
    pub in_turn: bool,
    /// Whether another step is due: the latest reply called a tool, or the user has said something
    /// that it did not see.
    pub awaits_reply: bool,
    /// The seq that the next event will have.
    pub next_seq: Seq,
}

/// Estimates.
impl Meter<'_> {
    /// All that comes before the surface.
    pub(crate) fn fixed(self) -> Estimate {
        let pins = self.state.pins.iter().filter(|pin| pin.quoted).map(|pin| pin.item.size());
        self.state.lead.size + pins.sum() + self.measuring.preface_overhead(self.state)
    }

    /// All that is never compacted: what comes before the surface, and pinned messages on it.
    pub(crate) fn floor(self) -> Estimate {
        let on_surface = self.state.pins.iter().filter(|pin| !pin.quoted).map(|pin| pin.item.size() + BRIDGE);
        self.fixed() + on_surface.sum()
    }

    pub(crate) fn surface(self) -> Estimate {
        self.measuring.surface(self.state)
    }

    /// The whole prompt.
    pub(crate) fn estimate(self) -> Estimate {
        self.fixed() + self.surface()
    }

    /// How much must go for the request to fit.
    pub(crate) fn need(self) -> Estimate {
        let limit = self.limit().unwrap_or(Tokens::MAX);
        let within = if self.calibration.covers_prefix() {
            self.unscale(limit - self.calibration.template())
        } else {
            self.estimate_within(limit)
        };
        let need = self.estimate() + self.unscale(self.calibration.unseen.total()) - within;
        // The last report may have been higher than any estimate explains.
        if self.tokens() > limit { need.max(Estimate(1)) } else { need }
    }

    /// What the provider counted in a node beyond its size.
    pub(crate) fn unseen_in(self, node: &Node) -> Estimate {
        self.unscale(self.calibration.unseen.of(node))
    }

    /// All that a request is smaller by without this node.
    pub(crate) fn full_size(self, node: &Node) -> Estimate {
        node.sent_size() + self.unseen_in(node)
    }
}

/// Between estimates and the provider's tokens.
impl Meter<'_> {
    /// The tokens in a part of a request.
    pub(crate) fn scale(self, estimate: Estimate) -> Tokens {
        Tokens((estimate.as_f64() * self.measuring.density(self.calibration)).ceil() as u64)
    }

    /// The estimate of a part of a request that has this many tokens.
    pub(crate) fn unscale(self, tokens: Tokens) -> Estimate {
        Estimate((tokens.as_f64() / self.measuring.density(self.calibration)) as u64)
    }

    /// The next request's prompt.
    pub(crate) fn tokens(self) -> Tokens {
        self.measuring.tokens(self)
    }

    /// The prompt as the last usage has it, plus what was added since. After an edit, the scaled estimate.
    pub(crate) fn calibrated_tokens(self) -> Tokens {
        let unseen = self.calibration.unseen.total();
        if !self.calibration.covers_prefix() {
            return self.tokens_after_edit(self.estimate()) + unseen;
        }
        Tokens(self.scale(self.estimate()).0.saturating_add_signed(self.calibration.surplus())) + unseen
    }

    /// The tokens in a whole prompt of this estimate that does not extend the last one.
    pub(crate) fn tokens_after_edit(self, estimate: Estimate) -> Tokens {
        self.scale(estimate) + self.template()
    }

    /// The largest estimate of a whole prompt that comes to at most `tokens`, once the surface has been edited.
    pub(crate) fn estimate_within(self, tokens: Tokens) -> Estimate {
        self.unscale(tokens - self.template())
    }

    /// What the chat template is taken to add. That is only an inference, so it may take no more than
    /// half of the free room: it must never be the reason that no request fits.
    fn template(self) -> Tokens {
        let least = self.calibration.scale(self.floor() + LEAST_ROOM);
        let free = self.limit_by_window().map_or(Tokens::MAX, |limit| limit - least);
        self.calibration.template().min(free / 2)
    }
}

/// The window, and the limits that follow from it.
impl Meter<'_> {
    /// The window as the route or the provider stated it.
    pub(crate) fn stated_window(self) -> Option<Tokens> {
        let route = self.state.route()?.window.filter(|_| self.assumed_window().is_none());
        route.map(Tokens).into_iter().chain(self.calibration.stated_window).min()
    }

    /// The window that a proxy has taken from the model's name.
    fn assumed_window(self) -> Option<Tokens> {
        self.state
            .route()?
            .window
            .filter(|_| self.state.relay().is_some_and(|relay| relay.window_is_assumed))
            .map(Tokens)
    }

    /// Whether a request must keep to the window, because it was stated or a refusal has shown it.
    pub(crate) fn window_binds(self) -> bool {
        self.stated_window().is_some() || self.calibration.guessed_window().is_some()
    }

    /// The stated or assumed window, or a smaller guess. A guess always leaves room for a request.
    pub(crate) fn window(self) -> Option<Tokens> {
        let guess = self.calibration.guessed_window().map(|guess| guess.max(self.least_window(guess)));
        // A refusal of a prompt beyond the assumed window shows that the assumption was too low.
        self.stated_window().into_iter().chain(guess).min().or(self.assumed_window())
    }

    /// The smallest window that holds a request, beside the output cap of `window`.
    pub(crate) fn least_window(self, window: Tokens) -> Tokens {
        let cap = self.state.route().and_then(|route| route.cap(Some(window.0))).map_or(Tokens::ZERO, Tokens);
        let usable = self.scale(self.floor() + LEAST_ROOM * 2) + self.calibration.template() + cap;
        // Adds back the margin that `limit` takes off.
        usable + Tokens((usable * WINDOW_MARGIN.0).0.div_ceil(WINDOW_MARGIN.1 - WINDOW_MARGIN.0))
    }

    /// The cap on a reply.
    pub(crate) fn cap(self) -> Option<Tokens> {
        self.state.route()?.cap(self.window().map(|window| window.0)).map(Tokens)
    }

    /// The largest prompt that is sent.
    pub(crate) fn limit(self) -> Option<Tokens> {
        self.limit_by_window().into_iter().chain(self.tokens_within_bytes()).min()
    }

    fn limit_by_window(self) -> Option<Tokens> {
        let window = self.window()?;
        Some(window - WINDOW_MARGIN.of(window) - self.cap()?)
    }

    pub(crate) fn threshold(self) -> Option<Tokens> {
        let share = Tokens((self.window()?.as_f64() * self.state.lead.rules.threshold_ratio) as u64);
        Some(self.measuring.threshold(share, self.limit()?))
    }

    pub(crate) fn is_pressed(self) -> bool {
        self.threshold().is_some_and(|threshold| self.tokens() >= threshold)
    }

    /// Whether the prompt is within the limit, which has a margin, and the request keeps all other limits.
    pub(crate) fn fits(self) -> bool {
        let limit = if self.window_binds() { self.limit() } else { self.tokens_within_bytes() };
        limit.is_none_or(|limit| self.tokens() <= limit) && !self.is_overloaded() && !self.has_refused_calls()
    }

    /// Whether prompt and cap exceed the window itself.
    pub(crate) fn is_over(self) -> bool {
        let window = self.window().filter(|_| self.window_binds());
        window.is_some_and(|window| self.tokens() + self.cap().unwrap_or_default() > window)
    }

    pub(crate) fn status(self) -> Status {
        let state = self.state;
        let tokens = self.tokens();
        Status {
            tokens: tokens.0,
            fixed_tokens: self.scale(self.fixed()).min(tokens).0,
            window: self.window().map(|window| window.0),
            stated_window: self.stated_window().map(|window| window.0),
            threshold: self.threshold().map(|threshold| threshold.0),
            max_output: self.cap().map(|cap| cap.0),
            nodes: state.surface.len(),
            compactions: state.compactions,
            compacting: state.lock.is_some(),
            in_turn: state.turn.is_some(),
            awaits_reply: state.awaits_reply,
            next_seq: state.next,
        }
    }
}
