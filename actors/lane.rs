//! The scheduler: one lane for each summarizer, shared by all sessions.
//!
//! A session has at most one call waiting, and each further call queues anew, so first come first
//! served is fair. A call that a step is blocked on goes before the rest.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

use super::{summarizer::Job, supervisor::Worker};
use crate::{
    lock::lock,
    log::State,
    model::{CapField, Route, Seq, SummaryError},
    provider::{Profile, Summarizer},
    settings::Policy,
};

/// So many sessions must find a summarizer unreachable in a row before all leave it alone.
const FAILURES_TO_REST: u32 = 6;

pub(super) struct Lane {
    pub(super) summarizer: Arc<dyn Summarizer>,
    pub(super) workers: Vec<Arc<Worker<Job>>>,
    pub(super) profile: Profile,
    bound: usize,
    queue: Mutex<Queue>,
    pub(super) breaker: Mutex<Breaker>,
    /// Windows that this provider's overflow errors have stated, by model.
    pub(super) windows: Mutex<HashMap<String, u64>>,
}

struct Queue {
    free: VecDeque<usize>,
    waiting: VecDeque<(Arc<AtomicBool>, oneshot::Sender<Seat>)>,
    paused_until: Instant,
}

/// The use of one summarizer actor, which passes to the next in line when this is dropped.
pub(super) struct Seat {
    lane: Option<Arc<Lane>>,
    pub(super) worker: usize,
}

impl Lane {
    pub(super) fn new(summarizer: Arc<dyn Summarizer>, bound: usize) -> Arc<Self> {
        let profile = summarizer.profile();
        let workers: Vec<_> = (0..profile.concurrency.max(1)).map(|_| Worker::new()).collect();
        let queue =
            Queue { free: (0..workers.len()).collect(), waiting: VecDeque::new(), paused_until: Instant::now() }.into();
        let breaker = Breaker::after_failures(FAILURES_TO_REST).into();
        Arc::new(Self { summarizer, workers, profile, bound, queue, breaker, windows: Mutex::default() })
    }

    /// Who summarizes: the model in the settings, else the route's, else the first summarizer's own.
    pub(super) fn choose<'a>(
        lanes: &'a [Arc<Self>],
        state: &'a State,
        policy: &Policy<'a>,
    ) -> Option<(&'a Arc<Self>, &'a str)> {
        let serving = |(provider, model): (&'a str, &'a str)| {
            let mut lanes = lanes.iter().filter(|lane| lane.profile.provider == provider);
            Some((lanes.clone().find(|lane| lane.profile.model == model).or(lanes.next())?, model))
        };
        let route = state.header.as_ref().map(|header| (&*header.route.provider, &*header.route.model));
        let default = lanes.first().map(|lane| (lane, &*lane.profile.model));
        policy.summarizer.and_then(serving).or_else(|| route.and_then(serving)).or(default)
    }

    /// Where this lane's calls for `model` go, on behalf of a session.
    pub(super) fn route(&self, model: &str, state: &State) -> Route {
        let (profile, session) = (&self.profile, state.header.as_ref().map(|header| &header.route));
        let route =
            Route::new(profile.api.or(session.map(|route| route.api)).unwrap_or_default(), &profile.provider, model);
        let same = session.filter(|session| session.same_model(&route) && session.api == route.api);
        let known = profile.window.filter(|_| profile.model == model);
        let assumed = state.window().filter(|_| known.is_none() || same.is_some());
        let window = [known, assumed, lock(&self.windows).get(model).copied()].into_iter().flatten().min();
        let cap_field: CapField = profile.cap_field.or(same.map(|route| route.cap_field)).unwrap_or(route.cap_field);
        Route { window, cap_field, ..route }
    }

    pub(super) fn depth(&self) -> usize {
        lock(&self.queue).waiting.iter().filter(|(_, seat)| !seat.is_closed()).count()
    }

    /// Whether the half of the queue that is not kept for blocked steps is full.
    pub(super) fn is_crowded(&self) -> bool {
        let queue = lock(&self.queue);
        queue.free.is_empty() && queue.waiting.len() >= self.bound / 2
    }

    /// Holds back every call to this summarizer, because one has met a rate limit.
    pub(super) fn pause(&self, wait: Duration) {
        let mut queue = lock(&self.queue);
        queue.paused_until = queue.paused_until.max(Instant::now() + wait);
    }

    /// Waits for a turn to call. `urgent` may become true meanwhile.
    pub(super) async fn seat(self: &Arc<Self>, urgent: Arc<AtomicBool>) -> Result<Seat, SummaryError> {
        let (give, given) = oneshot::channel();
        let free = {
            let mut queue = lock(&self.queue);
            let free = queue.free.pop_front();
            if free.is_none() {
                queue.waiting.retain(|(_, seat)| !seat.is_closed());
                if queue.waiting.len() >= self.bound {
                    return Err(SummaryError::QueueFull);
                }
                queue.waiting.push_back((urgent, give));
                self.report(&queue);
            }
            free
        };
        let seat = match free {
            Some(worker) => Seat { lane: Some(self.clone()), worker },
            None => given.await.map_err(|_| SummaryError::Crashed)?,
        };
        loop {
            let until = lock(&self.queue).paused_until;
            if until <= Instant::now() {
                return Ok(seat);
            }
            tokio::time::sleep_until(until).await;
        }
    }

    fn report(&self, queue: &Queue) {
        let (provider, model) = (self.profile.provider.clone(), self.profile.model.clone());
        metrics::gauge!("foldlog_summary_queue_depth", "provider" => provider, "model" => model)
            .set(queue.waiting.len() as f64);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Some(lane) = self.lane.take() else { return };
        let mut queue = lock(&lane.queue);
        loop {
            let next = queue.waiting.iter().position(|(urgent, _)| urgent.load(Ordering::Relaxed)).unwrap_or(0);
            let Some((_, give)) = queue.waiting.remove(next) else { break queue.free.push_back(self.worker) };
            match give.send(Seat { lane: Some(lane.clone()), worker: self.worker }) {
                Ok(()) => break,
                Err(mut unwanted) => unwanted.lane = None,
            }
        }
        lane.report(&queue);
    }
}

/// A circuit breaker. A rest ends after a time or, for one session, after it has logged enough more
/// events, so that a busy session tries again sooner than the clock would let it.
pub(super) struct Breaker {
    tolerance: u32,
    failures: u32,
    until: Option<(Instant, Seq)>,
}

impl Breaker {
    const FIRST_REST: Duration = Duration::from_secs(10);
    const LONGEST_REST: Duration = Duration::from_secs(600);
    const FIRST_EVENTS: Seq = 16;

    pub(super) fn after_failures(tolerance: u32) -> Self {
        Self { tolerance, failures: 0, until: None }
    }

    pub(super) fn is_resting(&self, next: Seq) -> bool {
        self.until.is_some_and(|(time, seq)| Instant::now() < time && next < seq)
    }

    pub(super) fn succeed(&mut self) {
        (self.failures, self.until) = (0, None);
    }

    /// Notes a failure, and returns the rest that it brings, which is four times the last.
    pub(super) fn fail(&mut self, next: Seq) -> Option<Duration> {
        // Calls that were already in flight tell nothing new.
        if self.is_resting(next) {
            return None;
        }
        self.failures = self.failures.saturating_add(1);
        let factor = 4u32.saturating_pow(self.failures.checked_sub(self.tolerance)?);
        let rest = Self::FIRST_REST.saturating_mul(factor).min(Self::LONGEST_REST);
        self.until = Some((Instant::now() + rest, next + Self::FIRST_EVENTS * Seq::from(factor)));
        Some(rest)
    }
}
