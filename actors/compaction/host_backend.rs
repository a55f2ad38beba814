//! Runs a host's backend so that nothing it does can hang a caller, or fail unseen.

use std::{ops::RangeInclusive, time::Duration};

use async_trait::async_trait;

use super::backend::{Backend, Compactor};
use crate::{
    actors::lifecycle::{host_code, unless_cancelled},
    log::{Compaction, EventKind},
    model::{Error, secrets, text},
};

/// How much of a failure's cause is logged.
const CAUSE_CHARS: usize = 1000;

pub(in crate::actors) struct HostBackend {
    pub(in crate::actors) backend: std::sync::Arc<dyn Backend>,
    /// How long its own work may take before a step, and at other times.
    pub(in crate::actors) step_deadline: Duration,
    pub(in crate::actors) deadline: Duration,
}

#[async_trait]
impl Backend for HostBackend {
    async fn compact_if_needed(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        // The check before each step runs in the runtime's tasks, and so must not block a worker.
        guard(compactor, self.step_deadline, host_code(self.backend.compact_if_needed(compactor))).await
    }

    async fn compact_now(&self, compactor: &Compactor) -> Result<Option<Compaction>, Error> {
        guard(compactor, self.deadline, self.backend.compact_now(compactor)).await
    }

    async fn compact_region(&self, compactor: &Compactor, range: RangeInclusive<usize>) -> Result<Compaction, Error> {
        guard(compactor, self.deadline, self.backend.compact_region(compactor, range)).await
    }
}

/// The time that a backend spends in foldlog's own methods does not count, since those have their own limits and
/// obey the caller's cancellation themselves.
async fn guard<T>(
    compactor: &Compactor,
    deadline: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let link = &compactor.session.link;
    let compactor_is_busy = compactor.busy.clone();
    let depth = *compactor_is_busy.borrow();
    let given_up = async {
        let mut busy = compactor_is_busy.subscribe();
        loop {
            drop(busy.wait_for(|calls| *calls <= depth).await);
            let asks_again = async { Ok(busy.changed().await.is_ok()) };
            let waited = tokio::time::timeout(deadline, unless_cancelled(compactor.cancellation(), asks_again)).await;
            match waited {
                Ok(Ok(_)) => {}
                Ok(Err(cancelled)) => return cancelled,
                Err(_) => return Error::Backend(format!("it did not finish within {deadline:?}")),
            }
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = link.lifecycle().guarded("backend", work) => outcome,
        error = given_up => Err(error),
    };
    if let Err(error @ (Error::Backend(_) | Error::Host(_) | Error::Crashed)) = &outcome
        && depth == 0
    {
        let cause = text::brief(&secrets::redacted(&error.to_string()), CAUSE_CHARS);
        tracing::warn!(session = %link.id(), error.r#type = "backend", cause, "the backend failed");
        // The failure stands even if this cannot be written.
        let _ = link
            .log(EventKind::Note { name: "backend/failed".into(), data: serde_json::json!({ "cause": cause }) })
            .await;
    }
    outcome
}
