//! What is taken to hold for a route's model: its entry in the catalogue, with the settings over that.

use super::Settings;
use crate::{
    model::{Route, Tariff, ThinkingRule, catalogue},
    wire::form,
};

/// What is taken to hold for one model, from [`Settings::model`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ModelFacts {
    /// Whether the catalogue has this very model. If not, the rest is its nearest relative's, or is unknown.
    pub is_listed: bool,
    /// The room for prompt and reply together. Where a provider limits the prompt alone, that is the limit plus
    /// the route's cap. A session goes by [`Route::window`], which a host may set to this.
    pub window: Option<u64>,
    /// The highest cap on a reply.
    pub max_output: Option<u64>,
    /// What the provider does with earlier thinking.
    pub thinking: ThinkingRule,
    /// What its tokens cost.
    pub tariff: Tariff,
}

impl Settings {
    /// What holds for a route's model: its entry in the catalogue, and over that, key by key, what is set.
    ///
    /// ```
    /// use foldlog::{Api, Route, Settings};
    ///
    /// let facts = Settings::default().model(&Route::new(Api::Anthropic, "anthropic", "claude-opus-5-5"));
    /// assert_eq!(facts.window, Some(1_000_000));
    /// assert_eq!(facts.tariff.dollars(1_000_000.0), Some(4.0));
    /// ```
    pub fn model(&self, route: &Route) -> ModelFacts {
        let found = catalogue::find(&route.model);
        let listed = found.map(|found| found.model);
        let policy = self.policy_for(route);
        let tariff = self.prices.over(found.map_or(form(route.api).rules().tariff, catalogue::CatalogueMatch::tariff));
        let thinking = route.thinking.or(policy.and_then(|policy| policy.thinking));
        ModelFacts {
            is_listed: found.is_some_and(|found| found.is_listed),
            window: policy.and_then(|policy| policy.window).or(listed.map(|model| model.window(route.max_output))),
            max_output: policy.and_then(|policy| policy.max_output).or(listed.and_then(|model| model.max_output)),
            thinking: thinking.or(listed.map(|model| model.thinking)).unwrap_or_default(),
            tariff: policy.and_then(|policy| policy.prices).map_or(tariff, |prices| prices.over(tariff)),
        }
    }

    /// What calls on this route cost: the prices that are set, over those of its model.
    pub fn tariff(&self, route: &Route) -> Tariff {
        self.model(route).tariff
    }
}
