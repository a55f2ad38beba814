//! The queue for one summarizer's actors.
//!
//! A call that a step is blocked on goes before the rest. Among equals, the lane with the fewest calls
//! in flight goes first, and then the call that came first. A session has at most one call waiting, and
//! each further call queues anew.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::sync::oneshot;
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

/// One lane's use of a queue.
pub(super) struct LaneLoad {
    /// The most calls that it may have in flight.
    most_calls: usize,
    calls: AtomicUsize,
    waiting: AtomicUsize,
}

impl LaneLoad {
    pub(super) fn new(most_calls: usize) -> Arc<Self> {
        Arc::new(Self { most_calls, calls: 0.into(), waiting: 0.into() })
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }
}

pub(super) struct CallQueue {
    /// How many calls of one lane may wait.
    capacity: usize,
    labels: [(&'static str, String); 2],
    state: Mutex<QueueState>,
}

struct QueueState {
    /// The actors that have no call. The one that was used last is used next, so few need to be started.
    free: Vec<usize>,
    waiting: VecDeque<Waiter>,
}

struct Waiter {
    load: Arc<LaneLoad>,
    urgency: Urgency,
    grant: oneshot::Sender<Permit>,
}

/// The use of one summarizer actor, which passes to the next in line when this is dropped.
pub(super) struct Permit {
    /// `None` if the permit was never handed over.
    queue: Option<Arc<CallQueue>>,
    load: Arc<LaneLoad>,
    pub(super) worker: usize,
}

/// Counts a call as waiting, until it is dropped.
struct WaitingCall<'a>(&'a LaneLoad);

impl Drop for WaitingCall<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

impl CallQueue {
    pub(super) fn new(profile: &Profile, workers: usize, capacity: usize) -> Arc<Self> {
        let labels = [("provider", profile.provider.clone()), ("model", profile.model.clone())];
        let state = QueueState { free: (0..workers).rev().collect(), waiting: VecDeque::new() };
        Arc::new(Self { capacity, labels, state: state.into() })
    }

    /// Whether the half of a lane's places that is not kept for blocked steps is full.
    pub(super) fn is_crowded(&self, load: &LaneLoad) -> bool {
        load.waiting() >= (self.capacity / 2).max(1)
    }

    /// Waits for a free actor.
    pub(super) async fn permit(
        self: &Arc<Self>,
        load: &Arc<LaneLoad>,
        urgency: &Urgency,
    ) -> Result<Permit, SummaryError> {
        let (grant, mut granted) = oneshot::channel();
        {
            let mut state = lock(&self.state);
            state.waiting.push_back(Waiter { load: load.clone(), urgency: urgency.clone(), grant });
            self.hand_out(&mut state);
        }
        if let Ok(permit) = granted.try_recv() {
            return Ok(permit);
        }
        let ahead = load.waiting.fetch_add(1, Relaxed);
        let _waiting = WaitingCall(load);
        if ahead >= self.capacity {
            return Err(SummaryError::QueueFull);
        }
        granted.await.map_err(|_| SummaryError::Crashed)
    }

    /// Gives the free actors to those who are next in line.
    fn hand_out(self: &Arc<Self>, state: &mut QueueState) {
        state.waiting.retain(|waiter| !waiter.grant.is_closed());
        while let Some(&worker) = state.free.last()
            && let Some(Waiter { load, grant, .. }) = state.take_next()
        {
            load.calls.fetch_add(1, Relaxed);
            match grant.send(Permit { queue: Some(self.clone()), load, worker }) {
                Ok(()) => _ = state.free.pop(),
                // That waiter has just gone. Dropping its permit must not take the lock again.
                Err(mut unwanted) => unwanted.queue = None,
            }
        }
        metrics::gauge!("foldlog_summary_queue_depth", &self.labels).set(state.waiting.len() as f64);
    }
}

impl QueueState {
    fn take_next(&mut self) -> Option<Waiter> {
        let calls = |waiter: &Waiter| waiter.load.calls.load(Relaxed);
        let allowed = self.waiting.iter().enumerate().filter(|(_, waiter)| calls(waiter) < waiter.load.most_calls);
        let (next, _) = allowed.min_by_key(|(_, waiter)| (!waiter.urgency.is_raised(), calls(waiter)))?;
        self.waiting.remove(next)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.load.calls.fetch_sub(1, Relaxed);
        if let Some(queue) = &self.queue {
            let mut state = lock(&queue.state);
            state.free.push(self.worker);
            queue.hand_out(&mut state);
        }
    }
}
