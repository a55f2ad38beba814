//! What `replay` found, as tables and as JSON.

use anyhow::Result;
use foldlog::{Preset, Rewrite, SessionId, Usage};
use serde::Serialize;

use crate::{
    args::{PRESETS, name_of},
    costs::Costs,
    estimate::Estimate,
    history::{Action, History},
    inspect,
    saving::Saving,
    terminal::{self, counted, thousands},
};

/// More than this would scroll the totals' context off a terminal.
const MOST_EDITS: usize = 20;

/// What only the host knows of a replay. The rest is in the log.
#[derive(Clone, Default, Serialize)]
pub struct Tally {
    pub steps: u64,
    pub failed_steps: u64,
    pub first_failure: Option<String>,
}

impl Tally {
    /// Counts the step for the message at `index`, and returns its usage.
    pub fn count(&mut self, index: usize, outcome: Result<Option<Usage>>) -> Option<Usage> {
        self.steps += 1;
        outcome.unwrap_or_else(|error| {
            self.failed_steps += 1;
            self.first_failure.get_or_insert_with(|| format!("message {index}: {error:#}"));
            None
        })
    }
}

#[derive(Clone, Serialize)]
pub struct Report {
    session: SessionId,
    preset: Preset,
    window: u64,
    messages: u64,
    #[serde(flatten)]
    pub tally: Tally,
    max_prompt_tokens: u64,
    total_prompt_tokens: u64,
    compactions: u64,
    /// How many of them are digests built by code.
    digests: u64,
    failed_compactions: u64,
    first_compaction_failure: Option<String>,
    maskings: u64,
    prunings: u64,
    shortenings: u64,
    pub costs: Costs,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimated: Option<Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saving: Option<Saving>,
}

impl Report {
    pub fn new(
        session: &SessionId,
        preset: Preset,
        window: u64,
        tally: Tally,
        history: &History,
        costs: Costs,
        estimated: Option<Estimate>,
    ) -> Self {
        let summaries = history.edits.iter().filter_map(|edit| edit.summary.as_ref());
        Self {
            session: session.clone(),
            preset,
            window,
            messages: history.messages,
            tally,
            max_prompt_tokens: history.largest_prompt(),
            total_prompt_tokens: history.tokens_sent(),
            costs,
            compactions: history.view.status().compactions,
            digests: summaries.filter(|summary| summary.digest).count() as u64,
            failed_compactions: history.edits.iter().filter(|edit| edit.error.is_some()).count() as u64,
            first_compaction_failure: history.edits.iter().find_map(|edit| edit.error.clone()),
            maskings: history.count(Action::Rewrite(Rewrite::Masked)),
            prunings: history.count(Action::Rewrite(Rewrite::Pruned)),
            shortenings: history.count(Action::Rewrite(Rewrite::Shortened)),
            estimated,
            saving: None,
        }
    }

    fn title(&self) -> String {
        let (messages, window) = (counted(self.messages, "message"), thousands(self.window));
        format!("Replayed {messages} of `{}` in a window of {window} tokens", self.session)
    }
}

pub fn print(report: &Report, history: &History) -> Result<()> {
    terminal::line(format!("{}, under the {} preset.", report.title(), name_of(PRESETS, report.preset)))?;
    terminal::line("")?;
    let (shown, rest) = history.edits.split_at(history.edits.len().min(MOST_EDITS));
    if !shown.is_empty() {
        inspect::print_edits(shown)?;
        if !rest.is_empty() {
            terminal::line(format!("and {} more, which --html and inspect show", thousands(rest.len() as u64)))?;
        }
        terminal::line("")?;
    }
    let totals = [
        ("Steps", report.tally.steps),
        ("Failed steps", report.tally.failed_steps),
        ("Maskings", report.maskings),
        ("Compactions", report.compactions),
        ("Largest prompt", report.max_prompt_tokens),
        ("Tokens sent", report.total_prompt_tokens),
    ];
    terminal::table(["", ">"], totals.map(|(name, number)| [name.into(), thousands(number)]))?;
    report.costs.print()
}

/// Prints the reports of both presets side by side.
pub fn print_comparison(reports: &[Report]) -> Result<()> {
    let [default, reference] = reports else { return Ok(()) };
    let row = |name: &str, value: fn(&Report, Estimate) -> u64| {
        let [ours, theirs] = [default, reference].map(|report| value(report, report.estimated.unwrap_or_default()));
        let ratio = if theirs == 0 { String::new() } else { format!("{:.2}", ours as f64 / theirs as f64) };
        [name.into(), thousands(ours), thousands(theirs), ratio]
    };
    terminal::line(format!("{}, under both presets.", default.title()))?;
    terminal::line("")?;
    let rows = [
        row("Steps", |report, _| report.tally.steps),
        row("Failed steps", |report, _| report.tally.failed_steps),
        row("Summaries", |report, _| report.compactions),
        row("Failed summaries", |report, _| report.failed_compactions),
        row("Maskings and prunings", |report, _| report.maskings + report.prunings),
        row("Largest prompt (estimate)", |_, estimate| estimate.max_prompt_tokens),
        row("Steps over the window (estimate)", |_, estimate| estimate.steps_over_window),
        row("Tokens sent (estimate)", |_, estimate| estimate.tokens_sent),
        row("  of them cached (estimate)", |_, estimate| estimate.cached_tokens),
        row("Cost with caching (estimate)", |_, estimate| estimate.cost),
    ];
    terminal::table(["", ">default", ">reference", ">ratio"], rows)?;
    terminal::print(
        "\nThe estimates count both presets' requests in o200k_base tokens, and assume a prefix cache that\n\
         never expires. Cost includes the summaries, in the unit of the `prices` setting. By default\n\
         that is one token of uncached input.\n",
    )
}

pub fn print_json(report: &Report, compared: &[Report]) -> Result<()> {
    let mut json = serde_json::to_value(report)?;
    for report in compared {
        json["compare"][name_of(PRESETS, report.preset)] = serde_json::to_value(report)?;
    }
    terminal::json(&json)
}
