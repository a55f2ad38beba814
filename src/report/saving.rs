//! Costs in words. Every command and the page take their wording from here.

use super::text::{counted, table, thousands};
use crate::cost::{Amounts, Costs, PromptTokens};

const ALONE: &str = "\
The agent alone is taken to make the same moves with its whole history, and to summarize that history itself
when its window fills.";
const IN_TOKENS: &str = "\
A model's price is not known, so costs are in tokens of uncached input. `prices.dollarsPerMillion` gives money.";
const SUBSCRIPTION: &str = "These are the API's prices. A subscription does not pay them.";
const OWN_SUMMARIES: &str = "The agent alone is taken to summarize its own history when it fills this window.";
const MODELLED: &str = "\
No provider reported the calls through foldlog, so they are priced from their sizes and a model of its cache.";
const BILLED: &str =
    "The recorded bill lacks the agent's own summaries, and has the cache misses that really happened.";

/// What foldlog has saved, in dollars if every price is known and otherwise in tokens of uncached input.
#[derive(Clone, Copy, Debug)]
pub struct Saving(pub Costs);

impl Saving {
    /// The bill through foldlog, such as `$4.20`.
    pub fn total(&self) -> String {
        self.amount(self.amounts().total)
    }

    /// The bill of the agent alone.
    pub fn alone(&self) -> String {
        self.amount(self.amounts().alone)
    }

    /// The difference, which is negative if foldlog has cost more.
    pub fn saved(&self) -> String {
        self.amount(self.amounts().saved())
    }

    /// The difference as a share of the agent's own bill, such as `25%` or `-3%`.
    pub fn percent(&self) -> String {
        format!("{}%", self.whole_percent())
    }

    /// Such as `saved $1.41 (25%)`, or `cost $0.10 (3%) more`.
    pub fn brief(&self) -> String {
        let (amount, percent) = (self.amount(self.amounts().saved().abs()), self.whole_percent());
        if percent < 0 { format!("cost {amount} ({}%) more", -percent) } else { format!("saved {amount} ({percent}%)") }
    }

    /// Both bills and the difference, as a sentence with no full stop.
    pub fn verdict(&self) -> String {
        let about = if self.0.is_estimate { "about " } else { "" };
        let change = match self.whole_percent() {
            0 => "a saving of 0%".into(),
            percent @ 1.. => format!("{percent}% less"),
            percent => format!("{}% more", -percent),
        };
        format!("{about}{} through foldlog, against {} for the agent alone: {change}", self.total(), self.alone())
    }

    /// What a reader must know of the unit, a paragraph each.
    pub fn caveats(&self) -> Vec<&'static str> {
        let caveats = [(self.0.dollars().is_none(), IN_TOKENS), (self.0.is_subscription, SUBSCRIPTION)];
        caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat)).collect()
    }

    /// The assumption behind the agent's own bill, if it has made a difference.
    pub fn assumption(&self) -> Option<&'static str> {
        (self.0.alone_summaries > 0).then_some(OWN_SUMMARIES)
    }

    /// The tables of tokens and costs, the verdict, and how the figures came about.
    pub fn to_text(&self) -> String {
        let tokens = table(["Tokens", ">Through foldlog", ">The agent alone"], self.token_rows());
        let costs = table(["Cost", ">"], self.cost_rows());
        format!("{tokens}\n{costs}\nThat is {}.\n{}\n", self.verdict(), self.notes().join("\n"))
    }

    /// Whether any call has a cost.
    pub(super) fn has_calls(&self) -> bool {
        self.0.tokens.total > 0.0
    }

    /// A name, the tokens through foldlog, and those of the agent alone.
    pub(super) fn token_rows(&self) -> [[String; 3]; 3] {
        let row = |name: &str, value: fn(PromptTokens) -> u64| {
            [name.into(), thousands(value(self.0.sent)), thousands(value(self.0.sent_alone))]
        };
        [
            row("All prompts", |prompts| prompts.tokens),
            row("  read from the cache", |prompts| prompts.cache_reads),
            row("  written to it", |prompts| prompts.cache_writes),
        ]
    }

    /// A name and a cost.
    pub(super) fn cost_rows(&self) -> Vec<[String; 2]> {
        let (costs, amounts) = (&self.0, self.amounts());
        let through = if costs.is_estimate { "Through foldlog (estimate)" } else { "Through foldlog" };
        let rows = [
            (through.into(), amounts.total),
            (format!("  prompts of {}", counted(costs.steps, "step")), amounts.steps_cost),
            ("  replies".into(), amounts.replies_cost),
            (format!("  {}", counted(costs.summaries, "summary")), amounts.summaries_cost),
            (format!("  {} of what had left the prompt", counted(costs.lookups, "lookup")), amounts.lookups_cost),
            ("  other calls".into(), amounts.other_cost),
            ("The agent alone (estimate)".into(), amounts.alone),
            (format!("  {} of its own", counted(costs.alone_summaries, "summary")), amounts.alone_summaries_cost),
            ("Billed, as recorded".into(), amounts.billed),
        ];
        rows.into_iter().filter(|(_, cost)| *cost > 0.0).map(|(name, cost)| [name, self.amount(cost)]).collect()
    }

    /// How the figures came about, a paragraph each.
    pub(super) fn notes(&self) -> Vec<&'static str> {
        let method = [(true, ALONE), (self.0.is_estimate, MODELLED), (self.0.tokens.billed > 0.0, BILLED)];
        self.caveats()
            .into_iter()
            .chain(method.into_iter().filter_map(|(applies, note)| applies.then_some(note)))
            .collect()
    }

    fn amounts(&self) -> Amounts {
        self.0.dollars().unwrap_or(self.0.tokens)
    }

    fn whole_percent(&self) -> i64 {
        (100.0 * (1.0 - self.0.ratio())).round() as i64
    }

    fn amount(&self, amount: f64) -> String {
        let (is_money, size) = (self.0.dollars().is_some(), amount.abs());
        // Under a dollar, cents alone would hide a difference of several percent.
        let places = if !is_money {
            0
        } else if self.amounts().alone < 1.0 {
            4
        } else {
            2
        };
        let scale = 10_u64.pow(places);
        let units = (size * scale as f64).round() as u64;
        let sign = if amount < 0.0 && units > 0 { "-" } else { "" };
        match is_money {
            true => format!("{sign}${}.{:0width$}", thousands(units / scale), units % scale, width = places as usize),
            false => format!("{sign}{}", counted(units, "token")),
        }
    }
}
