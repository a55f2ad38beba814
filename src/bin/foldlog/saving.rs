//! What a log was billed, beside what it would have cost through foldlog.

use anyhow::{Context, Result, ensure};
use foldlog::{BilledCalls, Forecast, Forecaster, Preset};
use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;
use serde_json::json;

use crate::{
    args::Replay,
    costs::against,
    log_files::{self, LogFile},
    setup::{self, Purpose, Setup},
    terminal::{self, counted, thousands},
};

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

/// `foldlog replay [FOLDER]`: the estimate for each log in it, and for all.
pub fn of_folder(args: &Replay) -> Result<()> {
    let logs = log_files::find(args.conversation.transcript.as_deref())?;
    // A fault in the settings is no fault of each log's.
    setup::read_settings(&args.conversation)?;

    let mut savings = Vec::new();
    // It draws itself only on a terminal.
    let progress = ProgressBar::new(logs.len() as u64).with_finish(ProgressFinish::AndClear);
    let mut billed = BilledCalls::default();
    for LogFile { path, name } in progress.wrap_iter(logs.iter()) {
        let setup = Setup::read_file(path, &args.conversation, args.system.as_deref(), Purpose::Estimate);
        let saving = setup.and_then(|mut setup| {
            billed.mark_repeats(&mut setup.transcript);
            let saving = Saving::of(&setup)?.context("it has no usage")?;
            ensure!(saving.forecast.billed > 0.0, "an earlier log has all its calls");
            Ok(saving)
        });
        match saving {
            Ok(saving) => savings.push((name, saving)),
            Err(error) => {
                progress.suspend(|| terminal::aside(format!("note: passed over {name}: {}", error.root_cause())))
            }
        }
    }
    let folder =
        args.conversation.transcript.as_ref().map_or("each agent's folder".into(), |path| path.to_string_lossy());
    ensure!(!savings.is_empty(), "{folder}: no *.jsonl file in it is a log with usage");

    let all = Saving::new(savings.iter().map(|(_, saving)| saving.forecast).sum());
    if args.json {
        let passed_over = logs.len() - savings.len();
        let logs: Vec<_> = savings.iter().map(|(name, saving)| json!({"log": name, "saving": saving})).collect();
        return terminal::json(&json!({"logs": logs, "passed_over": passed_over, "saving": all}));
    }
    let rows = savings.iter().map(|(name, saving)| saving.row(terminal::brief(name, NAME_CHARS)));
    terminal::table(["Log", ">Steps", ">Billed", ">Estimate", ">Ratio", ">Lookups"], rows)?;
    terminal::line("")?;
    all.print()
}
