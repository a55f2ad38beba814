//! What a replay would have cost, with a provider's prefix cache that never expires.
//!
//! The presets count tokens differently, so a comparison counts the requests of both again, alike.

use foldlog::{Message, Preset, Request, Tariff, Usage};
use serde::Serialize;

use crate::history::History;

const COUNTER: Preset = Preset::Default;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Estimate {
    /// The prompts of all steps together.
    pub tokens_sent: u64,
    /// The part of them that repeats the start of the request before.
    pub cached_tokens: u64,
    pub max_prompt_tokens: u64,
    /// Steps whose prompt and output cap exceed the window, whatever the preset's own meter said.
    pub steps_over_window: u64,
    /// Steps and summaries, in the unit of the settings' prices.
    pub cost: u64,
}

pub struct Estimator {
    tariff: Tariff,
    /// What the steps have cost so far.
    cost: f64,
    /// The size of the system prompt and tools, which a replay never changes.
    lead: Option<u64>,
    /// The last request's messages, each with the size of the prompt up to its end.
    last: Vec<(Message, u64)>,
    sums: Estimate,
}

impl Estimator {
    pub fn new(tariff: Tariff) -> Self {
        Self { tariff, cost: 0.0, lead: None, last: Vec::new(), sums: Estimate::default() }
    }

    pub fn count(&mut self, request: &Request) {
        let shared = self.last.iter().zip(request.messages()).take_while(|((old, _), new)| old == *new).count();
        self.last.truncate(shared);
        let cached = self.size();
        self.sums.cached_tokens += cached;
        self.lead.get_or_insert_with(|| {
            let system = request.system().iter().map(|message| COUNTER.measure(message));
            system.chain(request.tools().map(|tool| COUNTER.count(tool))).sum()
        });
        for message in &request.messages()[shared..] {
            self.last.push((message.clone(), self.size() + COUNTER.measure(message)));
        }
        let mut usage = Usage::new(self.size(), 0);
        usage.cached_tokens = cached;
        usage.cache_write_tokens = usage.uncached_tokens();
        self.cost += self.tariff.cost(usage);
        self.sums.tokens_sent += self.size();
        self.sums.max_prompt_tokens = self.sums.max_prompt_tokens.max(self.size());
        let needed = self.size() + request.max_output().unwrap_or(0);
        self.sums.steps_over_window += u64::from(request.route().window.is_some_and(|window| needed > window));
    }

    /// Adds the summaries. One with no usage, such as a digest, is priced as a model's call would be:
    /// its span read from the cache, and its text as output.
    pub fn finish(self, history: &History) -> Estimate {
        let mut cost = self.cost;
        for edit in &history.edits {
            let Some(summary) = &edit.summary else { continue };
            cost += self.tariff.cost(summary.usage.unwrap_or_else(|| {
                let span = edit.left.iter().map(|left| COUNTER.measure(&left.node.item.message));
                let mut usage = Usage::new(self.lead.unwrap_or(0) + span.sum::<u64>(), COUNTER.count(&summary.text));
                usage.cached_tokens = usage.prompt_tokens;
                usage
            }));
        }
        Estimate { cost: cost.round() as u64, ..self.sums }
    }

    fn size(&self) -> u64 {
        self.last.last().map(|(_, size)| *size).or(self.lead).unwrap_or(0)
    }
}
