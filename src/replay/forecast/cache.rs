//! A model of a provider's prefix cache.

use std::{collections::HashMap, time::Duration};

use crate::model::{
    Tariff, Usage,
    known::{HOUR, LOOKBACK},
};

/// A request's system prompt and tools, and its first messages.
#[derive(Clone, Copy)]
pub(super) struct Prefix {
    pub(super) hash: u64,
    pub(super) tokens: u64,
    pub(super) blocks: usize,
}

pub(super) struct Cache {
    lifetime: Duration,
    least_cached: u64,
    entries: HashMap<u64, Entry>,
}

struct Entry {
    used: Duration,
    lifetime: Duration,
}

impl Cache {
    pub(super) fn new(tariff: &Tariff) -> Self {
        Self {
            lifetime: tariff.cache_lifetime.unwrap_or(Duration::MAX),
            least_cached: tariff.least_cached,
            entries: HashMap::new(),
        }
    }

    /// Serves a prompt where every prefix is stored. `prefixes` has one for each number of messages, from none.
    pub(super) fn serve(&mut self, prefixes: &[Prefix], now: Duration) -> Usage {
        let mut usage = self.read(prefixes, now, |_| true);
        usage.cache_write_tokens = usage.uncached_tokens();
        let entries = prefixes.iter().map(|prefix| (prefix.hash, Entry { used: now, lifetime: self.lifetime }));
        self.entries.extend(entries);
        usage
    }

    /// Serves one where a prefix is stored only at a mark. Each mark is a number of messages, and whether it
    /// lasts an hour.
    pub(super) fn serve_marked(&mut self, prefixes: &[Prefix], marks: &[(usize, bool)], now: Duration) -> Usage {
        let marks = marks.iter().map(|(messages, lasts_an_hour)| (prefixes[*messages], *lasts_an_hour));
        let marks: Vec<_> = marks.filter(|(prefix, _)| prefix.tokens >= self.least_cached).collect();
        let is_found = |prefix: &Prefix| {
            marks.iter().any(|(mark, _)| (prefix.blocks..prefix.blocks + LOOKBACK).contains(&mark.blocks))
        };
        let mut usage = self.read(prefixes, now, is_found);
        for (prefix, lasts_an_hour) in marks {
            let written = prefix.tokens.saturating_sub(usage.cached_tokens + usage.cache_write_tokens);
            if written > 0 {
                usage.cache_write_tokens += written;
                usage.hour_cache_write_tokens += if lasts_an_hour { written } else { 0 };
                let lifetime = if lasts_an_hour { HOUR.max(self.lifetime) } else { self.lifetime };
                self.entries.insert(prefix.hash, Entry { used: now, lifetime });
            }
        }
        usage
    }

    /// Reads the longest stored prefix that can be found, which renews it and those within it.
    fn read(&mut self, prefixes: &[Prefix], now: Duration, is_found: impl Fn(&Prefix) -> bool) -> Usage {
        self.entries.retain(|_, entry| now.saturating_sub(entry.used) <= entry.lifetime);
        let hit = prefixes.iter().rposition(|prefix| self.entries.contains_key(&prefix.hash) && is_found(prefix));
        for prefix in &prefixes[..hit.map_or(0, |hit| hit + 1)] {
            self.entries.entry(prefix.hash).and_modify(|entry| entry.used = now);
        }
        let prompt = prefixes.last().map_or(0, |whole| whole.tokens);
        Usage { cached_tokens: hit.map_or(0, |hit| prefixes[hit].tokens), ..Usage::new(prompt, 0) }
    }
}
