//! What a session's calls cost, beside what sending the whole history at each step would have cost.
//!
//! `replay`, `inspect` and the page all take their figures, and the words for them, from here.

use anyhow::Result;
use foldlog::{Settings, Tariff, Usage};
use serde::Serialize;

use crate::{
    history::History,
    saving::{self, Saving},
    setup::Setup,
    steps::Step,
    terminal::{self, thousands},
};

const UNIT: &str = "Costs leave out the replies. They are in tokens of uncached input unless the settings give prices.";
const APART: &str = "\
It also adds any system prompt that the log lacks, and counts as the provider did. The tokens and edits shown
here are of the log alone, so the estimate may have made other edits.";
const DIGESTS: &str = "Code built some summaries, at no cost. A model would have been paid for them.";
const REPORTED: &str = "The tokens through foldlog are as the provider reported them.";
const MODELLED: &str =
    "No provider reported usage, so the tokens are foldlog's own count, with a model of a prefix cache.";

#[derive(Clone, Default, Serialize)]
pub struct Costs {
    sent: Side,
    everything: Side,
    /// What a replayed transcript's prompts cost when they were recorded.
    billed: Option<f64>,
    /// Whether the figures of `sent` are the provider's. Otherwise they come from a model of its cache.
    reported: bool,
    /// The first step, from 1, at which the whole history was larger than the window.
    outgrown_at: Option<u64>,
    #[serde(skip)]
    has_digests: bool,
    #[serde(skip)]
    estimate: Option<Saving>,
    /// Each step's prompt. One with no request or no usage has zeros.
    #[serde(skip)]
    pub steps: Vec<Usage>,
}

/// Tokens of all steps' prompts, and costs in the unit of the prices.
#[derive(Clone, Copy, Default, Serialize)]
struct Side {
    tokens: u64,
    cache_reads: u64,
    cache_writes: u64,
    steps_cost: f64,
    /// Summaries, the calls of recall, and calls that left no reply.
    other_cost: f64,
}

impl Costs {
    /// All calls are priced as the session's latest model's. With no model, no step has a cost.
    pub fn of(history: &History, settings: &Settings) -> Self {
        match history.view.header() {
            Some(header) => Self::priced(history, settings.tariff(header.route())),
            None => Self { steps: vec![Usage::default(); history.steps.len()], ..Self::default() },
        }
    }

    fn priced(history: &History, tariff: Tariff) -> Self {
        let usages = || history.steps.iter().filter_map(|step| step.usage);
        let reported = usages().next().is_some();
        let has_cache = !reported || usages().any(|usage| usage.uncached_tokens() < usage.prompt_tokens);
        let has_digests = history.edits.iter().filter_map(|edit| edit.summary.as_ref()).any(|summary| summary.digest);
        let mut costs = Self { reported, has_digests, ..Self::default() };
        history.other_calls.iter().for_each(|usage| costs.sent.other_cost += tariff.cost(*usage));
        let mut last_prompt = 0;
        for (index, step) in history.steps.iter().enumerate() {
            let has_expired = tariff.cache_lifetime().is_some_and(|lifetime| step.pause > lifetime);
            let is_warm = has_cache && !has_expired && last_prompt > 0;
            let usage = if reported { step.usage } else { modelled(step, if is_warm { last_prompt } else { 0 }) };
            costs.steps.push(usage.unwrap_or_default());
            let Some(usage) = usage else { continue };
            costs.sent.add(usage, tariff.prompt_cost(usage));
            if step.is_hidden {
                costs.sent.other_cost += tariff.cost(usage) - tariff.prompt_cost(usage);
            } else {
                // With no edit to blame, a cache that failed this request would have failed the other too.
                let was_found = usage.cached_tokens > 0 && usage.cached_tokens >= last_prompt / 2;
                let whole = with_everything(step, usage, if step.unedited.is_some() { is_warm } else { was_found });
                costs.everything.add(whole, tariff.prompt_cost(whole));
                if step.window.is_some_and(|window| whole.prompt_tokens > window) {
                    costs.outgrown_at.get_or_insert(index as u64 + 1);
                }
            }
            last_prompt = usage.prompt_tokens;
        }
        costs
    }

    /// Adds what the replayed transcript was billed, if it has its usage. With an `estimate`, which knows the
    /// size of a system prompt that the transcript lacks, every cost is that estimate's.
    pub fn beside_the_bill(mut self, setup: &Setup, estimate: Option<Saving>) -> Result<Self> {
        let (tariff, usages) = (setup.tariff(), setup.transcript.entries().iter().filter_map(|entry| entry.usage));
        self.billed = setup.is_billed().then(|| usages.map(|usage| tariff.prompt_cost(usage)).sum());
        if let Some(Saving { forecast, total, .. }) = estimate {
            (self.sent.steps_cost, self.sent.other_cost) = (forecast.steps_cost, total - forecast.steps_cost);
            self.everything.steps_cost = saving::cost_of_everything(setup)?;
        }
        Ok(Self { estimate, ..self })
    }

    /// A name, the tokens through foldlog, and those of sending everything.
    pub fn token_rows(&self) -> [[String; 3]; 3] {
        let row = |name: &str, value: fn(&Side) -> u64| {
            [name.into(), thousands(value(&self.sent)), thousands(value(&self.everything))]
        };
        [
            row("All prompts", |side| side.tokens),
            row("  read from the cache", |side| side.cache_reads),
            row("  written to it", |side| side.cache_writes),
        ]
    }

    /// A name and a cost.
    pub fn cost_rows(&self) -> Vec<[String; 2]> {
        let mut rows = Vec::from_iter(self.billed.map(|billed| (saving::BILLED.into(), billed)));
        rows.push(("Sending everything (estimate)".into(), self.everything.total()));
        let ours = if self.reported { "Through foldlog" } else { "Through foldlog (estimate)" };
        match &self.estimate {
            Some(estimate) => rows.extend(estimate.rows()),
            None => rows.extend([
                (ours.into(), self.sent.total()),
                ("  steps".into(), self.sent.steps_cost),
                ("  summaries and other calls".into(), self.sent.other_cost),
            ]),
        }
        rows.into_iter().map(|(name, cost)| [name, saving::rounded(cost)]).collect()
    }

    /// Such as "an estimated 40% less than sending everything", if any step has a cost.
    pub fn verdict(&self) -> Option<String> {
        let others =
            [(self.billed.unwrap_or(0.0), "the recorded bill"), (self.everything.total(), "sending everything")];
        let others = others.into_iter().filter(|(cost, _)| *cost > 0.0);
        let parts: Vec<_> = others.map(|(cost, name)| against(self.sent.total() / cost, name)).collect();
        (self.sent.total() > 0.0 && !parts.is_empty()).then(|| format!("an estimated {}", parts.join(", and ")))
    }

    /// Says if sending everything would not have worked at all.
    pub fn outgrown(&self) -> Option<String> {
        Some(format!("Sending everything would have outgrown the window at step {}.", thousands(self.outgrown_at?)))
    }

    /// How the figures came about, a paragraph each.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(estimate) = &self.estimate {
            notes.extend(estimate.notes());
            notes.push(APART.into());
            return notes;
        }
        notes.push(UNIT.into());
        notes.extend(self.has_digests.then(|| DIGESTS.into()));
        notes.push(if self.reported { REPORTED } else { MODELLED }.into());
        notes.extend(
            self.billed.map(|_| "The recorded bill also paid for any system prompt that the log lacks.".into()),
        );
        notes
    }

    pub fn print(&self) -> Result<()> {
        let Some(verdict) = self.verdict() else { return Ok(()) };
        terminal::line("")?;
        terminal::table(["Tokens", ">Through foldlog", ">Sending everything"], self.token_rows())?;
        terminal::line("")?;
        terminal::table(["Cost", ">"], self.cost_rows())?;
        terminal::line("")?;
        terminal::line(format!("That is {verdict}."))?;
        self.outgrown().iter().try_for_each(terminal::line)?;
        terminal::lines(&self.notes().join("\n"))
    }
}

impl Side {
    fn total(&self) -> f64 {
        self.steps_cost + self.other_cost
    }

    fn add(&mut self, usage: Usage, cost: f64) {
        self.tokens = self.tokens.saturating_add(usage.prompt_tokens);
        self.cache_reads = self.cache_reads.saturating_add(usage.cached_tokens);
        self.cache_writes = self.cache_writes.saturating_add(usage.cache_write_tokens);
        self.steps_cost += cost;
    }
}

pub fn against(ratio: f64, other: &str) -> String {
    match (100.0 * (ratio - 1.0)).round() as i64 {
        percent @ ..=0 => format!("{}% less than {other}", percent.unsigned_abs()),
        percent => format!("{percent}% more than {other}"),
    }
}

/// The usage of a step under a cache that stores every prefix. `cached` is what it has of the last prompt.
fn modelled(step: &Step, cached: u64) -> Option<Usage> {
    let mut usage = Usage::new(step.tokens, 0);
    usage.cached_tokens = cached.min(step.unedited.unwrap_or(step.tokens)).min(step.tokens);
    usage.cache_write_tokens = usage.uncached_tokens();
    step.had_request.then_some(usage)
}

/// The usage of the same step with nothing taken out. If it `is_cached`, only what is new is paid for in full.
fn with_everything(step: &Step, sent: Usage, is_cached: bool) -> Usage {
    let mut whole = sent;
    whole.prompt_tokens = sent.prompt_tokens.saturating_add_signed(step.removed);
    let new = match step.unedited {
        _ if !is_cached => whole.prompt_tokens.saturating_sub(sent.cached_tokens),
        Some(_) => step.added,
        None => sent.prompt_tokens.saturating_sub(sent.cached_tokens),
    };
    whole.cached_tokens = whole.prompt_tokens.saturating_sub(new);
    if sent.cache_write_tokens > 0 {
        whole.cache_write_tokens = new.saturating_sub(sent.uncached_tokens());
    }
    if sent.hour_cache_write_tokens >= sent.cache_write_tokens {
        whole.hour_cache_write_tokens = whole.cache_write_tokens;
    }
    whole
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use foldlog::{Api, Route};

    use super::*;

    /// A step that read `read` tokens from the cache and wrote the rest.
    fn step(tokens: u64, read: u64) -> Step {
        let mut usage = Usage::new(tokens, 50);
        (usage.cached_tokens, usage.cache_write_tokens) = (read, tokens - read);
        Step { tokens, usage: Some(usage), had_request: true, ..Step::default() }
    }

    /// Reads cost 0.1 and writes 1.25, and the cache lasts five minutes.
    fn costs(steps: Vec<Step>) -> Costs {
        let mut history = History::default();
        history.steps = steps;
        Costs::priced(&history, Settings::default().tariff(&Route::new(Api::Anthropic, "anthropic", "claude")))
    }

    fn totals(costs: &Costs) -> [f64; 2] {
        [costs.sent.total().round(), costs.everything.total().round()]
    }

    #[test]
    fn with_no_edit_nothing_is_saved_whatever_the_cache_did() {
        let costs = costs(vec![step(1000, 0), step(2000, 1000), step(3000, 0), step(4000, 200)]);
        assert_eq!(totals(&costs), [11_120.0; 2]);
        assert_eq!(costs.verdict().unwrap(), "an estimated 0% less than sending everything");
    }

    #[test]
    fn an_edit_pays_for_the_cache_that_it_breaks_unless_that_had_expired() {
        let edited = |minutes| Step {
            unedited: Some(400),
            added: 1000,
            removed: 6000,
            pause: Duration::from_mins(minutes),
            ..step(5000, if minutes > 5 { 0 } else { 400 })
        };
        let after = || Step { removed: 6000, ..step(6000, 5000) };
        let warm = costs(vec![step(10_000, 0), edited(1), after()]);
        assert_eq!(totals(&warm), [12_500.0 + 5790.0 + 1750.0, 12_500.0 + 2250.0 + 2350.0]);
        assert_eq!(warm.verdict().unwrap(), "an estimated 17% more than sending everything");
        let cold = costs(vec![step(10_000, 0), edited(6), after()]);
        assert_eq!(totals(&cold), [12_500.0 + 6250.0 + 1750.0, 12_500.0 + 13_750.0 + 2350.0]);
    }

    #[test]
    fn a_call_of_recall_is_paid_for_only_through_foldlog() {
        let costs = costs(vec![step(1000, 0), Step { is_hidden: true, ..step(2000, 1000) }]);
        assert_eq!(totals(&costs), [1250.0 + 1350.0 + 5.0 * 50.0, 1250.0]);
    }

    #[test]
    fn without_usage_the_cache_holds_what_was_not_edited() {
        let bare = |tokens, unedited| Step { tokens, unedited, had_request: true, ..Step::default() };
        let loaded = Step { tokens: 500, ..Step::default() };
        let costs = costs(vec![loaded, bare(1000, None), bare(3000, None), bare(2000, Some(700))]);
        let uses: Vec<_> = costs.steps.iter().map(|usage| (usage.cached_tokens, usage.cache_write_tokens)).collect();
        assert_eq!(uses, [(0, 0), (0, 1000), (1000, 2000), (700, 1300)]);
    }
}
