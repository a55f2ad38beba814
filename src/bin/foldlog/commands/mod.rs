//! A file for each command. Scripts are written against the command line, so a name changes only with an upgrade step.

mod compact;
mod copy;
mod delete;
mod doctor;
mod enable;
mod expire;
mod export;
mod fork;
mod inspect;
mod open;
mod redact;
mod replay;
mod rewind;
mod run;
mod search;
mod serve;
mod sessions;
mod stats;
mod status;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, error::ErrorKind};

use crate::{server::ProxyOptions, stores::StoredSession, terminal, transcript::TranscriptArgs};

/// Keeps long AI-agent conversations inside the model's context window, and shows how.
#[derive(Parser)]
#[command(
    name = "foldlog",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  foldlog run -- claude
  foldlog stats
  foldlog replay chat.json --window 32000 --html report.html
  foldlog replay chat.json --window 32000 --store log.db --session chat
  foldlog search --store log.db --session chat 'connection refused'
  foldlog compact chat.json > smaller.json

Exit status: 0; 1 for a failure; 2 for wrong usage; 3 for a store or session that does not exist."
)]
pub enum Command {
    /// Run an agent through a proxy that keeps its conversation inside the window
    #[command(after_help = "\
Examples:
  foldlog run -- claude
  foldlog run --window 32000 --upstream http://127.0.0.1:8080 -- python agent.py")]
    Run(run::RunArgs),
    /// Serve that proxy, for any agent that can be given a base URL
    #[command(after_help = "Example:\n  foldlog serve --upstream https://api.anthropic.com")]
    Serve(ProxyOptions),
    /// Say what is running, how full each window is, and what was folded or passed through
    #[command(after_help = "Examples:\n  foldlog status\n  foldlog status --line")]
    Status(status::StatusArgs),
    /// Add up what foldlog has cost and saved
    #[command(after_help = "Example:\n  foldlog stats --by project --since 30d")]
    Stats(stats::StatsArgs),
    /// Open the live page of the proxy that is running
    #[command(after_help = "Example:\n  foldlog open")]
    Open,
    /// Have agents always start under `run`, in terminals and in editors
    #[command(after_help = "Example:\n  foldlog enable claude codex --dry-run")]
    Enable(enable::Switch),
    /// Undo `enable`, and restore the files that it changed
    #[command(after_help = "Example:\n  foldlog disable claude")]
    Disable(enable::Switch),
    /// Check the store, the settings and each agent's set-up. Exits with 1 if something needs mending
    #[command(after_help = "Example:\n  foldlog doctor")]
    Doctor(doctor::Doctor),
    /// Feed a recorded conversation through the runtime, step by step, and report. For an agent's log, or
    /// a folder of them, estimate the saving. With no file, do that for the logs of Claude Code, Codex,
    /// Gemini CLI and pi
    #[command(after_help = "\
Examples:
  foldlog replay
  foldlog replay ~/.claude/projects
  foldlog replay chat.json --window 32000 --html report.html
  foldlog replay chat.json --window 32000 --compare
  foldlog replay chat.json --store log.db --session chat --json
  foldlog replay chat.json --window 8192 --base-url http://127.0.0.1:8080/v1 --model local --send")]
    Replay(replay::Replay),
    /// Compact a transcript once, and print it in the form it came in or in that of --api
    #[command(after_help = "\
Examples:
  foldlog compact chat.json > smaller.json
  foldlog compact - --base-url http://127.0.0.1:8080/v1 --model local < chat.json")]
    #[command(mut_arg("transcript", |transcript| transcript.required(true)))]
    Compact(TranscriptArgs),
    /// List the sessions in a store, with their opening requests, projects and savings
    #[command(
        after_help = "Examples:\n  foldlog sessions --search lexer\n  foldlog sessions --store log.db --limit 20 --after chat"
    )]
    Sessions(sessions::Sessions),
    /// Show a session's meter, surface and compactions, or what the model saw at one step
    #[command(after_help = "\
Examples:
  foldlog inspect --store log.db --session chat --html report.html
  foldlog inspect --store log.db --session chat --step 12")]
    Inspect(inspect::Inspect),
    /// Print a session's original messages as a request body
    #[command(after_help = "Example:\n  foldlog export --store log.db --session chat > chat.json")]
    Export(export::Export),
    /// Find text in the whole log of one session or of all, compacted or not
    #[command(after_help = "Example:\n  foldlog search --store log.db --session chat 'connection refused'")]
    Search(search::SearchArgs),
    /// Check a store's checksums, seqs and brackets
    #[command(after_help = "Example:\n  foldlog verify --store log.db")]
    Verify(verify::Verify),
    /// Remove a session for good
    #[command(after_help = "Example:\n  foldlog delete --store log.db --session chat")]
    #[command(mut_arg("store", named))]
    Delete(StoredSession),
    /// Put a session back to an earlier message, keeping the rest in its log
    #[command(after_help = "Example:\n  foldlog rewind --store log.db --session chat --to 12")]
    #[command(mut_arg("store", named))]
    Rewind(rewind::Rewind),
    /// Remove a text, read from standard input, from one session's log or from all
    #[command(after_help = "Example:\n  foldlog redact --store log.db < secret.txt")]
    #[command(mut_arg("store", named))]
    Redact(redact::Redact),
    /// Remove for good the sessions that have not been used for a while
    #[command(after_help = "Example:\n  foldlog expire --store log.db --older-than 30d --dry-run")]
    #[command(mut_arg("store", named))]
    Expire(expire::Expire),
    /// Start a new session from the first part of another
    #[command(after_help = "Example:\n  foldlog fork --store log.db --session chat --at 40 --to retry")]
    Fork(fork::ForkArgs),
    /// Copy a session to another store
    #[command(after_help = "Example:\n  foldlog copy --store log.db --session chat --to backup.db")]
    Copy(copy::Copy),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(foldlog completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Refuses flags that are each right and together wrong.
    pub fn checked(self) -> Result<Self, clap::Error> {
        let checked = match &self {
            Self::Replay(replay) => replay.check(),
            Self::Compact(transcript) => transcript.check(),
            Self::Serve(options) | Self::Run(run::RunArgs { options, .. }) => options.upstream().map(drop),
            _ => Ok(()),
        };
        checked.map(|()| self).map_err(|problem| clap::Error::raw(ErrorKind::ArgumentConflict, format!("{problem}\n")))
    }

    pub async fn run(self) -> Result<ExitCode> {
        let done = match self {
            Self::Run(args) => return run::run(args).await,
            Self::Doctor(args) => return doctor::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Stats(args) => stats::run(args).await,
            Self::Open => open::run().await,
            Self::Enable(args) => enable::enable(args),
            Self::Disable(args) => enable::disable(args),
            Self::Replay(args) => replay::run(args).await,
            Self::Compact(args) => compact::run(args).await,
            Self::Sessions(args) => sessions::run(args).await,
            Self::Inspect(args) => inspect::run(args).await,
            Self::Export(args) => export::run(args).await,
            Self::Search(args) => search::run(args).await,
            Self::Verify(args) => verify::run(args).await,
            Self::Delete(args) => delete::run(args).await,
            Self::Rewind(args) => rewind::run(args).await,
            Self::Redact(args) => redact::run(args).await,
            Self::Expire(args) => expire::run(args).await,
            Self::Fork(args) => fork::run(args).await,
            Self::Copy(args) => copy::run(args).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "foldlog", &mut script);
                terminal::print(String::from_utf8(script)?)
            }
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}

/// A command that removes something has no default store.
fn named(store: clap::Arg) -> clap::Arg {
    store.default_value(None).required(true).help("An SQLite file or a postgres:// URL")
}
