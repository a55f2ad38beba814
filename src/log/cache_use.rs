//! When a session last used the provider's cache, as the times and the usage in its log tell.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Event, EventKind, Source};
use crate::model::{
    Purpose, Usage,
    known::{CLAUDE, HOUR},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CacheUse {
    /// The time of the latest event. What a step answers is logged just before it, so this serves as now.
    now_ms: u64,
    /// When the latest call that sent the conversation ended.
    used_ms: Option<u64>,
    /// Whether all of the latest write was for an hour, as it is if the host asks for that.
    pub(crate) lasts_an_hour: bool,
    /// How many pauses there were that only an hour's cache outlasts.
    pub(crate) pauses: u32,
    /// The first prompt, which is mostly the system prompt and tools.
    opening: Option<u64>,
    /// The rest of each prompt that followed such a pause.
    after_pauses: u64,
    /// The tokens that were written at other times.
    written_otherwise: u64,
}

impl CacheUse {
    pub(super) fn apply(&mut self, event: &Event) {
        self.now_ms = event.time_ms;
        match &event.kind {
            EventKind::Message { source: Source::Model, usage, .. } => {
                self.note_call(usage.as_deref().copied().unwrap_or_default());
            }
            EventKind::Spend(charge) if charge.purpose == Purpose::FailedStep => self.note_call(charge.usage),
            EventKind::Spend(charge) if charge.purpose == Purpose::Step => self.note_write(charge.usage),
            EventKind::Header { header, .. } => {
                self.lasts_an_hour |= header.dry_run.is_some_and(|dry_run| dry_run.caches_for_an_hour);
            }
            _ => {}
        }
    }

    /// How long the cache has lain unused, at the least.
    pub(crate) fn idle(&self) -> Duration {
        Duration::from_millis(self.used_ms.map_or(0, |used| self.now_ms.saturating_sub(used)))
    }

    /// Whether writing the history again after each pause costs more, so far, than writing all of it for an hour.
    pub(crate) fn an_hour_pays(&self) -> bool {
        let lost = self.after_pauses as f64 * CLAUDE.rewrite();
        lost > self.written_otherwise as f64 * (CLAUDE.hour_cache_write - CLAUDE.cache_write)
    }

    fn note_call(&mut self, usage: Usage) {
        let is_pause = CLAUDE.cache_lifetime.is_some_and(|lifetime| (lifetime..HOUR).contains(&self.idle()));
        self.pauses = self.pauses.saturating_add(is_pause.into());
        let opening = *self.opening.get_or_insert(usage.prompt_tokens);
        if is_pause {
            self.after_pauses = self.after_pauses.saturating_add(usage.prompt_tokens.saturating_sub(opening));
        } else if self.used_ms.is_some() {
            self.written_otherwise = self.written_otherwise.saturating_add(usage.cache_write_tokens);
        }
        self.used_ms = Some(self.now_ms);
        self.note_write(usage);
    }

    fn note_write(&mut self, usage: Usage) {
        if usage.cache_write_tokens > 0 {
            self.lasts_an_hour = usage.hour_cache_write_tokens >= usage.cache_write_tokens;
        }
    }
}
