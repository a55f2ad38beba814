//! What the proxy has done, as metrics and as totals.

use std::{collections::BTreeMap, fmt::Display, sync::Mutex};

use super::{PassReason, error::Fault};
use crate::{
    lock::lock,
    model::{SessionId, Tariff, Usage},
};

/// What a [`Proxy`](super::Proxy) has done since it was built.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// The steps of conversations that got a reply.
    pub steps: u64,
    /// The summary calls that succeeded.
    pub summaries: u64,
    /// The prompt tokens that went upstream, those of summaries and recall included.
    pub sent_tokens: u64,
    /// About how many the clients' own requests had.
    pub received_tokens: u64,
    /// What was paid for input, and for the output of calls that no client asked for, by each model's tariff.
    pub cost: f64,
    /// About what the input of the clients' own requests would have cost, in the same unit.
    pub unfolded_cost: f64,
    /// The tokens of the largest request, and its session.
    pub largest: Option<(u64, SessionId)>,
    /// How many requests were passed through as they came, by reason. See [`PassReason::is_missed_fold`].
    pub passed: BTreeMap<PassReason, u64>,
    /// How often a session or the store has failed.
    pub failures: u64,
    /// What came of the last failure, and its cause.
    pub last_failure: Option<String>,
}

#[derive(Default)]
pub(super) struct Tally(Mutex<Totals>);

impl Tally {
    pub(super) fn totals(&self) -> Totals {
        lock(&self.0).clone()
    }

    /// Counts a step whose request had `received` tokens, `repeated` of them from the one before.
    pub(super) fn add_step(&self, session: &SessionId, tariff: &Tariff, usage: Usage, received: u64, repeated: u64) {
        metrics::counter!("foldlog_proxy_steps_total").increment(1);
        metrics::counter!("foldlog_proxy_received_tokens_total").increment(received);
        self.add_call(usage, tariff.prompt_cost(usage));
        // Where the provider's cache was cold or absent, it would have been so for the client too.
        let mut unfolded = Usage::new(received, 0);
        unfolded.cached_tokens = if usage.cached_tokens > 0 { repeated.max(usage.cached_tokens) } else { 0 };
        unfolded.cache_write_tokens = if usage.cache_write_tokens > 0 { unfolded.uncached_tokens() } else { 0 };
        let mut totals = lock(&self.0);
        totals.steps += 1;
        totals.received_tokens = totals.received_tokens.saturating_add(received);
        totals.unfolded_cost += tariff.prompt_cost(if received == usage.prompt_tokens { usage } else { unfolded });
        totals.largest = totals.largest.take().max(Some((received, session.clone())));
    }

    pub(super) fn add_hidden_call(&self, tariff: &Tariff, usage: Usage) {
        self.add_call(usage, tariff.cost(usage));
    }

    pub(super) fn add_summary(&self, tariff: &Tariff, usage: Usage) {
        self.add_hidden_call(tariff, usage);
        lock(&self.0).summaries += 1;
    }

    /// Counts a request that is passed through because of `fault`.
    pub(super) fn note_passed(&self, fault: &Fault) {
        let reason = if let Fault::NotFoldable(reason) = fault {
            *reason
        } else {
            self.note_failure("a request went upstream as it came", fault);
            PassReason::Failure
        };
        metrics::counter!("foldlog_proxy_passed_total", "reason" => reason.name()).increment(1);
        let mut totals = lock(&self.0);
        let count = totals.passed.entry(reason).or_default();
        *count += 1;
        if let Some(cure) = reason.cure().filter(|_| *count == 1) {
            tracing::warn!("a request was not folded: {}. To have it folded, {cure}.", reason.description());
        }
    }

    /// `outcome` is what came of the failure.
    pub(super) fn note_failure(&self, outcome: &'static str, error: &dyn Display) {
        tracing::warn!("{outcome}: {error}");
        metrics::counter!("foldlog_proxy_failures_total", "outcome" => outcome).increment(1);
        let mut totals = lock(&self.0);
        totals.failures += 1;
        totals.last_failure = Some(format!("{outcome}: {error}"));
    }

    fn add_call(&self, usage: Usage, cost: f64) {
        metrics::counter!("foldlog_proxy_sent_tokens_total").increment(usage.prompt_tokens);
        let mut totals = lock(&self.0);
        totals.sent_tokens = totals.sent_tokens.saturating_add(usage.prompt_tokens);
        totals.cost += cost;
    }
}
