//! When foldlog asks the provider to keep a session's history in its cache for an hour.

use crate::{log::State, model::tuning::cache::LEAST_PAUSES, wire::has_mark};

/// Whether the session pauses so often that the higher price pays. A proxy's client decides for itself, and so
/// does a host that marks the history, or the agent whose log is replayed.
pub(crate) fn asks_for_an_hour(state: &State) -> bool {
    let rules = state.lead.rules;
    state.relay().is_none()
        && !state.is_dry_run()
        && !rules.no_hour_cache
        && !rules.no_cache_marks
        && state.cache.pauses >= LEAST_PAUSES
        && state.cache.an_hour_pays()
        && state.header.as_ref().is_some_and(|header| header.leaves_marks_to_foldlog())
        && !state.surface.iter().any(|node| has_mark(node.message()))
}
