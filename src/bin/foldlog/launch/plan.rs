//! The command that `run` will start, and all that is changed for it.

use std::{
    ffi::{OsStr, OsString},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use foldlog::provider::Network;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{
    Arguments, KnownAgent,
    aws_identity::AwsIdentity,
    command,
    mounts::{Destination, Mounts},
    variables::{VariableChange, Variables},
};

/// The reason why requests are left to the agent, and so are not folded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LeftAlone(pub String);

/// Ends a function with a [`LeftAlone`].
macro_rules! leave_alone {
    ($($reason:tt)*) => {
        return Err($crate::launch::LeftAlone(format!($($reason)*)).into())
    };
}
pub(super) use leave_alone;

pub struct Plan {
    /// `None` for any other program, which is taken for a script.
    pub agent: Option<KnownAgent>,
    program: OsString,
    pub(super) arguments: Arguments,
    pub(super) variables: Variables,
    pub mounts: Mounts,
    /// The network as the agent would have used it.
    pub network: Network,
    /// Whom the agent would have signed its requests to AWS as.
    pub aws_identity: AwsIdentity,
    /// What to tell the user before the command starts.
    pub notes: Vec<String>,
    /// Files that the command is told to read. They are removed when the plan is dropped.
    files: Vec<NamedTempFile>,
}

impl Plan {
    /// A plan that changes nothing yet.
    pub(super) fn new(program: &OsStr, arguments: &[OsString], mounts: Mounts) -> Self {
        Self {
            agent: KnownAgent::of_program(program),
            program: program.into(),
            arguments: Arguments(arguments.to_vec()),
            variables: Variables::of_this_process(),
            mounts,
            network: Network::default(),
            aws_identity: AwsIdentity::default(),
            notes: Vec::new(),
            files: Vec::new(),
        }
    }

    pub fn command(&self) -> Command {
        command(&self.program, &self.arguments.0, &self.variables)
    }

    /// A variable as the agent will see it. One that is in doubt leaves the agent alone, unless `--upstream` has
    /// settled where requests go.
    pub(super) fn variable(&self, name: &str) -> Result<Option<String>> {
        let Some(layer) = self.variables.source(name) else { return Ok(None) };
        let value = layer.values.get(name).filter(|value| !value.trim().is_empty()).cloned();
        if let (Some(file), Some(doubt)) = (&layer.file, layer.doubt)
            && value != self.variables.certain(name)
            && !self.mounts.has_upstream()
        {
            leave_alone!("{} sets {name}, {doubt}", file.display());
        }
        Ok(value)
    }

    /// The first of these variables that is set.
    pub(super) fn first_variable(&self, names: &[&str]) -> Result<Option<String>> {
        names.iter().find_map(|name| self.variable(name).transpose()).transpose()
    }

    /// Whether a variable that is a switch is on.
    pub(super) fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.variable(name)?.is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase())))
    }

    /// Gives the command a variable. `stands_for` is its value with no proxy, if that is not the environment's.
    pub(super) fn set(&mut self, name: &str, given: String, stands_for: Option<String>) {
        let without_proxy = stands_for.or_else(|| self.variables.exported(name));
        self.variables.changes.insert(name.into(), VariableChange { given, without_proxy });
    }

    /// Sets a variable that holds a base URL to a URL of the proxy's. Behind it stands the variable's own value,
    /// or else `default`.
    pub(super) fn redirect(&mut self, name: &str, default: impl FnOnce(&Self) -> Result<String>) -> Result<()> {
        let destination = match self.variable(name)? {
            Some(base) => Destination::named(&base, name)?,
            None => Destination::by_default(&default(self)?, name)?,
        };
        let stands_for = self.mounts.has_upstream().then(|| self.mounts.upstream_for(&destination.url).into());
        let url = self.mounts.add(destination)?;
        self.set(name, url, stands_for);
        Ok(())
    }

    /// Writes a file that only this user can read, and that lasts as long as the plan.
    pub(super) fn write_file(&mut self, folder: &Path, suffix: &str, content: &str) -> Result<PathBuf> {
        let file = tempfile::Builder::new().prefix("foldlog-").suffix(suffix).tempfile_in(folder);
        let mut file = file.with_context(|| format!("cannot write a file in {}", folder.display()))?;
        file.write_all(content.as_bytes())?;
        let path = file.path().to_owned();
        self.files.push(file);
        Ok(path)
    }
}
