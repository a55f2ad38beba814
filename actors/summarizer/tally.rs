//! What the calls of one compaction have used so far.

use std::sync::Mutex;

use crate::{
    lock::lock,
    model::{Charge, Purpose, Route, Usage},
    provider::{Reported, SummaryCall},
};

/// It outlives the calls, so it also knows of those that failed or were dropped halfway.
#[derive(Default)]
pub(in crate::actors) struct UsageTally(Mutex<Calls>);

#[derive(Default)]
struct Calls {
    /// All the calls of one compaction go to one model.
    route: Option<Route>,
    reports: Vec<Reported>,
}

impl UsageTally {
    pub(in crate::actors) fn add(&self, call: &SummaryCall) {
        let mut calls = lock(&self.0);
        calls.route = Some(call.request.route().clone());
        calls.reports.push(call.reported.clone());
    }

    /// All that was reported, if anything was.
    pub(in crate::actors) fn usage(&self) -> Option<Usage> {
        lock(&self.0).reports.iter().filter_map(Reported::get).reduce(Usage::plus)
    }

    /// What to log if the compaction ends with no summary.
    pub(in crate::actors) fn charge_for_failure(&self) -> Option<Charge> {
        let usage = self.usage()?;
        Some(Charge::new(Purpose::FailedCompaction, lock(&self.0).route.as_ref(), usage))
    }
}
