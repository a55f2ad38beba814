//! When a session last used the provider's cache, as the times and the usage in its log tell.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Event, EventKind, Source};
use crate::model::{Purpose, Usage};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CacheUse {
    /// The time of the latest event. What a step answers is logged just before it, so this serves as now.
    now_ms: u64,
    /// When the latest call that sent the conversation ended.
    used_ms: Option<u64>,
    /// Whether all of the latest write was for an hour, as it is if the host asks for that.
    pub(crate) lasts_an_hour: bool,
}

impl CacheUse {
    pub(super) fn apply(&mut self, event: &Event) {
        self.now_ms = event.time_ms;
        match &event.kind {
            EventKind::Message { source: Source::Model, usage, .. } => {
                self.note_call(usage.as_deref().copied().unwrap_or_default());
            }
            EventKind::Spend(charge) if charge.purpose == Purpose::FailedStep => self.note_call(charge.usage),
            _ => {}
        }
    }

    /// How long the cache has lain unused, at the least.
    pub(crate) fn idle(&self) -> Duration {
        Duration::from_millis(self.used_ms.map_or(0, |used| self.now_ms.saturating_sub(used)))
    }

    fn note_call(&mut self, usage: Usage) {
        self.used_ms = Some(self.now_ms);
        if usage.cache_write_tokens > 0 {
            self.lasts_an_hour = usage.hour_cache_write_tokens >= usage.cache_write_tokens;
        }
    }
}
