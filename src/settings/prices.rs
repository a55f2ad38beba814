//! Prices that the settings give, over those that are known of a model.

use std::time::Duration;

use serde::Deserialize;

use crate::{
    model::{LongPrompt, Route, Tariff, known},
    wire::form,
};

/// What a token costs, in any one unit. Only the ratios matter.
///
/// While `input`, `cached` and `output` all have their defaults, the model's known prices stand for them.
/// Each of the others that is unset is the model's too.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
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
}

impl Default for Prices {
    fn default() -> Self {
        Self {
            input: 1.0,
            cached: 0.1,
            output: 5.0,
            cache_write: None,
            hour_cache_write: None,
            cache_seconds: None,
            long_prompt: None,
        }
    }
}

impl Prices {
    pub(super) fn tariff(self, route: &Route) -> Tariff {
        let known = known::tariff(&route.model).unwrap_or(form(route.api).rules().tariff);
        let basics = |prices: Self| [prices.input, prices.cached, prices.output];
        let is_given = basics(self) != basics(Self::default());
        let [input, cached, output] = if is_given { basics(self) } else { [known.input, known.cached, known.output] };
        let lifetime = |seconds| (seconds > 0).then(|| Duration::from_secs(seconds));
        Tariff {
            input,
            cached,
            output,
            cache_write: self.cache_write.unwrap_or(known.cache_write * input),
            hour_cache_write: self.hour_cache_write.unwrap_or(known.hour_cache_write * input),
            cache_lifetime: self.cache_seconds.map_or(known.cache_lifetime, lifetime),
            long_prompt: self.long_prompt.or(known.long_prompt),
        }
    }
}
