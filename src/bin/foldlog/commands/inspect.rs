//! `foldlog inspect`: what happened in a stored session, or what the model saw at one step.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use foldlog::{SessionId, report::SessionReport};

use crate::{
    page_file,
    stores::{self, Location},
    terminal::{self, counted},
};

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    location: Location,
    /// The session's id, or the agent's own id for it [default: the latest session]
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Show what the model saw at this step, counted from 1, beside the full history
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    step: Option<u64>,
    /// With --step, print the whole text of the request instead
    #[arg(long, requires = "step", conflicts_with = "json")]
    full: bool,
    /// Also write a self-contained page that charts the session
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub async fn run(args: Inspect) -> Result<()> {
    let store = args.location.read().await?;
    let id = stores::find(&*store, args.session.as_ref()).await?;
    let name = format!("session `{id}`");
    let report = SessionReport::read(&*store, &id).await.context(name.clone())?;
    if let Some(path) = &args.html {
        page_file::check_destination(path, [args.location.store.as_ref()])?;
        page_file::write(path, &report)?;
    }
    let Some(number) = args.step else {
        return if args.json { terminal::json(&report.to_json()) } else { terminal::print(report.to_text()) };
    };
    let step = report.step(&*store, number).await?;
    let step = step.with_context(|| format!("{name} has only {}", counted(report.steps(), "step")))?;
    match (args.json, args.full) {
        (true, _) => terminal::json(&step),
        (false, true) => terminal::print(step.request_text().ok_or(foldlog::Error::NoHeader).context(name)?),
        (false, false) => terminal::print(step.to_text()),
    }
}
