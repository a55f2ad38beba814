//! A lane: one summarizer, its actors, its queue, and what has been learnt about it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::{
    actor::Summarize,
    breaker::Breaker,
    queue::{Queue, Urgency},
    tally::Tally,
};
use crate::{
    actors::{lifecycle::Lifecycle, worker::Worker},
    engine::Engine,
    lock::lock,
    model::{Route, SessionId, Summary, SummaryError, tuning::runtime::*},
    provider::{Profile, Summarizer, SummaryCall},
    wire::Request,
};

pub(in crate::actors) struct Lane {
    pub(in crate::actors) summarizer: Arc<dyn Summarizer>,
    pub(in crate::actors) workers: Vec<Arc<Worker<Summarize>>>,
    pub(in crate::actors) profile: Profile,
    lifecycle: Arc<Lifecycle>,
    queue: Arc<Queue>,
    breaker: Mutex<Breaker>,
    /// Windows that this provider's overflow errors have stated, by model.
    windows: Mutex<HashMap<String, u64>>,
}

impl Lane {
    pub(in crate::actors) fn new(summarizer: Arc<dyn Summarizer>, capacity: usize, lifecycle: &Arc<Lifecycle>) -> Self {
        let profile = summarizer.profile();
        let workers: Vec<_> = (0..profile.concurrency.max(1)).map(|_| Worker::new(lifecycle)).collect();
        Self {
            queue: Queue::new(&profile, workers.len(), capacity),
            summarizer,
            workers,
            profile,
            lifecycle: lifecycle.clone(),
            breaker: Breaker::after_failures(SHARED_FAILURES).into(),
            windows: Mutex::default(),
        }
    }

    /// Who summarizes: the model in the settings, else the route's, else the first summarizer's own.
    pub(in crate::actors) fn choose<'a>(lanes: &'a [Self], engine: &'a Engine) -> Option<(&'a Self, &'a str)> {
        let serving = |(provider, model): (&'a str, &'a str)| {
            let mut lanes = lanes.iter().filter(|lane| lane.profile.provider == provider);
            Some((lanes.clone().find(|lane| lane.profile.model == model).or(lanes.next())?, model))
        };
        let of_settings = engine.cx().resolved().summarizer;
        let of_route = engine.state().route().map(|route| (&*route.provider, &*route.model));
        let first = lanes.first().map(|lane| (lane, &*lane.profile.model));
        of_settings.and_then(serving).or_else(|| of_route.and_then(serving)).or(first)
    }

    /// Where this lane's calls for `model` go, on behalf of a session.
    pub(in crate::actors) fn route(&self, model: &str, engine: &Engine) -> Route {
        let profile = &self.profile;
        let session = engine.state().route();
        let api = profile.api.or(session.map(|route| route.api)).unwrap_or_default();
        let route = Route::new(api, &profile.provider, model);
        let same = session.filter(|session| session.same_model(&route) && session.api == api);
        let stated = if profile.model == model { profile.window } else { None };
        // The session's window is assumed for its own model, and for one whose window nobody has stated.
        let assumed = if same.is_some() || stated.is_none() { engine.meter().window() } else { None };
        let learnt = lock(&self.windows).get(model).copied();
        let window = [stated, assumed.map(|window| window.0), learnt].into_iter().flatten().min();
        let cap_field = profile.cap_field.or(same.map(|route| route.cap_field)).unwrap_or(route.cap_field);
        Route { window, cap_field, ..route }
    }

    pub(in crate::actors) fn learn_window(&self, model: &str, window: u64) {
        lock(&self.windows).insert(model.into(), window);
    }

    pub(in crate::actors) fn queued(&self) -> usize {
        self.queue.depth()
    }

    pub(in crate::actors) fn is_crowded(&self) -> bool {
        self.queue.is_crowded()
    }

    pub(in crate::actors) fn is_resting(&self) -> bool {
        lock(&self.breaker).is_resting(0)
    }

    pub(in crate::actors) fn note_success(&self) {
        lock(&self.breaker).succeed();
    }

    pub(in crate::actors) fn note_failure(&self) {
        lock(&self.breaker).fail(0);
    }

    /// One call, made again after a failure that may pass.
    pub(in crate::actors) async fn call(
        &self,
        session: &SessionId,
        request: &Request,
        repeats_prefix: bool,
        urgency: &Urgency,
        tally: &Tally,
    ) -> Result<Summary, SummaryError> {
        let delays = ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY).with_max_times(CALL_RETRIES);
        let mut delays = delays.with_jitter().build();
        loop {
            let permit = self.queue.permit(urgency).await?;
            let call = SummaryCall { repeats_prefix, ..SummaryCall::new(session.clone(), request.clone()) };
            tally.add(&call);
            let error = match self.call_once(permit.worker, call).await {
                Err(error) if error.is_retryable() => error,
                settled => return settled,
            };
            let delay = delays.next();
            let refusal = if let SummaryError::Provider(error) = &error { Some(error) } else { None };
            let asked = refusal.and_then(|error| error.retry_after);
            let wait = asked.or(delay).unwrap_or(FIRST_RETRY_DELAY).min(LONGEST_RETRY_DELAY);
            // Paused before the permit passes on, so that the next in line waits too.
            if refusal.is_some_and(|error| error.rate_limited) {
                self.queue.pause(wait);
            }
            drop(permit);
            if delay.is_none() {
                return Err(error);
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn call_once(&self, worker: usize, call: SummaryCall) -> Result<Summary, SummaryError> {
        let _called_off = call.cancel.clone().drop_guard();
        let Route { provider, model, .. } = call.request.route();
        let span = tracing::info_span!("summary_call", provider, model, tokens = call.request.tokens());
        let send = |answer| self.workers[worker].send(Summarize { call, span, answer });
        self.lifecycle.ask(send).await.unwrap_or(Err(SummaryError::Crashed))
    }
}
