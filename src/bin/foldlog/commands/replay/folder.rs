//! `foldlog replay [FOLDER]`: the saving for each log in a folder, and for all.

use anyhow::{Result, ensure};
use foldlog::{Forecaster, cost::Costs, replay::BilledCalls, report::Saving};
use indicatif::{ProgressBar, ProgressFinish};
use serde_json::json;

use super::Replay;
use crate::{
    settings_file,
    terminal::{self, brief, counted, thousands},
    transcript::{ReadFor, Setup, files},
};

/// Code points of a log's name in the table.
const NAME_LENGTH: usize = 48;

pub fn run(args: &Replay) -> Result<()> {
    let logs = files::find(args.transcript.transcript.as_deref())?;
    // A fault in the settings is no fault of each log's.
    settings_file::load(args.transcript.config.as_deref())?;

    let (mut priced, mut billed) = (Vec::new(), BilledCalls::default());
    // It draws itself only on a terminal.
    let progress = ProgressBar::new(logs.len() as u64).with_finish(ProgressFinish::AndClear);
    for log in progress.wrap_iter(logs.iter()) {
        match costs_of(log, args, &mut billed) {
            Ok(costs) => priced.push((&log.name, costs)),
            Err(error) => {
                progress.suspend(|| terminal::stderr(format!("note: passed over {}: {}", log.name, error.root_cause())))
            }
        }
    }
    let folder =
        args.transcript.transcript.as_ref().map_or("each agent's folder".into(), |path| path.to_string_lossy());
    ensure!(!priced.is_empty(), "{folder}: no *.jsonl file in it is a log with usage");

    if args.json {
        let all: Costs = priced.iter().map(|(_, costs)| *costs).sum();
        let each: Vec<_> = priced.iter().map(|(name, costs)| json!({ "log": name, "saving": costs })).collect();
        return terminal::json(&json!({ "logs": each, "passed_over": logs.len() - priced.len(), "saving": all }));
    }
    let rows = priced.iter().map(|(name, costs)| {
        let saving = Saving(*costs);
        [
            brief(name, NAME_LENGTH),
            thousands(costs.steps),
            saving.alone(),
            saving.total(),
            saving.percent(),
            thousands(costs.lookups),
        ]
    });
    terminal::table(["Log", ">Steps", ">Agent alone", ">Through foldlog", ">Saved", ">Lookups"], rows)?;
    // One model with no price must not turn every other log's money into tokens.
    let (in_money, in_tokens): (Vec<_>, Vec<_>) =
        priced.iter().map(|(_, costs)| *costs).partition(|costs| costs.dollars().is_some());
    for group in [in_money, in_tokens].into_iter().filter(|group| !group.is_empty()) {
        let count = counted(group.len() as u64, "log");
        terminal::print(format!("\nIn {count}:\n{}", Saving(group.into_iter().sum()).to_text()))?;
    }
    Ok(())
}

fn costs_of(log: &files::LogFile, args: &Replay, billed: &mut BilledCalls) -> Result<Costs> {
    let mut setup = Setup::read_file(&log.path, &args.transcript, args.system.as_deref(), ReadFor::Estimate)?;
    ensure!(setup.is_billed(), "it has no usage");
    billed.mark_repeats(&mut setup.transcript);
    let preset = setup.preset();
    let costs = Forecaster::new(&setup.transcript, setup.replay_header(preset)).run(setup.settings(preset))?;
    ensure!(costs.steps > 0, "an earlier log has all its calls, or no step of it fits the window");
    Ok(costs)
}
