//! What a log was billed, beside what it would have cost through foldlog.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use foldlog::{Forecast, Forecaster, Preset};
use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;
use serde_json::json;

use crate::{
    args::Replay,
    costs::against,
    setup::{self, Purpose, Setup},
    terminal::{self, counted, thousands},
};

/// Codex keeps its logs in folders by year, month and day.
const MOST_DEPTH: usize = 6;
const NAME_CHARS: usize = 48;
pub const BILLED: &str = "Billed, as recorded";
const METHOD: &str = "\
Costs are of input and summaries, in tokens of uncached input unless the settings give prices. Replies cost
the same either way. The estimate models the provider's cache at the log's own times, takes summaries to be
of a usual length, and assumes that the agent would have made the same moves.
";

/// The figures that the terminal, the JSON and the page all show.
#[derive(Clone, Copy, Serialize)]
pub struct Saving {
    #[serde(flatten)]
    pub forecast: Forecast,
    pub total: f64,
    /// The total over what was billed.
    pub ratio: f64,
}

impl Saving {
    /// The estimate for a transcript that has its own usage.
    pub fn of(setup: &Setup) -> Result<Option<Self>> {
        if !setup.is_billed() {
            return Ok(None);
        }
        let header = setup.replay_header(setup.preset());
        let forecast = Forecaster::new(&setup.transcript, header).run(setup.settings(setup.preset()))?;
        Ok(Some(Self::new(forecast)))
    }

    fn new(forecast: Forecast) -> Self {
        Self { forecast, total: forecast.total(), ratio: forecast.total() / forecast.billed }
    }

    /// The total, and then its parts.
    pub fn rows(&self) -> Vec<(String, f64)> {
        let Forecast { steps, steps_cost, summaries, summaries_cost, .. } = self.forecast;
        let Forecast { lookups, lookups_cost, failed_steps, .. } = self.forecast;
        vec![
            ("Through foldlog (estimate)".into(), self.total),
            (format!("  {}", counted(steps - failed_steps, "step")), steps_cost),
            (format!("  {} for summaries", counted(summaries, "call")), summaries_cost),
            (format!("  {} of what had left the prompt", counted(lookups, "lookup")), lookups_cost),
        ]
    }

    pub fn notes(&self) -> Vec<String> {
        let failed = self.forecast.failed_steps;
        let left_out =
            (failed > 0).then(|| format!("It leaves out {} that would have failed.", counted(failed, "step")));
        left_out.into_iter().chain([METHOD.trim_end().into()]).collect()
    }

    fn print(&self) -> Result<()> {
        let rows = [(BILLED.into(), self.forecast.billed)].into_iter().chain(self.rows());
        terminal::table(["", ">"], rows.map(|(name, cost)| [name, rounded(cost)]))?;
        terminal::print(format!("\nThat is an estimated {}.\n", against(self.ratio, "the recorded bill")))?;
        terminal::lines(&self.notes().join("\n"))
    }

    fn row(&self, name: String) -> [String; 6] {
        let Forecast { steps, billed, lookups, .. } = self.forecast;
        [name, thousands(steps), rounded(billed), rounded(self.total), format!("{:.2}", self.ratio), thousands(lookups)]
    }
}

/// The same estimate with nothing ever taken out, in a window that has room for that.
pub fn cost_of_everything(setup: &Setup) -> Result<f64> {
    let (header, mut settings) = (setup.header(&[]), setup.settings(Preset::Default));
    let mut route = header.route().clone();
    (route.window, settings.auto) = (None, false);
    Ok(Forecaster::new(&setup.transcript, header.with_route(route)).run(settings)?.steps_cost)
}

pub fn rounded(cost: f64) -> String {
    thousands(cost.round() as u64)
}

/// `foldlog replay FOLDER`: the estimate for each log in it, and for all.
pub fn of_folder(args: &Replay) -> Result<()> {
    let folder = &args.conversation.transcript;
    let mut paths = Vec::new();
    find_logs(folder, MOST_DEPTH, &mut paths)?;
    paths.sort();
    // A fault in the settings is no fault of each log's.
    setup::read_settings(&args.conversation)?;

    let mut savings = Vec::new();
    // It draws itself only on a terminal.
    let progress = ProgressBar::new(paths.len() as u64).with_finish(ProgressFinish::AndClear);
    for path in progress.wrap_iter(paths.iter()) {
        let name = path.strip_prefix(folder).unwrap_or(path).display().to_string();
        let setup = Setup::read_file(path, &args.conversation, args.system.as_deref(), Purpose::Estimate);
        let saving = setup.and_then(|setup| Saving::of(&setup)?.context("it has no usage"));
        match saving {
            Ok(saving) => savings.push((name, saving)),
            Err(error) => {
                progress.suspend(|| terminal::aside(format!("note: passed over {name}: {}", error.root_cause())))
            }
        }
    }
    ensure!(!savings.is_empty(), "{}: no *.jsonl file in it is a log with usage", folder.display());

    let all = Saving::new(savings.iter().map(|(_, saving)| saving.forecast).sum());
    if args.json {
        let logs: Vec<_> = savings.iter().map(|(name, saving)| json!({"log": name, "saving": saving})).collect();
        return terminal::json(&json!({"logs": logs, "passed_over": paths.len() - savings.len(), "saving": all}));
    }
    let rows = savings.iter().map(|(name, saving)| saving.row(terminal::brief(name, NAME_CHARS)));
    terminal::table(["Log", ">Steps", ">Billed", ">Estimate", ">Ratio", ">Lookups"], rows)?;
    terminal::line("")?;
    all.print()
}

/// Adds the `*.jsonl` files in `folder`, and in those up to `depth` below it. It follows no link to a folder.
fn find_logs(folder: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> Result<()> {
    for entry in folder.read_dir().with_context(|| folder.display().to_string())? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() && depth > 0 {
            find_logs(&path, depth - 1, paths)?;
        } else if path.extension().is_some_and(|extension| extension == "jsonl") && path.is_file() {
            paths.push(path);
        }
    }
    Ok(())
}
