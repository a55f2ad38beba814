//! Hooks that a client controls: it can veto a session's compactions, focus them, or write one.

use std::sync::Arc;

use dashmap::DashMap;
use foldlog::{Compaction, HookError, Hooks, SessionId, Upcoming, Verdict, async_trait};

/// What each session's client has asked for. It is kept in memory only.
#[derive(Clone, Default)]
pub struct Verdicts(Arc<DashMap<SessionId, Verdict>>);

impl Verdicts {
    pub fn set(&self, session: &SessionId, verdict: Verdict) {
        match verdict {
            Verdict::Proceed => drop(self.0.remove(session)),
            verdict => drop(self.0.insert(session.clone(), verdict)),
        }
    }
}

#[async_trait]
impl Hooks for Verdicts {
    async fn before(&self, upcoming: &Upcoming) -> Result<Verdict, HookError> {
        // A summary describes one span, so it is used once. A veto or a focus stands.
        let summary = self.0.remove_if(&upcoming.session, |_, verdict| matches!(verdict, Verdict::Summary(_)));
        let standing = || self.0.get(&upcoming.session).map(|verdict| verdict.clone());
        Ok(summary.map(|(_, summary)| summary).or_else(standing).unwrap_or(Verdict::Proceed))
    }

    async fn after(&self, session: &SessionId, compaction: &Compaction) -> Result<(), HookError> {
        let (trigger, tokens) = (compaction.trigger.name(), compaction.summary.shadowed_tokens);
        tracing::info!(%session, trigger, tokens, "compacted");
        Ok(())
    }
}
