//! The settings in force for one route: its model policy, then the top level, then the preset's defaults.

use serde::{Deserialize, Serialize};

use super::{ModelPolicy, Preset, Settings};
use crate::model::{Route, Tariff, ThinkingRule, Tokens};

/// The settings that a reader of a log needs to measure, render and price it. They are logged with each header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rules {
    pub(crate) preset: Preset,
    pub(crate) threshold_ratio: f64,
    pub(crate) alternate_roles: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) no_cache_marks: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) no_hour_cache: bool,
    /// What is assumed of the model until a refusal shows otherwise.
    #[serde(default, skip_serializing_if = "ThinkingRule::is_bound")]
    pub(crate) thinking: ThinkingRule,
    /// The model's prices. Earlier releases logged none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tariff: Option<Tariff>,
    /// The prices of the model that summarizes, if the settings name one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) summary_tariff: Option<Tariff>,
}

impl Rules {
    /// Whether messages are sized in the same way under both.
    pub(crate) fn counts_like(self, other: Self) -> bool {
        self.preset == other.preset
    }
}

/// The settings in force for one route.
pub(crate) struct ResolvedSettings<'a> {
    preset: Preset,
    pub(crate) threshold_ratio: f64,
    pub(super) retain: Option<Retain>,
    pub(crate) summarizer: Option<(&'a str, &'a str)>,
    pub(crate) max_tokens: u64,
    pub(crate) compaction_retries: u32,
    pub(crate) max_overflow_retries: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Retain {
    Ratio(f64),
    Tokens(u64),
}

pub(super) const REFERENCE_RETAIN_RATIO: f64 = 0.16;
/// The working set and the current request are kept apart from the tail, so it can be short.
const DEFAULT_RETAIN_RATIO: f64 = 0.04;
/// A step does not grow with the window, so neither does the tail beyond a few of them.
const DEFAULT_MOST_RETAINED: Tokens = Tokens(2000);

const REFERENCE_OVERFLOW_RETRIES: u32 = 1;
/// Each refusal without figures takes a quarter off the window, so these find one a thirtieth of the stated size.
const DEFAULT_OVERFLOW_RETRIES: u32 = 12;

impl Settings {
    pub(crate) fn resolved(&self, route: Option<&Route>) -> ResolvedSettings<'_> {
        self.overridden(route.and_then(|route| self.policy_for(route)))
    }

    pub(crate) fn policy_for(&self, route: &Route) -> Option<&ModelPolicy> {
        self.model_policies.iter().find(|entry| entry.provider == route.provider && entry.model == route.model)
    }

    pub(crate) fn rules(&self, route: &Route) -> Rules {
        let resolved = self.resolved(Some(route));
        let summary_route = resolved.summarizer.map(|(provider, model)| Route::new(route.api, provider, model));
        Rules {
            preset: self.preset,
            threshold_ratio: resolved.threshold_ratio,
            tariff: Some(self.tariff(route)),
            summary_tariff: summary_route.map(|route| self.tariff(&route)),
            alternate_roles: self.alternate_roles,
            no_cache_marks: !self.cache_marks,
            no_hour_cache: !self.hour_cache,
            thinking: if self.preset == Preset::Reference { ThinkingRule::Bound } else { self.model(route).thinking },
        }
    }

    pub(super) fn overridden<'a>(&'a self, entry: Option<&'a ModelPolicy>) -> ResolvedSettings<'a> {
        let retain = |ratio: Option<f64>, tokens: Option<u64>| ratio.map(Retain::Ratio).or(tokens.map(Retain::Tokens));
        let pair = |provider: &'a Option<String>, model: &'a Option<String>| provider.as_deref().zip(model.as_deref());
        let summarizer = entry.and_then(|entry| pair(&entry.summarization_provider, &entry.summarization_model));
        let overflow_retries = entry.and_then(|entry| entry.max_overflow_retries).or(self.max_overflow_retries);
        ResolvedSettings {
            preset: self.preset,
            threshold_ratio: entry.and_then(|entry| entry.threshold_ratio).unwrap_or(self.threshold_ratio),
            retain: entry
                .and_then(|entry| retain(entry.retain_ratio, entry.retain_tokens))
                .or(retain(self.retain_ratio, self.retain_tokens)),
            summarizer: summarizer
                .or(pair(&self.summarization_provider, &self.summarization_model))
                .filter(|(provider, _)| !provider.is_empty()),
            max_tokens: entry.and_then(|entry| entry.max_tokens).unwrap_or(self.max_tokens),
            compaction_retries: entry.and_then(|entry| entry.compaction_retries).unwrap_or(self.compaction_retries),
            max_overflow_retries: overflow_retries.unwrap_or(if self.preset == Preset::Reference {
                REFERENCE_OVERFLOW_RETRIES
            } else {
                DEFAULT_OVERFLOW_RETRIES
            }),
        }
    }
}

impl ResolvedSettings<'_> {
    /// The size of the tail in this window.
    pub(crate) fn retain(&self, window: Tokens) -> Tokens {
        let share = |ratio: f64| Tokens((window.as_f64() * ratio) as u64);
        match self.retain {
            Some(Retain::Ratio(ratio)) => share(ratio),
            Some(Retain::Tokens(tokens)) => Tokens(tokens),
            None if self.preset == Preset::Reference => share(REFERENCE_RETAIN_RATIO),
            None => share(DEFAULT_RETAIN_RATIO).min(DEFAULT_MOST_RETAINED),
        }
    }
}
