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
    model::{Error, Estimate, Summary, SummaryError, Tariff, Usage, tuning::forecast::*},
    replay::Driver,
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
        let cache = Cache::new(tariff.cache_lifetime);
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

    /// Lets time pass until `until_ms`, and answers the keep-warm calls that are due on the way. `last` is the
    /// latest step's request, and when it or the latest such call was sent.
    pub(super) fn keep_warm(
        &mut self,
        driver: &mut Driver,
        last: &mut Option<(Request, u64)>,
        until_ms: Option<u64>,
    ) -> Result<(), Error> {
        let Some(until_ms) = until_ms else { return Ok(()) };
        while let Some((step, sent_ms)) = last
            && let Some(call) = driver.keep_warm(step)
            && Duration::from_millis(until_ms.saturating_sub(*sent_ms)) > call.every
        {
            *sent_ms += call.every.as_millis() as u64;
            self.now_ms = self.now_ms.max(*sent_ms);
            let prompt = self.answer(&call.request).unwrap_or_default();
            let usage = Usage { completion_tokens: call.request.max_output.unwrap_or(0), ..prompt };
            self.forecast.keep_warm_calls += 1;
            self.forecast.keep_warm_cost += self.tariff.cost(usage);
            driver.record_keep_warm(*sent_ms, usage)?;
        }
        self.now_ms = self.now_ms.max(until_ms);
        Ok(())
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
