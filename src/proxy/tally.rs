//! What the proxy has done, as metrics and as totals.

use std::{collections::BTreeMap, fmt::Display, sync::Mutex};

use serde::Serialize;

use super::{PassReason, error::Fault, tuning::PRICED_SESSIONS};
use crate::{
    cost::Costs,
    lock::lock,
    model::{Seq, SessionId, Tariff, Usage},
};

/// What a [`Proxy`](super::Proxy) has done since it was built. [`Proxy::costs`](super::Proxy::costs) has the money.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// The steps of conversations that got a reply.
    pub steps: u64,
    /// The summary calls that succeeded.
    pub summaries: u64,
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
pub(super) struct ProxyTally {
    totals: Mutex<Totals>,
    /// Every call whose usage was seen, as if it cost the same with no proxy.
    paid: Mutex<Costs>,
    /// The sessions that have had a step, each with the seq of its first event since the proxy was built.
    sessions: Mutex<BTreeMap<SessionId, Seq>>,
}

impl ProxyTally {
    pub(super) fn totals(&self) -> Totals {
        lock(&self.totals).clone()
    }

    pub(super) fn paid(&self) -> (Costs, BTreeMap<SessionId, Seq>) {
        (*lock(&self.paid), lock(&self.sessions).clone())
    }

    /// Counts a step whose request had about `received` tokens as the client sent it, and began at `first_event`.
    pub(super) fn add_step(
        &self,
        (session, first_event): (&SessionId, Seq),
        tariff: &Tariff,
        usage: Usage,
        received: u64,
    ) {
        metrics::counter!("foldlog_proxy_steps_total").increment(1);
        metrics::counter!("foldlog_proxy_received_tokens_total").increment(received);
        self.add_call(tariff, usage);
        let mut sessions = lock(&self.sessions);
        if sessions.len() < PRICED_SESSIONS {
            sessions.entry(session.clone()).or_insert(first_event);
        }
        drop(sessions);
        let mut totals = lock(&self.totals);
        totals.steps += 1;
        totals.largest = totals.largest.take().max(Some((received, session.clone())));
    }

    pub(super) fn add_summary(&self, tariff: &Tariff, usage: Usage) {
        self.add_call(tariff, usage);
        lock(&self.totals).summaries += 1;
    }

    pub(super) fn add_call(&self, tariff: &Tariff, usage: Usage) {
        metrics::counter!("foldlog_proxy_sent_tokens_total").increment(usage.prompt_tokens);
        *lock(&self.paid) += Costs::of_other_call(tariff, usage);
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
        let mut totals = lock(&self.totals);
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
        let mut totals = lock(&self.totals);
        totals.failures += 1;
        totals.last_failure = Some(format!("{outcome}: {error}"));
    }
}
