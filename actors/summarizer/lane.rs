//! A lane: one tenant's way to one summarizer, with its own breaker and its own pause for rate limits.
//!
//! The sessions that have no tenant share a lane to each of the runtime's summarizers.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{sync::Notify, time::Instant};

use super::{
    breaker::Breaker,
    pool::Pool,
    queue::{LaneLoad, Permit, Urgency},
};
use crate::{
    engine::Engine,
    lock::lock,
    model::{Summary, SummaryError, tuning::runtime::*},
    provider::SummaryCall,
};

pub(in crate::actors) struct Lane {
    pub(in crate::actors) pool: Arc<Pool>,
    load: Arc<LaneLoad>,
    breaker: Mutex<Breaker>,
    /// Wakes the calls that are waiting when a rest begins.
    rest_began: Notify,
    paused_until: Mutex<Instant>,
}

impl Lane {
    /// A lane that may use all of the pool's actors.
    pub(in crate::actors) fn whole(pool: Arc<Pool>) -> Arc<Self> {
        Self::new(pool.workers.len(), pool)
    }

    /// A lane that leaves some of them to others, even while its own calls hang.
    pub(in crate::actors) fn sharing(pool: Arc<Pool>) -> Arc<Self> {
        Self::new(pool.workers.len().div_ceil(TENANT_SHARE_PARTS), pool)
    }

    /// Who summarizes: the model in the settings, else the route's, else the first summarizer's own.
    pub(in crate::actors) fn choose<'a>(
        lanes: &'a [Arc<Self>],
        engine: &'a Engine,
    ) -> Option<(&'a Arc<Self>, &'a str)> {
        let serving = |(provider, model): (&'a str, &'a str)| {
            let mut lanes = lanes.iter().filter(|lane| lane.pool.profile.provider == provider);
            Some((lanes.clone().find(|lane| lane.pool.profile.model == model).or(lanes.next())?, model))
        };
        let of_settings = engine.cx().resolved().summarizer;
        let of_route = engine.state().route().map(|route| (&*route.provider, &*route.model));
        let first = lanes.first().map(|lane| (lane, &*lane.pool.profile.model));
        of_settings.and_then(serving).or_else(|| of_route.and_then(serving)).or(first)
    }

    pub(in crate::actors) fn queued(&self) -> usize {
        self.load.waiting()
    }

    pub(in crate::actors) fn is_crowded(&self) -> bool {
        self.pool.queue.is_crowded(&self.load)
    }

    /// Whether the summarizer is being left alone: its calls keep failing, or it has asked for a long wait.
    pub(in crate::actors) fn is_resting(&self) -> bool {
        lock(&self.breaker).is_resting(0) || self.pause_left() > LONGEST_RETRY_DELAY
    }

    /// One call, made again after a failure that may pass. `new_call` makes each attempt.
    pub(in crate::actors) async fn call(
        &self,
        new_call: impl Fn() -> SummaryCall,
        urgency: &Urgency,
    ) -> Result<Summary, SummaryError> {
        let delays = ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY).with_max_times(CALL_RETRIES);
        let mut delays = delays.with_jitter().build();
        loop {
            let permit = tokio::select! {
                biased;
                () = self.rest_began.notified() => return Err(SummaryError::Resting),
                permit = self.permit(urgency) => permit?,
            };
            let error = match self.pool.call(&permit, new_call()).await {
                Err(error) if error.is_retryable() => error,
                // Even an unusable answer shows that the summarizer can be reached.
                settled => {
                    lock(&self.breaker).succeed();
                    return settled;
                }
            };
            let delay = delays.next();
            let wait = self.note_failure(&error, delay.unwrap_or(FIRST_RETRY_DELAY));
            // Released only now, so that the next in line finds the pause or the rest.
            drop(permit);
            if delay.is_none() || wait > LONGEST_RETRY_DELAY || self.is_resting() {
                return Err(error);
            }
            tokio::time::sleep(wait).await;
            if self.is_resting() {
                return Err(error);
            }
        }
    }

    fn new(most_calls: usize, pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            pool,
            load: LaneLoad::new(most_calls),
            breaker: Breaker::after_failures(SHARED_FAILURES).into(),
            rest_began: Notify::new(),
            paused_until: Instant::now().into(),
        })
    }

    /// Waits out any pause, and then for an actor. No actor is held during a pause, as others may use it.
    async fn permit(&self, urgency: &Urgency) -> Result<Permit, SummaryError> {
        loop {
            match self.pause_left() {
                Duration::ZERO => {}
                left if left > LONGEST_RETRY_DELAY => return Err(SummaryError::Resting),
                left => tokio::time::sleep(left).await,
            }
            let permit = self.pool.queue.permit(&self.load, urgency).await?;
            if self.pause_left().is_zero() {
                return Ok(permit);
            }
        }
    }

    /// Counts a failed call, and returns how long to wait: what the provider asks for, or else `delay`.
    fn note_failure(&self, error: &SummaryError, delay: Duration) -> Duration {
        let refusal = if let SummaryError::Provider(error) = error { Some(error) } else { None };
        let asked = refusal.and_then(|error| error.retry_after);
        let wait = asked.unwrap_or(delay).min(LONGEST_REST);
        let is_rate_limit = refusal.is_some_and(|error| error.rate_limited);
        if is_rate_limit {
            let mut paused_until = lock(&self.paused_until);
            *paused_until = (*paused_until).max(Instant::now() + wait);
        }
        // A rate limit that says when it ends is no sign of an outage.
        if !(is_rate_limit && asked.is_some()) {
            lock(&self.breaker).fail(0);
        }
        if self.is_resting() {
            self.rest_began.notify_waiters();
        }
        wait
    }

    fn pause_left(&self) -> Duration {
        lock(&self.paused_until).saturating_duration_since(Instant::now())
    }
}
