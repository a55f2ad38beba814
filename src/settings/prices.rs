//! Prices that the settings give, over those of the model's entry in the catalogue.

use std::time::Duration;

use serde::Deserialize;

use crate::model::{LongPrompt, Tariff, known::PLAIN};

/// What a token costs, in any one unit. Only the ratios matter.
///
/// Each price that is not set has the model's own ratio to `input`. In a file, a price is set by naming it. In
/// code, it is set by giving it a value other than its default.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "SetPrices")]
#[non_exhaustive]
pub struct Prices {
    /// Input that is not in the provider's cache.
    pub input: f64,
    /// Input that is.
    pub cached: f64,
    /// Output.
    pub output: f64,
    /// Input that is written to the cache.
    pub cache_write: Option<f64>,
    /// Input that is written to it for an hour.
    pub hour_cache_write: Option<f64>,
    /// How long the cache keeps a prefix after its last use. 0 says that it does not expire.
    pub cache_seconds: Option<u64>,
    /// Higher prices for a long prompt.
    pub long_prompt: Option<LongPrompt>,
    /// What a million tokens of uncached input cost in US dollars.
    pub dollars_per_million: Option<f64>,
    /// Whether a file named `cached`, and `output`.
    named: (bool, bool),
}

/// The prices that are set.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SetPrices {
    pub(super) input: Option<f64>,
    pub(super) cached: Option<f64>,
    pub(super) output: Option<f64>,
    pub(super) cache_write: Option<f64>,
    pub(super) hour_cache_write: Option<f64>,
    pub(super) cache_seconds: Option<u64>,
    pub(super) long_prompt: Option<LongPrompt>,
    pub(super) dollars_per_million: Option<f64>,
}

impl Default for Prices {
    fn default() -> Self {
        SetPrices::default().into()
    }
}

impl From<SetPrices> for Prices {
    fn from(set: SetPrices) -> Self {
        Self {
            input: set.input.unwrap_or(PLAIN.input),
            cached: set.cached.unwrap_or(PLAIN.cached),
            output: set.output.unwrap_or(PLAIN.output),
            cache_write: set.cache_write,
            hour_cache_write: set.hour_cache_write,
            cache_seconds: set.cache_seconds,
            long_prompt: set.long_prompt,
            dollars_per_million: set.dollars_per_million,
            named: (set.cached.is_some(), set.output.is_some()),
        }
    }
}

impl Prices {
    pub(super) fn set(self) -> SetPrices {
        let if_set = |price: f64, default: f64, is_named: bool| (is_named || price != default).then_some(price);
        SetPrices {
            input: Some(self.input),
            cached: if_set(self.cached, PLAIN.cached, self.named.0),
            output: if_set(self.output, PLAIN.output, self.named.1),
            cache_write: self.cache_write,
            hour_cache_write: self.hour_cache_write,
            cache_seconds: self.cache_seconds,
            long_prompt: self.long_prompt,
            dollars_per_million: self.dollars_per_million,
        }
    }

    /// `known`, in the unit of these prices and with those that are set in place of its own.
    pub(super) fn over(self, known: Tariff) -> Tariff {
        let set = self.set();
        let or_known = |set: Option<f64>, price: f64| set.unwrap_or(price / known.input * self.input);
        let lifetime = |seconds| (seconds > 0).then(|| Duration::from_secs(seconds));
        Tariff {
            input: self.input,
            cached: or_known(set.cached, known.cached),
            output: or_known(set.output, known.output),
            cache_write: or_known(set.cache_write, known.cache_write),
            hour_cache_write: or_known(set.hour_cache_write, known.hour_cache_write),
            cache_lifetime: set.cache_seconds.map_or(known.cache_lifetime, lifetime),
            long_prompt: set.long_prompt.or(known.long_prompt),
            least_cached: known.least_cached,
            dollars_per_million: set.dollars_per_million.or(known.dollars_per_million),
        }
    }
}
