//! What a session's calls cost, beside what sending the whole history at each step would have cost.
//!
//! `replay`, `inspect` and the page all take their figures, and the words for them, from here.

use anyhow::Result;
use foldlog::{Settings, Tariff, Usage};
use serde::Serialize;

use crate::{
    history::History,
    saving::Saving,
    steps::Step,
    terminal::{self, thousands},
};

pub const UNIT: &str =
    "Costs leave out the replies. They are in tokens of uncached input unless the settings give prices.";
const DIGESTS: &str = "Code built some summaries, at no cost. A model would have been paid for them.";
const LOGGED_ONLY: &str = "The counts of tokens are foldlog's own, and leave out a system prompt that the log lacks.";
const REPORTED: &str = "The tokens through foldlog are as the provider reported them.";
const MODELLED: &str =
    "No provider reported usage, so the tokens are foldlog's own count, with a model of a prefix cache.";

#[derive(Clone, Default, Serialize)]
pub struct Costs {
    sent: Side,
    everything: Side,
    /// Whether the figures of `sent` are the provider's. Otherwise they come from a model of its cache.
    reported: bool,
    /// The first step, from 1, at which the whole history was larger than the window.
    outgrown_at: Option<u64>,
    #[serde(skip)]
    has_digests: bool,
    /// Each step's prompt. One with no request or no usage has zeros.
    #[serde(skip)]
    pub steps: Vec<Usage>,
    /// For a replayed log with usage, the estimate against what it was billed. It is shown in place of the costs.
    #[serde(skip)]
    pub saving: Option<Saving>,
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
    pub fn of(history: &History, settings: &Settings) -> Self {
        let Some(tariff) = history.view.header().map(|header| settings.tariff(header.route())) else {
            return Self::default();
        };
        let usages = || history.steps.iter().filter_map(|step| step.usage);
        let reported = usages().next().is_some();
        let has_cache = !reported || usages().any(|usage| usage.uncached_tokens() < usage.prompt_tokens);
        let has_digests = history.edits.iter().filter_map(|edit| edit.summary.as_ref()).any(|summary| summary.digest);
        let mut costs = Self { reported, has_digests, ..Self::default() };
        history.other_calls.iter().for_each(|usage| costs.sent.other_cost += tariff.cost(*usage));
        let mut last_prompt = 0;
        for (index, step) in history.steps.iter().enumerate() {
            let is_warm = has_cache && last_prompt > 0;
            let usage = if reported { step.usage } else { modelled(step, if is_warm { last_prompt } else { 0 }) };
            costs.steps.push(usage.unwrap_or_default());
            let Some(usage) = usage else { continue };
            costs.sent.add(usage, tariff.prompt_cost(usage));
            if step.is_hidden {
                costs.sent.other_cost += reply_cost(tariff, usage);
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
        if let Some(saving) = &self.saving {
            return saving.rows();
        }
        let rows = [
            ("Sending everything (estimate)", self.everything.total()),
            (if self.reported { "Through foldlog" } else { "Through foldlog (estimate)" }, self.sent.total()),
            ("  steps", self.sent.steps_cost),
            ("  summaries and other calls", self.sent.other_cost),
        ];
        rows.map(|(name, cost)| [name.into(), thousands(cost.round() as u64)]).into()
    }

    /// Such as "an estimated 40% less than sending everything", if any step has a cost.
    pub fn verdict(&self) -> Option<String> {
        if let Some(saving) = &self.saving {
            return Some(saving.verdict());
        }
        let (sent, everything) = (self.sent.total(), self.everything.total());
        (everything > 0.0).then(|| format!("an estimated {}", against(sent / everything, "sending everything")))
    }

    /// Says if sending everything would not have worked at all.
    pub fn outgrown(&self) -> Option<String> {
        Some(format!("Sending everything would have outgrown the window at step {}.", thousands(self.outgrown_at?)))
    }

    /// How the figures came about, a paragraph each.
    pub fn notes(&self) -> Vec<String> {
        if let Some(saving) = &self.saving {
            return saving.notes().into_iter().chain([LOGGED_ONLY.into()]).collect();
        }
        let mut notes = vec![UNIT.into()];
        notes.extend(self.has_digests.then(|| DIGESTS.into()));
        notes.push(if self.reported { REPORTED } else { MODELLED }.into());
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

fn reply_cost(tariff: Tariff, usage: Usage) -> f64 {
    tariff.cost(usage) - tariff.prompt_cost(usage)
}
