//! Starts an agent so that its requests pass through the proxy, and then go where they would have gone.
//!
//! Each known agent has a file that finds its destination by that agent's own rules. An agent's configuration is read,
//! and never written. Where the destination is not certain, the agent is [left alone](LeftAlone): a request that is not
//! folded costs money, but one that goes to the wrong host gives a key away.

mod arguments;
mod aws_identity;
pub mod child;
mod claude;
mod clouds;
mod codex;
pub mod config;
mod fetch_hook;
mod gemini;
pub mod mounts;
mod network;
mod opencode;
mod pi;
mod plan;
mod script;
mod variables;

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::ValueEnum;
use foldlog::provider::Network;
use tokio::process::Command;

use self::{arguments::Arguments, mounts::Mounts, network::NetworkRules, variables::Variables};
pub use self::{
    aws_identity::AwsIdentity,
    plan::{LeftAlone, Plan},
};

/// A file that marks the folder of launchers. It holds how many folders were made for them, to be removed again.
pub const MARKER: &str = ".foldlog-launchers";

/// The agents whose rules are known, by the names of their programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum KnownAgent {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Pi,
}

impl KnownAgent {
    pub fn of_program(program: &OsStr) -> Option<Self> {
        Self::from_str(Path::new(program).file_stem()?.to_str()?, true).ok()
    }

    /// The arguments with which the agent goes on with its latest conversation.
    pub fn resume_arguments(self) -> &'static str {
        match self {
            Self::Claude | Self::Opencode | Self::Pi => "--continue",
            Self::Codex => "resume --last",
            Self::Gemini => "--resume latest",
        }
    }

    fn is_housekeeping(self, arguments: &Arguments) -> bool {
        let subcommands = match self {
            Self::Claude => claude::HOUSEKEEPING,
            Self::Codex => codex::HOUSEKEEPING,
            Self::Gemini => gemini::HOUSEKEEPING,
            Self::Opencode => opencode::HOUSEKEEPING,
            Self::Pi => pi::HOUSEKEEPING,
        };
        let first = if self == Self::Codex { codex::subcommand(arguments) } else { arguments.get(0) };
        arguments.has(&["-h", "--help", "-v", "-V", "--version"])
            || first.is_some_and(|first| subcommands.split_whitespace().any(|name| name == first))
    }
}

/// Whether a known agent is asked for work that has no conversation, such as logging in.
pub fn is_housekeeping(program: &OsStr, arguments: &[OsString]) -> bool {
    KnownAgent::of_program(program).is_some_and(|agent| agent.is_housekeeping(&Arguments(arguments.to_vec())))
}

/// Plans a command that uses the proxy. The error is a [`LeftAlone`] if the command can well run without it.
pub async fn through_proxy(program: &OsStr, arguments: &[OsString], mounts: Mounts) -> Result<Plan> {
    let mut plan = Plan::new(program, arguments, mounts);
    match plan.agent {
        Some(KnownAgent::Claude) => claude::point(&mut plan).await,
        Some(KnownAgent::Codex) => codex::point(&mut plan),
        Some(KnownAgent::Gemini) => gemini::point(&mut plan),
        Some(KnownAgent::Opencode) => opencode::point(&mut plan),
        Some(KnownAgent::Pi) => pi::point(&mut plan),
        None => script::point(&mut plan),
    }?;
    plan.set("FOLDLOG_URL", plan.mounts.control_url(), None);
    Ok(plan)
}

pub fn without_proxy(program: &OsStr, arguments: &[OsString]) -> Command {
    command(program, arguments, &Variables::of_this_process())
}

/// The network that this process's own variables describe. `notes` gets a line for each that cannot be used.
pub fn own_network(notes: &mut Vec<String>) -> Result<Network> {
    Ok(NetworkRules::GENERAL.network(&Variables::of_this_process(), notes)?)
}

/// Finds a program as a shell would, but never one of foldlog's own launchers.
pub fn find_program(program: &OsStr) -> Option<PathBuf> {
    which::which_in(program, path_without_launchers(), env::current_dir().unwrap_or_default()).ok()
}

/// This process's `PATH`, so changed that no program finds a launcher by it.
fn path_without_launchers() -> Option<OsString> {
    let path = env::var_os("PATH")?;
    env::join_paths(env::split_paths(&path).filter(|folder| !folder.join(MARKER).exists())).ok()
}

fn command(program: &OsStr, arguments: &[OsString], variables: &Variables) -> Command {
    // If there is no such program, starting it says why.
    let mut command = Command::new(find_program(program).unwrap_or(program.into()));
    command.args(arguments).envs(path_without_launchers().map(|path| ("PATH", path)));
    for (name, value) in variables.for_command() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}
