//! Costs, and how they add up.

use std::{iter::Sum, ops::AddAssign};

use serde::{Serialize, Serializer};

use crate::model::{Tariff, Usage};

/// What some calls cost through foldlog, and what the agent would have paid alone. Costs can be summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(remote = "Self")]
#[non_exhaustive]
pub struct Costs {
    /// The amounts, in tokens of uncached input. [`dollars`](Self::dollars) has them in money.
    #[serde(flatten)]
    pub tokens: Amounts,
    #[serde(skip)]
    pub(super) dollars: Amounts,
    /// The calls of models whose price in dollars is not known.
    pub unpriced_calls: u64,
    /// The agent's steps that got a reply, rewound ones too.
    pub steps: u64,
    /// The summaries that were paid for.
    pub summaries: u64,
    /// The calls by which the model looked up what had left its prompt. In a replay, these are the steps whose
    /// recorded calls used such a thing.
    pub lookups: u64,
    /// In a replay, the lookups of a path.
    pub missing_paths: u64,
    /// In a replay, the lookups of a long identifier or a hash.
    pub missing_names: u64,
    /// In a replay, the lookups of the lines that an edit quoted.
    pub blind_edits: u64,
    /// How often the agent would have summarized its own history.
    pub alone_summaries: u64,
    /// The prompts of the steps and of recall, through foldlog.
    pub sent: PromptTokens,
    /// The prompts that the agent would have sent alone.
    pub sent_alone: PromptTokens,
    /// Whether any cost through foldlog is modelled, because no provider reported it.
    pub is_estimate: bool,
    /// Whether any call was made under a subscription, which does not pay the API's prices.
    pub is_subscription: bool,
}

/// The parts of a bill, all in one unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Amounts {
    /// The whole bill through foldlog, which is the sum of the next five.
    pub total: f64,
    /// The steps' prompts.
    pub steps_cost: f64,
    /// The steps' replies, which cost the same either way.
    pub replies_cost: f64,
    /// Summaries, failed ones too.
    pub summaries_cost: f64,
    /// Lookups of what had left the prompt.
    pub lookups_cost: f64,
    /// Other calls that the agent would have made in any case, such as steps that broke off.
    pub other_cost: f64,
    /// The whole bill of the agent alone.
    pub alone: f64,
    /// The part of `alone` that is for the agent's own summaries.
    pub alone_summaries_cost: f64,
    /// What a replayed log's steps cost when they were recorded.
    pub billed: f64,
}

/// The tokens of some prompts, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PromptTokens {
    /// All of them.
    pub tokens: u64,
    /// The tokens that were read from the cache.
    pub cache_reads: u64,
    /// The tokens that were written to the cache.
    pub cache_writes: u64,
}

impl Costs {
    /// The amounts in US dollars, if the price of every model that was called is known.
    pub fn dollars(&self) -> Option<Amounts> {
        (self.unpriced_calls == 0).then_some(self.dollars)
    }

    /// The bill through foldlog over that of the agent alone. Below 1, foldlog has saved something.
    pub fn ratio(&self) -> f64 {
        let Amounts { total, alone, .. } = self.dollars().unwrap_or(self.tokens);
        if alone > 0.0 { total / alone } else { 1.0 }
    }

    /// Amounts in the unit of `tariff`, with no counts. Their `total` is worked out here.
    pub(super) fn of_amounts(mut amounts: Amounts, tariff: &Tariff) -> Self {
        let Amounts { steps_cost, replies_cost, summaries_cost, lookups_cost, other_cost, .. } = amounts;
        amounts.total = steps_cost + replies_cost + summaries_cost + lookups_cost + other_cost;
        Self {
            tokens: amounts.map(|cost| cost / tariff.input),
            dollars: amounts.map(|cost| tariff.dollars(cost).unwrap_or_default()),
            unpriced_calls: tariff.dollars_per_million.is_none().into(),
            ..Self::default()
        }
    }

    /// A call that costs the same with foldlog and without.
    pub(crate) fn of_other_call(tariff: &Tariff, usage: Usage) -> Self {
        Self::of_amounts(Amounts::either_way(tariff.cost(usage)), tariff)
    }

    /// Adds to both sides the part of `paid` that these costs lack, because no log has those calls. In shadow mode it
    /// is the agent's own requests that were paid for. If another process has written to the same logs, they have more
    /// than was paid here, and that part is taken off both sides.
    #[cfg(feature = "proxy")]
    pub(crate) fn add_unlogged(&mut self, paid: &Self, is_shadow: bool) {
        // An estimate for a call with no usage may well be above the payer's own.
        let least = if self.is_estimate { 0.0 } else { f64::MIN };
        for (logged, paid) in [(&mut self.tokens, paid.tokens), (&mut self.dollars, paid.dollars)] {
            let rest = paid.total - if is_shadow { logged.alone } else { logged.total };
            *logged = logged.plus(Amounts::either_way(rest.max(least)));
        }
        self.unpriced_calls = self.unpriced_calls.max(paid.unpriced_calls);
    }
}

impl Amounts {
    /// What foldlog has saved. It is negative if foldlog has cost more.
    pub fn saved(&self) -> f64 {
        self.alone - self.total
    }

    fn either_way(cost: f64) -> Self {
        Self { total: cost, other_cost: cost, alone: cost, ..Self::default() }
    }

    fn plus(self, other: Self) -> Self {
        self.zip(other, |one, other| one + other)
    }

    fn map(self, convert: impl Fn(f64) -> f64) -> Self {
        self.zip(self, |amount, _| convert(amount))
    }

    fn zip(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            total: join(self.total, other.total),
            steps_cost: join(self.steps_cost, other.steps_cost),
            replies_cost: join(self.replies_cost, other.replies_cost),
            summaries_cost: join(self.summaries_cost, other.summaries_cost),
            lookups_cost: join(self.lookups_cost, other.lookups_cost),
            other_cost: join(self.other_cost, other.other_cost),
            alone: join(self.alone, other.alone),
            alone_summaries_cost: join(self.alone_summaries_cost, other.alone_summaries_cost),
            billed: join(self.billed, other.billed),
        }
    }
}

impl From<Usage> for PromptTokens {
    fn from(usage: Usage) -> Self {
        Self { tokens: usage.prompt_tokens, cache_reads: usage.cached_tokens, cache_writes: usage.cache_write_tokens }
    }
}

impl AddAssign for PromptTokens {
    fn add_assign(&mut self, other: Self) {
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.cache_reads = self.cache_reads.saturating_add(other.cache_reads);
        self.cache_writes = self.cache_writes.saturating_add(other.cache_writes);
    }
}

impl AddAssign for Costs {
    fn add_assign(&mut self, other: Self) {
        self.tokens = self.tokens.plus(other.tokens);
        self.dollars = self.dollars.plus(other.dollars);
        self.unpriced_calls += other.unpriced_calls;
        self.steps += other.steps;
        self.summaries += other.summaries;
        self.lookups += other.lookups;
        self.missing_paths += other.missing_paths;
        self.missing_names += other.missing_names;
        self.blind_edits += other.blind_edits;
        self.alone_summaries += other.alone_summaries;
        self.sent += other.sent;
        self.sent_alone += other.sent_alone;
        self.is_estimate |= other.is_estimate;
        self.is_subscription |= other.is_subscription;
    }
}

impl Sum for Costs {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|costs| sum += costs);
        sum
    }
}

/// The fields, and then `ratio` and `dollars`.
impl Serialize for Costs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten, serialize_with = "fields")]
            fields: &'a Costs,
            ratio: f64,
            dollars: Option<Amounts>,
        }
        fn fields<S: Serializer>(costs: &&Costs, serializer: S) -> Result<S::Ok, S::Error> {
            Costs::serialize(costs, serializer)
        }
        Whole { fields: self, ratio: self.ratio(), dollars: self.dollars() }.serialize(serializer)
    }
}
