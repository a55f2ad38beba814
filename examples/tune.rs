//! Tunes settings on half of some recorded conversations, and reports on the other half.
//!
//! ```sh
//! cargo run --release --example tune -- logs@1000000:claude-opus-5-5 bodies@32000,64000 tuning.payback=1,2,3
//! ```
//!
//! `FOLDER@WINDOWS` is a set: each transcript in the folder, at each of the windows. With `:MODEL` after those,
//! it has that model's prices in place of its own. Every other transcript, by name, is held out.
//! `KEY=VALUES` is a setting to try. One key after the other, the value that does best on the
//! rest is kept. With `--curve`, none is kept, and both halves are shown for each.

use std::{error::Error, fs};

use foldlog::{Forecaster, ModelTool, Preset, Route, Settings, Transcript, cost::Costs};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A lookup at one more step in a hundred weighs as much as this many hundredths of the bill. That is several
/// times its price, since a model may not notice that something is missing.
const LOOKUP_WEIGHT: f64 = 3.0;

/// One transcript at one window.
struct Run {
    forecaster: Forecaster,
    /// What the agent alone paid or, if the transcript has no usage, what it costs under the `reference` preset.
    baseline: f64,
    steps: u64,
}

/// The runs of each set.
type Half = Vec<Vec<Run>>;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let is_curve = args.iter().any(|arg| arg == "--curve");
    let (mut tuned_on, mut held_out) = (Half::new(), Half::new());
    for (folder, terms) in args.iter().filter_map(|arg| arg.rsplit_once('@')) {
        let [first, second] = read_set(folder, terms)?;
        tuned_on.push(first);
        held_out.push(second);
    }
    if tuned_on.is_empty() {
        return Err("usage: tune [--curve] FOLDER@WINDOW[,WINDOW...][:MODEL]... [KEY=VALUE[,VALUE...]]...".into());
    }

    println!(
        "For each set: cost without lookups, over the baseline; share of steps with a lookup (paths/names/edits)."
    );
    let mut best = json!({});
    for (key, values) in args.iter().filter_map(|arg| arg.split_once('=')) {
        let mut tried = Vec::new();
        for value in values.split(',') {
            let mut settings = best.clone();
            *key.split('.').fold(&mut settings, |table, name| &mut table[name]) = serde_json::from_str(value)?;
            tried.push((score(&format!("{key}={value}"), &settings, &tuned_on)?, settings.clone()));
            if is_curve {
                score("  held out", &settings, &held_out)?;
            }
        }
        let winner = tried.into_iter().min_by(|one, other| one.0.total_cmp(&other.0)).filter(|_| !is_curve);
        best = winner.map_or(best, |(_, settings)| settings);
    }
    println!("{best}");
    score("tuned on", &best, &tuned_on)?;
    score("held out", &best, &held_out)?;
    Ok(())
}

/// The runs to tune on, and those to hold out.
fn read_set(folder: &str, terms: &str) -> Result<[Vec<Run>; 2]> {
    let (windows, model) = terms.split_once(':').map_or((terms, None), |(windows, model)| (windows, Some(model)));
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let mut halves = [Vec::new(), Vec::new()];
    for (index, path) in paths.iter().enumerate() {
        let transcript = Transcript::parse(&fs::read(path)?).map_err(|error| format!("{}: {error}", path.display()))?;
        for window in windows.split(',') {
            halves[index % 2].extend(read_run(&transcript, window.parse()?, model)?);
        }
    }
    Ok(halves)
}

/// A transcript with no usage is of use only in a window that the reference must compact it for.
fn read_run(transcript: &Transcript, window: u64, model: Option<&str>) -> Result<Option<Run>> {
    let route = Route::new(transcript.api().unwrap_or_default(), "any", model.or(transcript.model()).unwrap_or("any"));
    let header = transcript.header(route.window(window));
    let forecaster = Forecaster::new(transcript, header.clone().model_tools(ModelTool::RECALL));
    let steps = transcript.entries().iter().filter(|entry| entry.is_step()).count() as u64;
    if transcript.entries().iter().any(|entry| entry.usage.is_some()) {
        let baseline = forecaster.run(Settings::default())?.tokens.alone;
        return Ok(Some(Run { forecaster, baseline, steps }));
    }
    let mut settings = Settings::preset(Preset::Reference);
    settings.pruner = Some(Default::default());
    settings.safe_point_ratio = None;
    settings.max_tokens = settings.max_tokens.min(window / 8);
    let reference = Forecaster::new(transcript, header).run(settings)?;
    let baseline = reference.tokens.total - reference.tokens.lookups_cost;
    Ok((reference.summaries > 0 && reference.steps == steps).then_some(Run { forecaster, baseline, steps }))
}

/// Prints how the settings do on each set, and gives one figure for all. Lower is better.
fn score(label: &str, settings: &Value, half: &Half) -> Result<f64> {
    let settings = Settings::from_json(&settings.to_string())?;
    let mut line = format!("{label:32}");
    let mut score = 0.0;
    for runs in half.iter().filter(|runs| !runs.is_empty()) {
        let forecasts = runs.iter().map(|run| run.forecaster.run(settings.clone()));
        let sum = forecasts.sum::<std::result::Result<Costs, _>>()?;
        let cost = (sum.tokens.total - sum.tokens.lookups_cost) / runs.iter().map(|run| run.baseline).sum::<f64>();
        let share = sum.lookups as f64 / sum.steps as f64;
        line += &format!(" | {cost:.3} {share:.4} ({}/{}/{})", sum.missing_paths, sum.missing_names, sum.blind_edits);
        // A step that fails costs nothing, which must not pass for a saving.
        let has_failed = sum.steps < runs.iter().map(|run| run.steps).sum();
        score += if has_failed { f64::INFINITY } else { cost + LOOKUP_WEIGHT * share };
    }
    println!("{line} | score {score:.3}");
    Ok(score)
}
