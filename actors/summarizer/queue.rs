//! The queue for one summarizer's actors, shared by all sessions.
//!
//! A session has at most one call waiting, and each further call queues anew, so first come first
//! served is fair. A call that a step is blocked on goes before the rest.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{lock::lock, model::SummaryError, provider::Profile};

/// Raised once somebody waits for a summary. It can be raised while the call is queued.
#[derive(Clone, Default)]
pub(in crate::actors) struct Urgency(CancellationToken);

impl Urgency {
    pub(in crate::actors) fn raise(&self) {
        self.0.cancel();
    }

    pub(in crate::actors) fn is_raised(&self) -> bool {
        self.0.is_cancelled()
    }

    pub(in crate::actors) async fn raised(&self) {
        self.0.cancelled().await;
    }
}

pub(super) struct Queue {
    /// How many calls may wait.
    capacity: usize,
    labels: [(&'static str, String); 2],
    state: Mutex<State>,
}

struct State {
    /// The actors that have no call.
    free: VecDeque<usize>,
    waiting: VecDeque<Waiter>,
    paused_until: Instant,
}

struct Waiter {
    urgency: Urgency,
    grant: oneshot::Sender<Permit>,
}

/// The use of one summarizer actor, which passes to the next in line when this is dropped.
pub(super) struct Permit {
    queue: Option<Arc<Queue>>,
    pub(super) worker: usize,
}

impl Queue {
    pub(super) fn new(profile: &Profile, workers: usize, capacity: usize) -> Arc<Self> {
        let labels = [("provider", profile.provider.clone()), ("model", profile.model.clone())];
        let state = State { free: (0..workers).collect(), waiting: VecDeque::new(), paused_until: Instant::now() };
        Arc::new(Self { capacity, labels, state: state.into() })
    }

    pub(super) fn depth(&self) -> usize {
        lock(&self.state).waiting.iter().filter(|waiter| !waiter.grant.is_closed()).count()
    }

    /// Whether the half of the queue that is not kept for blocked steps is full.
    pub(super) fn is_crowded(&self) -> bool {
        let state = lock(&self.state);
        state.free.is_empty() && state.waiting.len() >= self.capacity / 2
    }

    /// Holds back every call, because one has met a rate limit.
    pub(super) fn pause(&self, wait: Duration) {
        let mut state = lock(&self.state);
        state.paused_until = state.paused_until.max(Instant::now() + wait);
    }

    /// Waits for a free actor, and for the end of any pause.
    pub(super) async fn permit(self: &Arc<Self>, urgency: &Urgency) -> Result<Permit, SummaryError> {
        let permit = self.join(urgency)?.await.map_err(|_| SummaryError::Crashed)?;
        loop {
            let until = lock(&self.state).paused_until;
            if until <= Instant::now() {
                return Ok(permit);
            }
            tokio::time::sleep_until(until).await;
        }
    }

    fn join(self: &Arc<Self>, urgency: &Urgency) -> Result<oneshot::Receiver<Permit>, SummaryError> {
        let (grant, granted) = oneshot::channel();
        let mut state = lock(&self.state);
        if let Some(worker) = state.free.pop_front() {
            drop(state);
            drop(grant.send(Permit { queue: Some(self.clone()), worker }));
            return Ok(granted);
        }
        state.waiting.retain(|waiter| !waiter.grant.is_closed());
        if state.waiting.len() >= self.capacity {
            return Err(SummaryError::QueueFull);
        }
        state.waiting.push_back(Waiter { urgency: urgency.clone(), grant });
        self.report(&state);
        Ok(granted)
    }

    fn report(&self, state: &State) {
        metrics::gauge!("foldlog_summary_queue_depth", &self.labels).set(state.waiting.len() as f64);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(queue) = self.queue.take() else { return };
        let mut state = lock(&queue.state);
        loop {
            let next = state.waiting.iter().position(|waiter| waiter.urgency.is_raised()).unwrap_or(0);
            let Some(waiter) = state.waiting.remove(next) else { break state.free.push_back(self.worker) };
            match waiter.grant.send(Permit { queue: Some(queue.clone()), worker: self.worker }) {
                Ok(()) => break,
                // That waiter has gone. Its permit is disarmed, as dropping it would take the lock again.
                Err(mut unwanted) => unwanted.queue = None,
            }
        }
        queue.report(&state);
    }
}
