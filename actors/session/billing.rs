//! The bill as metrics.

use crate::{engine::SessionView, log::Event};

/// Counts what an event that has just been stored adds to the session's bill.
pub(super) fn count(view: &SessionView, event: &Event) {
    let Some(charge) = event.kind.charge(view.state().route()) else { return };
    let usage = charge.usage;
    let kinds = [
        ("input", usage.uncached_tokens()),
        ("cache_read", usage.cached_tokens),
        ("cache_write", usage.cache_write_tokens.saturating_sub(usage.hour_cache_write_tokens)),
        ("cache_write_hour", usage.hour_cache_write_tokens),
        ("output", usage.completion_tokens),
    ];
    for (kind, tokens) in kinds.into_iter().filter(|(_, tokens)| *tokens > 0) {
        let counter = metrics::counter!(
            "foldlog_billed_tokens_total",
            "tenant" => view.tenant().unwrap_or_default().to_owned(),
            "model" => charge.model.clone(),
            "purpose" => charge.purpose.name(),
            "kind" => kind,
        );
        counter.increment(tokens);
    }
}
