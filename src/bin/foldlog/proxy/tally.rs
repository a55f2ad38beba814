//! What the proxy has done, as metrics and as the lines with which `run` ends.

use std::sync::Mutex;

use foldlog::{Route, SessionId, Settings, Usage};

use super::lock;
use crate::terminal::{counted, thousands};

pub struct Tally {
    /// For their prices.
    settings: Settings,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    steps: u64,
    summaries: u64,
    /// Prompt tokens, those of summaries and recall included.
    sent: u64,
    received: u64,
    /// What was paid for input, and for the output of calls that the client did not ask for.
    cost: f64,
    /// What the client's own requests would have cost.
    unfolded_cost: f64,
    /// The session of the largest request, and that request's tokens.
    largest: Option<(u64, SessionId)>,
    failures: u64,
    last_failure: String,
}

impl Tally {
    pub fn new(settings: Settings) -> Self {
        Self { settings, totals: Mutex::default() }
    }

    /// Counts a step whose request had `received` tokens, `repeated` of them from the one before.
    pub fn add_step(&self, session: &SessionId, route: &Route, usage: Usage, received: u64, repeated: u64) {
        metrics::counter!("foldlog_proxy_steps_total").increment(1);
        metrics::counter!("foldlog_proxy_received_tokens_total").increment(received);
        self.add_call(usage, self.settings.tariff(route).prompt_cost(usage));
        // Where the provider's cache was cold or absent, it would have been so for the client too.
        let mut unfolded = Usage::new(received, 0);
        unfolded.cached_tokens = if usage.cached_tokens > 0 { repeated.max(usage.cached_tokens) } else { 0 };
        unfolded.cache_write_tokens = if usage.cache_write_tokens > 0 { unfolded.uncached_tokens() } else { 0 };
        let mut totals = lock(&self.totals);
        totals.steps += 1;
        totals.received = totals.received.saturating_add(received);
        totals.unfolded_cost += self.settings.tariff(route).prompt_cost(unfolded);
        totals.largest = totals.largest.take().max(Some((received, session.clone())));
    }

    pub fn add_hidden_call(&self, route: &Route, usage: Usage) {
        self.add_call(usage, self.settings.tariff(route).cost(usage));
    }

    pub fn add_summary(&self, route: &Route, usage: Usage) {
        self.add_hidden_call(route, usage);
        lock(&self.totals).summaries += 1;
    }

    /// `outcome` is what came of the failure.
    pub fn note_failure(&self, outcome: &'static str, error: &anyhow::Error) {
        tracing::warn!("{outcome}: {error:#}");
        metrics::counter!("foldlog_proxy_failures_total", "outcome" => outcome).increment(1);
        let mut totals = lock(&self.totals);
        totals.failures += 1;
        totals.last_failure = format!("{outcome}: {error:#}");
    }

    /// The report, and the session that is most worth a look.
    pub fn report(&self) -> (Vec<String>, Option<SessionId>) {
        let totals = lock(&self.totals);
        let mut lines = Vec::new();
        if totals.steps == 0 {
            lines.push("no step of an agent was folded".into());
        } else {
            let summaries = if totals.summaries == 1 { "summary" } else { "summaries" };
            lines.push(format!("{}, {} {summaries}", counted(totals.steps, "step"), thousands(totals.summaries)));
            lines.push(format!(
                "sent {} tokens for about {} received",
                thousands(totals.sent),
                thousands(totals.received)
            ));
        }
        if totals.unfolded_cost > 0.0 {
            let saving = 100.0 * (1.0 - totals.cost / totals.unfolded_cost);
            lines.push(format!("estimated saving on input, against sending all of it: {}%", saving.round() as i64));
        }
        if totals.failures > 0 {
            lines.push(format!("warning: {}; the last: {}", counted(totals.failures, "failure"), totals.last_failure));
        }
        (lines, totals.largest.clone().map(|(_, session)| session))
    }

    fn add_call(&self, usage: Usage, cost: f64) {
        metrics::counter!("foldlog_proxy_sent_tokens_total").increment(usage.prompt_tokens);
        let mut totals = lock(&self.totals);
        totals.sent = totals.sent.saturating_add(usage.prompt_tokens);
        totals.cost += cost;
    }
}
