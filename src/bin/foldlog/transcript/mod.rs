//! What `replay` and `compact` share: from flags and a file to a running session.

mod clock;
pub mod files;
mod setup;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use foldlog::{Api, Preset};

pub use self::setup::{ReadFor, Setup};
use crate::args::{APIS, PRESETS, one_of, tokens, words};

#[derive(Args)]
pub struct TranscriptArgs {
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

impl TranscriptArgs {
    pub fn check(&self) -> Result<()> {
        self.window.map_or(Ok(()), |window| self.check_cap(window))
    }

    fn check_cap(&self, window: u64) -> Result<()> {
        let cap = self.max_output.unwrap_or_default();
        ensure!(cap < window, "--max-output {cap} leaves no room for a prompt in a window of {window}");
        Ok(())
    }

    /// The transcript's path, unless a folder or nothing was named.
    pub fn file(&self) -> Option<&Path> {
        self.transcript.as_deref().filter(|path| !path.is_dir())
    }
}
