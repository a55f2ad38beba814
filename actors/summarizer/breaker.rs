//! A circuit breaker: after failures, something is left alone for a while.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Seq, tuning::runtime::*};

/// A rest ends after a time or, for one session, once it has logged enough more events, so that a
/// busy session tries again sooner than the clock would let it.
pub(in crate::actors) struct Breaker {
    /// How many failures in a row bring the first rest.
    tolerance: u32,
    failures: u32,
    rest: Option<BreakerPause>,
}

#[derive(Clone, Copy)]
struct BreakerPause {
    until_time: Instant,
    until_seq: Seq,
}

impl Breaker {
    pub(in crate::actors) fn after_failures(tolerance: u32) -> Self {
        Self { tolerance, failures: 0, rest: None }
    }

    /// `next` is the seq of the session's next event, or 0 for a breaker that goes by time alone.
    pub(in crate::actors) fn is_resting(&self, next: Seq) -> bool {
        self.rest.is_some_and(|rest| Instant::now() < rest.until_time && next < rest.until_seq)
    }

    pub(in crate::actors) fn succeed(&mut self) {
        self.failures = 0;
        self.rest = None;
    }

    /// Notes a failure, and returns the length of the rest that it brings.
    pub(in crate::actors) fn fail(&mut self, next: Seq) -> Option<Duration> {
        // Calls that were already in flight tell nothing new.
        if self.is_resting(next) {
            return None;
        }
        self.failures = self.failures.saturating_add(1);
        let factor = REST_GROWTH.saturating_pow(self.failures.checked_sub(self.tolerance)?);
        let length = FIRST_REST.saturating_mul(factor).min(LONGEST_REST);
        let until_seq = next + FIRST_REST_EVENTS * Seq::from(factor);
        self.rest = Some(BreakerPause { until_time: Instant::now() + length, until_seq });
        Some(length)
    }
}
