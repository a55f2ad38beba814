//! What `replay` found, as tables and as JSON.

use anyhow::Result;
use foldlog::{Preset, report::Saving};
use serde_json::{Value, json};

use super::play::{Played, Replayer};
use crate::{
    args::{PRESETS, name_of},
    terminal::{self, counted, thousands},
};

/// More than this would scroll the totals' context off a terminal.
const MOST_EDITS: usize = 20;

/// `other` is the replay under the other preset, if the two are compared.
pub fn print(replayer: &Replayer, played: &Played, other: Option<&Played>, json: bool) -> Result<()> {
    if json {
        let mut object = as_json(replayer, played, other.is_some());
        for one in other.into_iter().flat_map(|other| [played, other]) {
            object["compare"][name_of(PRESETS, one.preset)] = as_json(replayer, one, true);
        }
        return terminal::json(&object);
    }
    let (messages, window) =
        (counted(played.report.activity().messages, "message"), thousands(replayer.setup.window()));
    let presets = other.map_or(format!("the {} preset", name_of(PRESETS, played.preset)), |_| "both presets".into());
    terminal::line(format!(
        "Replayed {messages} of `{}` in a window of {window} tokens, under {presets}.",
        replayer.id
    ))?;
    terminal::line("")?;
    match other {
        Some(other) if played.preset == Preset::Default => print_comparison([played, other]),
        Some(other) => print_comparison([other, played]),
        None => print_one(played),
    }
}

fn print_one(Played { outcomes, report, .. }: &Played) -> Result<()> {
    let (edits, activity) = (report.edits_text(MOST_EDITS), report.activity());
    if !edits.is_empty() {
        terminal::print(edits + "\n")?;
    }
    let totals = [
        ("Steps", outcomes.steps),
        ("Failed steps", outcomes.failed_steps),
        ("Maskings", activity.maskings),
        ("Compactions", activity.compactions),
        ("Largest prompt", activity.max_prompt_tokens),
    ];
    terminal::table(["", ">"], totals.map(|(name, number)| [name.into(), thousands(number)]))?;
    if outcomes.failed_steps == outcomes.steps {
        return Ok(());
    }
    terminal::print(format!("\n{}", Saving(report.overview().costs).to_text()))
}

/// `both` has the default preset first.
fn print_comparison(both: [&Played; 2]) -> Result<()> {
    let ratio = |ours: f64, theirs: f64| if theirs > 0.0 { format!("{:.2}", ours / theirs) } else { String::new() };
    let row = |name: &str, value: fn(&Played) -> u64| {
        let [ours, theirs] = both.map(value);
        [name.into(), thousands(ours), thousands(theirs), ratio(ours as f64, theirs as f64)]
    };
    let [ours, theirs] = both.map(|played| played.report.overview().costs);
    let rows = [
        row("Steps", |played| played.outcomes.steps),
        row("Failed steps", |played| played.outcomes.failed_steps),
        row("Summaries", |played| played.report.activity().compactions),
        row("Failed summaries", |played| played.report.activity().failed_compactions),
        row("Maskings and prunings", |played| played.report.activity().maskings + played.report.activity().prunings),
        row("Largest prompt (estimate)", |played| played.report.activity().max_priced_tokens),
        row("Steps over the window (estimate)", |played| played.report.activity().steps_over_window),
        row("Tokens sent (estimate)", |played| played.report.overview().costs.sent.tokens),
        row("  of them cached (estimate)", |played| played.report.overview().costs.sent.cache_reads),
        [
            "Cost with caching (estimate)".into(),
            Saving(ours).total(),
            Saving(theirs).total(),
            ratio(ours.tokens.total, theirs.tokens.total),
        ],
    ];
    terminal::table(["", ">default", ">reference", ">ratio"], rows)?;
    terminal::print("\nBoth presets' requests are counted with one tokenizer. The cost is the whole bill.\n")?;
    Saving(ours).caveats().into_iter().try_for_each(terminal::line)
}

fn as_json(replayer: &Replayer, played: &Played, is_compared: bool) -> Value {
    let (activity, costs) = (played.report.activity(), played.report.overview().costs);
    let mut object = json!({ "session": replayer.id, "preset": played.preset, "window": replayer.setup.window() });
    for part in [json!(played.outcomes), json!(activity)] {
        part.as_object().into_iter().flatten().for_each(|(name, value)| object[name] = value.clone());
    }
    object["costs"] = json!(costs);
    if replayer.setup.is_billed() && replayer.client.is_none() {
        object["saving"] = json!(costs);
    }
    if is_compared {
        object["estimated"] = json!({
            "tokens_sent": costs.sent.tokens,
            "cached_tokens": costs.sent.cache_reads,
            "max_prompt_tokens": activity.max_priced_tokens,
            "steps_over_window": activity.steps_over_window,
            "cost": costs.tokens.total.round() as u64,
        });
    }
    object
}
