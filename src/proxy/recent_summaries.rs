//! Lets requests that need the same summary share one call.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::{sync::OnceCell, time::Instant};

use super::{tenancy::digest, tuning::SUMMARY_KEPT};
use crate::{lock::lock, model::Summary, provider::SummaryCall};

/// A tenant's summaries that are under way or just made, by the hash of their call. Retries and best-of-n pay for one.
#[derive(Default)]
pub(super) struct RecentSummaries(Mutex<HashMap<u128, (Instant, Shareable)>>);

type Shareable = Arc<OnceCell<Summary>>;

impl RecentSummaries {
    pub(super) fn cell(&self, call: &SummaryCall) -> Shareable {
        let key = digest([call.request.route().model.as_bytes(), call.request.to_json().as_bytes()]);
        self.drop_old();
        lock(&self.0).entry(key).or_insert_with(|| (Instant::now(), Arc::default())).1.clone()
    }

    pub(super) fn drop_old(&self) {
        lock(&self.0).retain(|_, (made, cell)| made.elapsed() < SUMMARY_KEPT || Arc::strong_count(cell) > 1);
    }
}
