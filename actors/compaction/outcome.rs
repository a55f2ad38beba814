//! What follows from the end of a compaction.

use super::{coordinator::Coordinator, hooks};
use crate::{
    log::{Compaction, Remedy, Trigger},
    model::{Error, SummaryError},
};

/// Tells the trace, the metrics and the host's hook.
pub(super) fn report(session: &Coordinator, trigger: Trigger, outcome: &Result<Compaction, Error>) {
    let name = match outcome {
        Ok(compaction) if compaction.summary.digest => "digest",
        Ok(_) => "summarized",
        Err(error) => error.code().name(),
    };
    match outcome {
        // A provider's own words may quote the conversation, so only the log has them.
        Err(Error::Summary(SummaryError::Provider(error))) => {
            tracing::warn!(outcome = name, error.r#type = error.status, "a compaction failed");
        }
        Err(error @ (Error::Summary(_) | Error::Store(_) | Error::Crashed)) => {
            tracing::warn!(outcome = name, error.r#type = name, %error, "a compaction failed");
        }
        _ => tracing::info!(outcome = name, "a compaction ended"),
    }
    metrics::counter!("foldlog_compactions_total", "trigger" => trigger.name(), "outcome" => name).increment(1);
    if let Ok(compaction) = outcome {
        call_after_hook(session, compaction.clone());
    }
}

/// Has the session leave the model alone for a while, because its summary has failed.
pub(super) async fn back_off(session: &Coordinator) {
    let rest = session.history().failures.fail(session.link.head().next);
    if let Some(rest) = rest {
        session.link.tell(Remedy::BackedOff { millis: rest.as_millis() as u64 }).await;
    }
}

fn call_after_hook(session: &Coordinator, compaction: Compaction) {
    let Some(hooks) = session.services.hooks.clone() else { return };
    let link = session.link.clone();
    let id = link.id().clone();
    let timeout = session.services.hook_timeout;
    let after = async move { hooks.after(&id, &compaction).await };
    session.link.lifecycle().tasks.spawn(async move { hooks::run(&link, timeout, after).await });
}
