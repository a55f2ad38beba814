//! What one model's tokens cost, and how long its cache lasts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Usage;

/// The prices in force for one model, from [`Settings::tariff`](crate::Settings::tariff).
///
/// Unless the settings give prices, the unit is one token of uncached input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tariff {
    pub(crate) input: f64,
    pub(crate) cached: f64,
    /// Input that is stored in the cache for the usual time.
    pub(crate) cache_write: f64,
    /// Input that is stored for an hour.
    pub(crate) hour_cache_write: f64,
    pub(crate) output: f64,
    /// How long the cache keeps a prefix after its last use, if that is known.
    pub(crate) cache_lifetime: Option<Duration>,
    pub(crate) long_prompt: Option<LongPrompt>,
    /// A shorter prefix is not cached.
    pub(crate) least_cached: u64,
    /// What a million tokens of uncached input cost in US dollars, if that is known.
    pub(crate) dollars_per_million: Option<f64>,
}

/// Higher prices for all of a call whose prompt is long.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LongPrompt {
    /// They apply to a prompt of more tokens than this.
    pub above: u64,
    /// What the prices of input, cached or not, are multiplied by.
    pub input: f64,
    /// What the price of output is multiplied by.
    pub output: f64,
}

impl LongPrompt {
    /// Factors for `input` and `output` that apply `above` so many tokens of prompt.
    pub const fn new(above: u64, input: f64, output: f64) -> Self {
        Self { above, input, output }
    }
}

impl Tariff {
    /// What one call costs. A sum of several calls' usage could pass for a long prompt.
    pub fn cost(&self, usage: Usage) -> f64 {
        let factor = self.surcharge(usage.prompt_tokens).map_or(1.0, |long| long.output);
        self.prompt_cost(usage) + usage.completion_tokens as f64 * self.output * factor
    }

    /// What some calls of about one size cost, given the sum of their usage.
    pub(crate) fn cost_of_calls(&self, usage: Usage, calls: u64) -> f64 {
        let long_prompt = self.surcharge(usage.prompt_tokens / calls.max(1));
        Self { long_prompt, ..*self }.cost(usage)
    }

    /// The same as [`cost`](Self::cost) without the reply.
    pub fn prompt_cost(&self, usage: Usage) -> f64 {
        let written_for_an_hour = usage.hour_cache_write_tokens.min(usage.cache_write_tokens);
        let cost = usage.uncached_tokens() as f64 * self.input
            + usage.cached_tokens.min(usage.prompt_tokens) as f64 * self.cached
            + (usage.cache_write_tokens - written_for_an_hour) as f64 * self.cache_write
            + written_for_an_hour as f64 * self.hour_cache_write;
        cost * self.surcharge(usage.prompt_tokens).map_or(1.0, |long| long.input)
    }

    /// A cost in this tariff's unit as US dollars, if the model's list price is known or the settings give it.
    pub fn dollars(&self, cost: f64) -> Option<f64> {
        Some(cost / self.input * self.dollars_per_million? / 1e6)
    }

    /// How long the cache keeps a prefix after its last use, if that is known.
    pub fn cache_lifetime(&self) -> Option<Duration> {
        self.cache_lifetime
    }

    /// The higher prices, if a prompt of this size pays them.
    pub(crate) fn surcharge(&self, prompt_tokens: u64) -> Option<LongPrompt> {
        self.long_prompt.filter(|long| prompt_tokens > long.above)
    }

    /// What a token costs beyond a cached read when the cache has lost it.
    pub(crate) fn rewrite(&self) -> f64 {
        self.cache_write - self.cached
    }
}
