//! `foldlog replay`: each recorded reply is a step, for which the runtime makes a request.

mod folder;
mod output;
mod play;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};
use clap::{Args, builder::NonEmptyStringValueParser};
use foldlog::{
    SessionId,
    store::{self, MemoryStore},
};

use self::play::{Outcomes, Replayer};
use crate::{
    args::PRESETS,
    page_file,
    terminal::{self, counted, thousands},
    transcript::{ReadFor, Setup, TranscriptArgs},
};

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    transcript: TranscriptArgs,
    /// A text file that opens the system prompt, for a log that lacks its own
    #[arg(long, value_name = "FILE")]
    system: Option<PathBuf>,
    /// Also send each step's request to the URL, and take usage and errors from the answer
    #[arg(long, requires = "base_url", help_heading = "Model")]
    send: bool,
    /// Keep the log in this SQLite file or PostgreSQL database [default: memory]
    #[arg(long, value_name = "PATH|URL", help_heading = "Output", value_parser = NonEmptyStringValueParser::new())]
    store: Option<String>,
    /// The session's id [default: the transcript's name]
    #[arg(long, value_name = "ID", help_heading = "Output")]
    session: Option<SessionId>,
    /// Print the report as one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Also write a self-contained page that charts the replay
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    html: Option<PathBuf>,
    /// Run both presets, and estimate what each would cost
    #[arg(long, help_heading = "Output")]
    compare: bool,
}

impl Replay {
    pub fn check(&self) -> Result<()> {
        let for_one_log = [
            ("--base-url", self.transcript.base_url.is_some()),
            ("--store", self.store.is_some()),
            ("--session", self.session.is_some()),
            ("--html", self.html.is_some()),
            ("--compare", self.compare),
        ];
        if let Some((flag, _)) = for_one_log.iter().find(|(_, is_given)| *is_given && self.transcript.file().is_none())
        {
            bail!("{flag} takes one log, not a folder");
        }
        self.transcript.check()
    }
}

pub async fn run(args: Replay) -> Result<()> {
    let Some(file) = args.transcript.file() else { return folder::run(&args) };
    let setup =
        Setup::read(&args.transcript, args.system.as_deref(), if args.send { ReadFor::Send } else { ReadFor::Replay })?;
    let id = args.session.clone().unwrap_or_else(|| named_after(file));
    if let Some(path) = &args.html {
        let inputs = [Some(file), args.transcript.config.as_deref(), args.system.as_deref()];
        page_file::check_destination(path, inputs.into_iter().flatten().chain(args.store.as_deref().map(Path::new)))?;
    }
    let replayer = Replayer { setup: &setup, id: &id, client: setup.client.as_ref().filter(|_| args.send) };
    let store = match &args.store {
        Some(location) => replayer.open(location).await?,
        None => Arc::new(MemoryStore::new()),
    };

    let played = replayer.play(setup.preset(), store.clone()).await?;
    if args.store.is_some() && setup.clock.is_some() {
        store::mark_imported(&*store, &id).await?;
    }
    if let Some(path) = &args.html {
        page_file::write(path, &played.report)?;
    }
    let mut others = Vec::new();
    for (_, preset) in PRESETS.iter().filter(|(_, preset)| args.compare && *preset != setup.preset()) {
        others.push(replayer.play(*preset, Arc::new(MemoryStore::new())).await?);
    }
    output::print(&replayer, &played, others.first(), args.json)?;

    let Outcomes { steps, failed_steps, first_failure: Some(first) } = played.outcomes else { return Ok(()) };
    ensure!(failed_steps < steps, "every step failed, the first at {first}");
    terminal::stderr(format!(
        "warning: {} of {} failed, the first at {first}",
        thousands(failed_steps),
        counted(steps, "step")
    ));
    Ok(())
}

fn named_after(transcript: &Path) -> SessionId {
    let name = transcript.file_stem().filter(|stem| *stem != "-").and_then(|stem| stem.to_str()?.parse().ok());
    name.unwrap_or_else(|| SessionId::new("transcript").expect("a valid id"))
}
