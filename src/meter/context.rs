//! What every decision is made from.

use super::{Meter, Sizer, lifetime};
use crate::{
    log::State,
    model::{Estimate, Share, Tariff, Tokens, known, tuning::words::UNKNOWN_WINDOW},
    settings::{ResolvedSettings, Settings},
};

/// A session as it stands, with its meter and its settings.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) state: &'a State,
    pub(crate) meter: Meter<'a>,
    pub(crate) sizer: &'a Sizer,
    pub(crate) settings: &'a Settings,
}

impl<'a> Context<'a> {
    pub(crate) fn new(meter: Meter<'a>, sizer: &'a Sizer) -> Self {
        Self { state: meter.state, meter, sizer, settings: &sizer.settings }
    }

    /// The settings that a model policy can override, for the session's route.
    pub(crate) fn resolved(self) -> ResolvedSettings<'a> {
        self.settings.resolved(self.state.route())
    }

    /// What the session's calls cost, with the cache lifetime that its requests ask for. If its writes are for an
    /// hour, that is their price and their lifetime.
    pub(crate) fn tariff(self) -> Tariff {
        let Some(header) = &self.state.header else { return known::PLAIN };
        let mut tariff = self.settings.tariff(&header.route);
        tariff.cache_lifetime = header.cache_lifetime().or(tariff.cache_lifetime);
        if self.state.cache.lasts_an_hour || lifetime::asks_for_an_hour(self.state) {
            Tariff { cache_write: tariff.hour_cache_write, cache_lifetime: Some(known::HOUR), ..tariff }
        } else {
            tariff
        }
    }

    /// Whether the provider's cache has let go of the conversation, so that an edit costs nothing.
    pub(crate) fn cache_is_cold(self) -> bool {
        self.tariff().cache_lifetime.is_some_and(|lifetime| self.state.cache.idle() > lifetime)
    }

    /// The window, or zero while it is unknown.
    pub(crate) fn window_or_zero(self) -> Tokens {
        self.meter.window().unwrap_or_default()
    }

    /// A share of the window or, while the window is unknown, of a usual one.
    pub(crate) fn share_of_window(self, share: Share) -> Estimate {
        self.meter.unscale(share.of(self.meter.window().unwrap_or(UNKNOWN_WINDOW)))
    }

    /// What the surface may take in a prompt of at most `tokens`.
    pub(crate) fn room_within(self, tokens: Option<Tokens>) -> Estimate {
        self.meter.estimate_within(tokens.unwrap_or(Tokens::MAX)) - self.meter.fixed()
    }

    /// Whether a safe point was marked, and the window is full enough for it to compact.
    pub(crate) fn is_at_safe_point(self) -> bool {
        let past = |(ratio, window): (f64, Tokens)| self.meter.tokens().as_f64() > window.as_f64() * ratio;
        self.state.safe_point && self.settings.safe_point_ratio.zip(self.meter.window()).is_some_and(past)
    }
}
