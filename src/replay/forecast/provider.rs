//! A model of a provider: it counts a request, looks it up in its cache, and adds to the bill.

use std::{sync::Arc, time::Duration};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Forecast,
    cache::{Cache, Prefix},
    scale::filler,
    texts::Texts,
};
use crate::{
    model::{Estimate, Summary, SummaryError, Tariff, Usage, tuning::forecast::*},
    settings::Settings,
    wire::{Request, marked_prefixes},
};

pub(super) struct Provider {
    pub(super) forecast: Forecast,
    texts: Arc<Texts>,
    density: f64,
    tariff: Tariff,
    /// The cap on a summary, without any room for reasoning.
    summary_cap: u64,
    cache: Cache,
    now_ms: u64,
}

impl Provider {
    pub(super) fn new(texts: Arc<Texts>, density: f64, tariff: Tariff, settings: &Settings) -> Self {
        let cache = Cache::new(&tariff);
        Self {
            forecast: Forecast::default(),
            texts,
            density,
            tariff,
            summary_cap: settings.max_tokens,
            cache,
            now_ms: 0,
        }
    }

    /// The usage of a request's prompt, unless that is too long.
    pub(super) fn answer(&mut self, request: &Request) -> Option<Usage> {
        let prefixes = self.prefixes(request);
        if request.route().window.is_some_and(|window| prefixes.iter().any(|prefix| prefix.tokens > window)) {
            return None;
        }
        let now = Duration::from_millis(self.now_ms);
        Some(match marked_prefixes(request) {
            Some(marks) => self.cache.serve_marked(&prefixes, &marks, now),
            None => self.cache.serve(&prefixes, now),
        })
    }

    pub(super) fn summarize(&mut self, request: &Request) -> Result<Summary, SummaryError> {
        let usage = self.answer(request).ok_or_else(|| SummaryError::Failed("the prompt is too long".into()))?;
        let window = request.route().window.unwrap_or(u64::MAX);
        let length = SUMMARY_WINDOW.of(window).min(SUMMARY_CAP.of(self.summary_cap));
        let usage = Usage { completion_tokens: self.scale(Estimate(length)), ..usage };
        self.forecast.summaries += 1;
        self.forecast.summaries_cost += self.tariff.cost(usage);
        Ok(Summary::new(filler(Estimate(length))).with_usage(Some(usage)))
    }

    /// Lets time pass until `until_ms`.
    pub(super) fn pass(&mut self, until_ms: Option<u64>) {
        self.now_ms = self.now_ms.max(until_ms.unwrap_or(0));
    }

    /// One for each number of messages, from none.
    fn prefixes(&self, request: &Request) -> Vec<Prefix> {
        let system = request.system().iter().map(|message| self.texts.of(message).size);
        let mut size: Estimate = system.chain(request.tools().map(|tool| self.texts.sizer.count(tool))).sum();
        // A replay has one header, so its size tells it from a summary call's own.
        let mut prefix = Prefix { hash: size.0, tokens: self.scale(size), blocks: 0 };
        let mut prefixes = vec![prefix];
        for message in request.messages() {
            let read = self.texts.of(message);
            size += read.size;
            let hash = xxh3_64_with_seed(&read.hash.to_le_bytes(), prefix.hash);
            prefix = Prefix { hash, tokens: self.scale(size), blocks: prefix.blocks + read.blocks };
            prefixes.push(prefix);
        }
        prefixes
    }

    fn scale(&self, size: Estimate) -> u64 {
        (size.as_f64() * self.density) as u64
    }
}
