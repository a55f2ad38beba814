//! A pool: one summarizer, its actors and their queue.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tracing::field::Empty;

use super::{
    actor::{Summarize, SummarizerActor},
    queue::{CallQueue, Permit},
};
use crate::{
    actors::{lifecycle::Lifecycle, worker::Worker},
    engine::Engine,
    lock::lock,
    model::{Route, Summary, SummaryError},
    provider::{Profile, Summarizer, SummaryCall},
};

pub(in crate::actors) struct Pool {
    pub(in crate::actors) actor: SummarizerActor,
    pub(in crate::actors) workers: Vec<Arc<Worker<Summarize>>>,
    pub(in crate::actors) profile: Profile,
    pub(super) queue: Arc<CallQueue>,
    lifecycle: Arc<Lifecycle>,
    /// Windows that this provider's overflow errors have stated, by model.
    windows: Mutex<HashMap<String, u64>>,
}

#[derive(Clone, Copy)]
pub(in crate::actors) struct PoolOptions {
    /// How long a call may be silent.
    pub(in crate::actors) timeout: Duration,
    /// How many calls of one lane may wait.
    pub(in crate::actors) capacity: usize,
    /// Whether its actors are started when they are first needed, and not by the supervisor.
    pub(in crate::actors) on_demand: bool,
}

impl Pool {
    pub(in crate::actors) fn new(
        summarizer: Arc<dyn Summarizer>,
        options: PoolOptions,
        lifecycle: &Arc<Lifecycle>,
    ) -> Arc<Self> {
        let profile = summarizer.profile();
        let actor = SummarizerActor { summarizer, timeout: options.timeout };
        let worker =
            |_| if options.on_demand { Worker::on_demand(lifecycle, actor.clone()) } else { Worker::new(lifecycle) };
        let workers: Vec<_> = (0..profile.concurrency.max(1)).map(worker).collect();
        let queue = CallQueue::new(&profile, workers.len(), options.capacity);
        Arc::new(Self { actor, workers, profile, queue, lifecycle: lifecycle.clone(), windows: Mutex::default() })
    }

    /// Where its calls for `model` go, on behalf of a session.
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

    pub(super) async fn call(&self, permit: &Permit, call: SummaryCall) -> Result<Summary, SummaryError> {
        let _called_off = call.cancel.clone().drop_guard();
        let Route { provider, model, .. } = call.request.route();
        let span = tracing::info_span!(
            "summary_call",
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider,
            gen_ai.request.model = model,
            gen_ai.conversation.id = %call.session,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            error.r#type = Empty,
            tokens = call.request.tokens(),
        );
        let send = |answer| self.workers[permit.worker].send(Summarize { call, span: span.clone(), answer });
        let summary = self.lifecycle.ask(send).await.unwrap_or(Err(SummaryError::Crashed));
        match &summary {
            Ok(summary) => crate::actors::lifecycle::trace_usage(&span, summary.usage),
            Err(SummaryError::Provider(error)) => _ = span.record("error.type", error.status),
            Err(_) => _ = span.record("error.type", "_OTHER"),
        }
        summary
    }
}
