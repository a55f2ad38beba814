//! The command line. Scripts are written against it, so a name changes only with an upgrade step.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{
    Args, Parser,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
    error::ErrorKind,
    value_parser,
};
use foldlog::{Api, Preset, Seq, SessionId};

pub const DEFAULT_WINDOW: u64 = 128_000;

/// Keeps long AI-agent conversations inside the model's context window, and shows how.
#[derive(Parser)]
#[command(
    name = "foldlog",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  foldlog run -- claude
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
    Run(crate::proxy::args::Run),
    /// Serve that proxy, for any agent that can be given a base URL
    #[command(after_help = "Example:\n  foldlog serve --upstream https://api.anthropic.com")]
    Serve(crate::proxy::args::Options),
    /// Have agents always start under `run`, in terminals and in editors
    #[command(after_help = "Example:\n  foldlog enable claude codex --dry-run")]
    Enable(crate::commands::enable::Switch),
    /// Undo `enable`, and restore the files that it changed
    #[command(after_help = "Example:\n  foldlog disable claude")]
    Disable(crate::commands::enable::Switch),
    /// Check the store, the settings and each agent's set-up. Exits with 1 if something needs mending
    #[command(after_help = "Example:\n  foldlog doctor")]
    Doctor(crate::commands::doctor::Doctor),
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
    Replay(Replay),
    /// Compact a transcript once, and print it in the form it came in or in that of --api
    #[command(after_help = "\
Examples:
  foldlog compact chat.json > smaller.json
  foldlog compact - --base-url http://127.0.0.1:8080/v1 --model local < chat.json")]
    #[command(mut_arg("transcript", |transcript| transcript.required(true)))]
    Compact(Conversation),
    /// List the sessions in a store, with their bills and sizes
    #[command(after_help = "Example:\n  foldlog sessions --store log.db --limit 20 --after chat")]
    Sessions(Sessions),
    /// Show a session's meter, surface and compactions, or what the model saw at one step
    #[command(after_help = "\
Examples:
  foldlog inspect --store log.db --session chat --html report.html
  foldlog inspect --store log.db --session chat --step 12")]
    Inspect(Inspect),
    /// Print a session's original messages as a request body
    #[command(after_help = "Example:\n  foldlog export --store log.db --session chat > chat.json")]
    Export(Export),
    /// Find text in a session's whole log, compacted or not
    #[command(after_help = "Example:\n  foldlog search --store log.db --session chat 'connection refused'")]
    Search(Search),
    /// Check a store's checksums, seqs and brackets
    #[command(after_help = "Example:\n  foldlog verify --store log.db")]
    Verify(Verify),
    /// Remove a session for good
    #[command(after_help = "Example:\n  foldlog delete --store log.db --session chat")]
    #[command(mut_arg("store", named))]
    Delete(Stored),
    /// Put a session back to an earlier message, keeping the rest in its log
    #[command(after_help = "Example:\n  foldlog rewind --store log.db --session chat --to 12")]
    #[command(mut_arg("store", named))]
    Rewind(crate::rewind::Rewind),
    /// Remove a text, read from standard input, from one session's log or from all
    #[command(after_help = "Example:\n  foldlog redact --store log.db < secret.txt")]
    #[command(mut_arg("store", named))]
    Redact(crate::forget::Redact),
    /// Remove for good the sessions that have not been used for a while
    #[command(after_help = "Example:\n  foldlog expire --store log.db --older-than 30d --dry-run")]
    #[command(mut_arg("store", named))]
    Expire(Expire),
    /// Start a new session from the first part of another
    #[command(after_help = "Example:\n  foldlog fork --store log.db --session chat --at 40 --to retry")]
    Fork(Fork),
    /// Copy a session to another store
    #[command(after_help = "Example:\n  foldlog copy --store log.db --session chat --to backup.db")]
    Copy(Copy),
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
        if let Self::Replay(Replay { conversation, .. }) | Self::Compact(conversation) = &self
            && let Conversation { window, max_output: Some(cap), .. } = conversation
            && let window = window.unwrap_or(DEFAULT_WINDOW)
            && *cap >= window
        {
            let problem = format!("--max-output {cap} leaves no room for a prompt in --window {window}\n");
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, problem));
        }
        if let Self::Replay(replay) = &self
            && replay.conversation.file().is_none()
            && let Some(flag) = replay.flag_for_one_log()
        {
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, format!("{flag} takes one log, not a folder\n")));
        }
        if let Self::Serve(options) | Self::Run(crate::proxy::args::Run { options, .. }) = &self {
            options.upstream().map_err(|problem| clap::Error::raw(ErrorKind::InvalidValue, problem + "\n"))?;
        }
        Ok(self)
    }
}

/// What `replay` and `compact` share.
#[derive(Args)]
pub struct Conversation {
    /// A request body or an array of messages for any of the APIs, or a session of Claude Code, Codex,
    /// DeepSeek Harness, Gemini CLI, opencode or pi, plain or packed with zstd; - is standard input
    pub transcript: Option<PathBuf>,
    /// The model's context window, in tokens [default: 128000, or for a log with usage its model's]
    #[arg(long, value_name = "N", value_parser = tokens())]
    pub window: Option<u64>,
    /// The cap on a reply, in tokens [default: a sixteenth of the window]
    #[arg(long, value_name = "N", value_parser = tokens())]
    pub max_output: Option<u64>,
    /// Settings, in TOML, YAML or JSON [default: foldlog/settings.toml in your configuration folder]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The policies to use [default: those of --config, or default]
    #[arg(long, ignore_case = true, value_parser = one_of(PRESETS))]
    pub preset: Option<Preset>,
    /// Text to keep in every request; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = words)]
    pub pin: Vec<String>,
    /// Where a model summarizes, such as http://127.0.0.1:8080/v1. Without it, a digest built by code does.
    /// A key is read from FOLDLOG_API_KEY, or else OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY
    #[arg(long, value_name = "URL", help_heading = "Model")]
    pub base_url: Option<String>,
    /// The model's name [default: the transcript's]
    #[arg(long, value_name = "NAME", help_heading = "Model", value_parser = words)]
    pub model: Option<String>,
    /// The API that the URL speaks, which --send and compact translate to [default: the transcript's]
    #[arg(long, help_heading = "Model", ignore_case = true, value_parser = one_of(APIS))]
    pub api: Option<Api>,
}

impl Conversation {
    /// The transcript's path, unless a folder or nothing was named.
    pub fn file(&self) -> Option<&Path> {
        self.transcript.as_deref().filter(|path| !path.is_dir())
    }
}

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    pub conversation: Conversation,
    /// A text file that opens the system prompt, for a log that lacks its own
    #[arg(long, value_name = "FILE")]
    pub system: Option<PathBuf>,
    /// Also send each step's request to the URL, and take usage and errors from the answer
    #[arg(long, requires = "base_url", help_heading = "Model")]
    pub send: bool,
    /// Keep the log in this SQLite file or PostgreSQL database [default: memory]
    #[arg(long, value_name = "PATH|URL", help_heading = "Output", value_parser = NonEmptyStringValueParser::new())]
    pub store: Option<String>,
    /// The session's id [default: the transcript's name]
    #[arg(long, value_name = "ID", help_heading = "Output")]
    pub session: Option<SessionId>,
    /// Print the report as one JSON object
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Also write a self-contained page that charts the replay
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub html: Option<PathBuf>,
    /// Run both presets, and estimate what each would cost
    #[arg(long, help_heading = "Output")]
    pub compare: bool,
}

impl Replay {
    /// The first flag given that a folder's estimate has no use for.
    fn flag_for_one_log(&self) -> Option<&'static str> {
        let flags = [
            ("--base-url", self.conversation.base_url.is_some()),
            ("--store", self.store.is_some()),
            ("--session", self.session.is_some()),
            ("--html", self.html.is_some()),
            ("--compare", self.compare),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

#[derive(Args)]
pub struct Location {
    /// An SQLite file or a postgres:// URL [default: the proxy's file, in your data folder]
    #[arg(long, value_name = "PATH|URL", value_parser = NonEmptyStringValueParser::new())]
    #[arg(default_value_t = crate::proxy::default_location(), hide_default_value = true)]
    pub store: String,
}

/// One session of a store.
#[derive(Args)]
pub struct Stored {
    #[command(flatten)]
    pub location: Location,
    /// The session's id
    #[arg(long, value_name = "ID")]
    pub session: SessionId,
}

#[derive(Args)]
pub struct Sessions {
    #[command(flatten)]
    pub location: Location,
    /// Start after this id
    #[arg(long, value_name = "ID")]
    pub after: Option<SessionId>,
    /// List at most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Print one total for each tenant instead
    #[arg(long, conflicts_with_all = ["after", "limit"])]
    pub by_tenant: bool,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Expire {
    #[command(flatten)]
    pub location: Location,
    /// The age of a session's last event, such as 30d, 12h or 6months
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub older_than: Duration,
    /// List the sessions, and delete none
    #[arg(long)]
    pub dry_run: bool,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    pub stored: Stored,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Show what the model saw at this step, counted from 1, beside the full history
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub step: Option<u64>,
    /// With --step, print the whole text of the request instead
    #[arg(long, requires = "step", conflicts_with = "json")]
    pub full: bool,
    /// Also write a self-contained page that charts the session
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub stored: Stored,
    /// Print what the model would get instead
    #[arg(long)]
    pub surface: bool,
    /// Include the messages that rewinds have discarded
    #[arg(long, conflicts_with = "surface")]
    pub discarded: bool,
    /// Translate to the form of this API [default: the session's]
    #[arg(long, ignore_case = true, value_parser = one_of(APIS))]
    pub api: Option<Api>,
}

#[derive(Args)]
pub struct Search {
    #[command(flatten)]
    pub stored: Stored,
    /// Literal text, in any letter case; put -- before one that starts with a dash
    #[arg(value_parser = words)]
    pub query: String,
    /// Start at this seq
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    pub from: Seq,
    /// Show at most this many messages
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub location: Location,
    /// Check only this session
    #[arg(long, value_name = "ID")]
    pub session: Option<SessionId>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Fork {
    #[command(flatten)]
    pub stored: Stored,
    /// The last event to keep
    #[arg(long, value_name = "SEQ")]
    pub at: Seq,
    /// The new session's id
    #[arg(long, value_name = "ID")]
    pub to: SessionId,
}

#[derive(Args)]
pub struct Copy {
    #[command(flatten)]
    pub stored: Stored,
    /// The store to copy it to, which is created if need be
    #[arg(long, value_name = "PATH|URL", value_parser = NonEmptyStringValueParser::new())]
    pub to: String,
}

/// The values that a flag takes, with their names.
type Choices<T> = &'static [(&'static str, T)];

pub const PRESETS: Choices<Preset> = &[("default", Preset::Default), ("reference", Preset::Reference)];
pub const APIS: Choices<Api> =
    &[("openai", Api::OpenAi), ("anthropic", Api::Anthropic), ("responses", Api::Responses), ("gemini", Api::Gemini)];

pub fn name_of<T: PartialEq>(choices: Choices<T>, value: T) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == value).map_or("unknown", |(name, _)| name)
}

fn one_of<T: Clone + Send + Sync>(choices: Choices<T>) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).try_map(|given| {
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        choice.map(|(_, value)| value.clone()).ok_or("not one of the possible values")
    })
}

/// A command that removes something has no default store.
fn named(store: clap::Arg) -> clap::Arg {
    store.default_value(None).required(true).help("An SQLite file or a postgres:// URL")
}

pub fn tokens() -> impl TypedValueParser<Value = u64> {
    value_parser!(u64).range(1..=u64::from(u32::MAX))
}

fn age(text: &str) -> Result<Duration, humantime::DurationError> {
    // Only in `M`, for months, does the case tell one unit from another.
    let units = text.chars().map(|letter| if letter == 'M' { letter } else { letter.to_ascii_lowercase() });
    humantime::parse_duration(units.collect::<String>().trim())
}

fn words(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the text is empty") } else { Ok(text.into()) }
}
