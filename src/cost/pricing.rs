//! Prices a session's calls in order, with a model of the provider's prefix cache.

use std::time::Duration;

use super::{
    Amounts, Costs,
    alone::{AgentAlone, OwnPrompt},
    calls::{Call, CallKind, StepCall},
};
use crate::model::{Seq, Usage, known::HOUR, tuning::cost::*};

/// One call, and what the agent alone would have paid in its place.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PricedCall {
    /// The event that records it. For a step that is its reply.
    pub seq: Seq,
    /// When it ended, in milliseconds since 1970.
    pub time_ms: u64,
    /// What it cost.
    pub costs: Costs,
}

/// What the cache holds of each side, and what the provider's usage has shown of its ways.
#[derive(Default)]
pub(super) struct Pricing {
    agent: AgentAlone,
    last_step_ms: Option<u64>,
    last_prompt: u64,
    last_prompt_alone: u64,
    has_usage: bool,
    has_reads: bool,
    has_writes: bool,
}

/// One side's prompt at one step.
#[derive(Clone, Copy)]
struct PricedPrompt {
    tokens: u64,
    /// The start of it that a cache which has not expired still holds.
    held: u64,
    is_edited: bool,
}

impl PricedPrompt {
    fn new(tokens: u64, last: u64, intact: Option<u64>) -> Self {
        Self { tokens, held: tokens.min(last).min(intact.unwrap_or(u64::MAX)), is_edited: intact.is_some() }
    }
}

impl Pricing {
    pub(super) fn price(&mut self, call: &Call) -> PricedCall {
        let of_summary = |cost| Costs {
            summaries: 1,
            ..Costs::of_amounts(Amounts { summaries_cost: cost, ..Amounts::default() }, &call.tariff)
        };
        let costs = match call.kind {
            CallKind::Step(ref step) if step.replayed.is_billed_elsewhere => {
                // It shapes the cache, and costs nothing a second time.
                self.step(call, step);
                Costs::default()
            }
            CallKind::Step(ref step) => self.step(call, step),
            CallKind::Summary { usage, calls } => of_summary(call.tariff.cost_of_calls(usage, calls)),
            CallKind::UnreportedSummary { prompt, length } => {
                let cost = self.summary_cost(call, PricedPrompt::new(prompt, self.last_prompt, None), length);
                Costs { is_estimate: true, ..of_summary(cost) }
            }
            CallKind::Other(usage) => Costs::of_other_call(&call.tariff, usage),
        };
        PricedCall { seq: call.seq, time_ms: call.time_ms, costs }
    }

    fn step(&mut self, call: &Call, step: &StepCall) -> Costs {
        let whole = step.whole.unwrap_or(step.prompt);
        // In shadow mode the provider has counted the agent's own prompt, which gives the scale of the other.
        let scale = step.reported_alone.map_or(1.0, |usage| usage.prompt_tokens as f64 / whole.max(1) as f64);
        let scaled = |tokens: u64| (tokens as f64 * scale).round() as u64;
        let own = match step.reported_alone {
            None if !step.is_hidden => self.agent.prompt(step),
            _ => OwnPrompt { tokens: scaled(whole), new_summary: None, is_whole: true },
        };
        let fixed = scaled(step.fixed);
        let ours = PricedPrompt::new(scaled(step.prompt), self.last_prompt, step.intact.map(scaled));
        let theirs = PricedPrompt::new(own.tokens, self.last_prompt_alone, own.new_summary.map(|_| fixed));
        let is_same_request = step.whole.is_none() && own.is_whole;

        let (sent, sent_alone) = match (step.reported, step.reported_alone) {
            (Some(usage), _) | (_, Some(usage)) if is_same_request => (usage, usage),
            (Some(usage), _) => (usage, self.mirrored(call, (ours, usage), theirs, fixed)),
            (_, Some(usage)) => (self.mirrored(call, (theirs, usage), ours, fixed), usage),
            (None, None) => {
                // Other sessions may have kept the system prompt in the cache.
                let shared = step.replayed.usage.map_or(0, |usage| usage.cached_tokens.min(fixed));
                (self.modelled(call, ours, shared), self.modelled(call, theirs, shared))
            }
        };
        let observed = step.reported.or(step.reported_alone);
        let recorded_reply = step.replayed.usage.map(|usage| usage.completion_tokens).filter(|tokens| *tokens > 0);
        let reply = observed.map(|usage| usage.completion_tokens).or(recorded_reply).unwrap_or(step.reply_tokens);
        let tariff = &call.tariff;
        let whole_cost = |usage| tariff.cost(Usage { completion_tokens: reply, ..usage });

        let mut amounts = Amounts::default();
        let lacks = if is_same_request { Default::default() } else { step.replayed.lacks };
        if step.is_hidden {
            amounts.lookups_cost = whole_cost(sent);
        } else {
            let summarized = PricedPrompt::new(self.last_prompt_alone, self.last_prompt_alone, None);
            amounts.steps_cost = tariff.prompt_cost(sent);
            amounts.replies_cost = whole_cost(sent) - amounts.steps_cost;
            amounts.lookups_cost = if lacks.any() { self.lookup_cost(call, ours.tokens) } else { 0.0 };
            amounts.alone_summaries_cost =
                own.new_summary.map_or(0.0, |length| self.summary_cost(call, summarized, length));
            amounts.alone = amounts.alone_summaries_cost
                + if is_same_request { amounts.steps_cost + amounts.replies_cost } else { whole_cost(sent_alone) };
            amounts.billed = step.replayed.usage.map_or(0.0, |usage| tariff.cost(usage));
            self.last_prompt_alone = theirs.tokens;
        }
        (self.last_prompt, self.last_step_ms) = (ours.tokens, Some(call.time_ms));
        if let Some(usage) = observed {
            self.has_usage = true;
            self.has_reads |= usage.cached_tokens > 0;
            self.has_writes |= usage.cache_write_tokens > 0;
        }

        let mut costs = Costs::of_amounts(amounts, tariff);
        costs.steps = (!step.is_hidden).into();
        costs.lookups = (step.is_hidden || lacks.any()).into();
        [costs.missing_paths, costs.missing_names, costs.blind_edits] =
            [lacks.path, lacks.name, lacks.lines].map(u64::from);
        costs.alone_summaries = own.new_summary.is_some().into();
        costs.sent = sent.into();
        costs.sent_alone = if step.is_hidden { Usage::default() } else { sent_alone }.into();
        costs.is_estimate = step.reported.is_none();
        costs
    }

    /// The usage of `other`, given that of the prompt which was really sent in its place. Whatever made the cache miss
    /// one would have made it miss the other, unless that was an edit.
    fn mirrored(&self, call: &Call, (sent, usage): (PricedPrompt, Usage), other: PricedPrompt, fixed: u64) -> Usage {
        let has_history = usage.cached_tokens > 0 && usage.cached_tokens >= fixed.min(sent.held).midpoint(sent.held);
        let cached = match sent.is_edited {
            true if self.is_warm(call) => other.held,
            false if has_history => other.held.saturating_sub(sent.held.saturating_sub(usage.cached_tokens)),
            _ if other.is_edited => usage.cached_tokens.min(other.held),
            _ => usage.cached_tokens.min(other.tokens),
        };
        let writes = self.has_writes || usage.cache_write_tokens > 0;
        let written = if writes { (other.tokens - cached).saturating_sub(usage.uncached_tokens()) } else { 0 };
        usage_of(call, other.tokens, cached, written)
    }

    /// The usage of a prompt that no provider has reported. The cache has at least `shared` of it.
    fn modelled(&self, call: &Call, prompt: PricedPrompt, shared: u64) -> Usage {
        let held = if self.is_warm(call) { prompt.held.max(shared) } else { shared }.min(prompt.tokens);
        let least = call.tariff.least_cached;
        let cached = if held >= least { held } else { 0 };
        let writes = (self.has_writes || !self.has_usage) && prompt.tokens >= least;
        usage_of(call, prompt.tokens, cached, if writes { prompt.tokens - cached } else { 0 })
    }

    /// A summary call repeats the prompt, and nothing goes on from it.
    fn summary_cost(&self, call: &Call, prompt: PricedPrompt, length: u64) -> f64 {
        let cached_tokens = self.modelled(call, prompt, 0).cached_tokens;
        call.tariff.cost(Usage { cached_tokens, ..Usage::new(prompt.tokens, length) })
    }

    /// One more call at once after a step, with a page of text.
    fn lookup_cost(&self, call: &Call, prompt: u64) -> f64 {
        let usage = usage_of(call, prompt.saturating_add(LOOKUP_RESULT.0), prompt, LOOKUP_RESULT.0);
        call.tariff.cost(Usage { completion_tokens: LOOKUP_CALL.0, ..usage })
    }

    /// Whether the provider has a cache, and still holds the last step's prompts in it.
    fn is_warm(&self, call: &Call) -> bool {
        let lifetime = call.tariff.cache_lifetime.unwrap_or(Duration::MAX);
        let lifetime = if call.lasts_an_hour { lifetime.max(HOUR) } else { lifetime };
        let is_recent = |last: u64| Duration::from_millis(call.time_ms.saturating_sub(last)) <= lifetime;
        (!self.has_usage || self.has_reads || self.has_writes) && self.last_step_ms.is_some_and(is_recent)
    }
}

fn usage_of(call: &Call, tokens: u64, cached: u64, written: u64) -> Usage {
    Usage {
        cached_tokens: cached,
        cache_write_tokens: written,
        hour_cache_write_tokens: if call.lasts_an_hour { written } else { 0 },
        ..Usage::new(tokens, 0)
    }
}
