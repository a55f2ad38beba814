//! Leaves foldlog on, with no service that could be down.
//!
//! A launcher is a small script that has an agent's name and starts that agent under `foldlog run`. Shells find it
//! first on their `PATH`, and editors by a setting. An agent's own configuration is never changed, so nothing is
//! left with the address of a proxy that has ended.

pub mod editors;
mod file_edit;
mod scripts;
mod shells;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::ValueEnum;

pub use self::file_edit::FileEdit;
use crate::launch::{KnownAgent, MARKER, find_program};

pub fn folder() -> PathBuf {
    crate::stores::data_folder().join("launchers")
}

pub fn for_terminal(agent: KnownAgent) -> PathBuf {
    folder().join(agent.to_string())
}

pub fn for_editor(agent: KnownAgent) -> PathBuf {
    folder().join(format!("{agent}-in-editor"))
}

pub fn is_enabled(agent: KnownAgent) -> bool {
    for_terminal(agent).exists()
}

/// What is to be done to the user's files, in an order that is safe to stop at any point.
#[derive(Default)]
pub struct FileChanges {
    pub edits: Vec<FileEdit>,
    /// What foldlog cannot do, and the user can.
    pub advice: Vec<String>,
}

/// The changes that turn foldlog on for these agents. Launchers are written before anything names them.
pub fn enabling(agents: &[KnownAgent]) -> Result<FileChanges> {
    let mut changes = FileChanges::default();
    let (folder, foldlog) = (folder(), env::current_exe()?);
    if !folder.join(MARKER).exists() {
        let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
        changes.edits.push(FileEdit::write(folder.join(MARKER), missing.to_string(), "mark the folder of launchers"));
    }
    for &agent in agents {
        if find_program(agent.to_string().as_ref()).is_none() {
            changes.advice.push(format!("{agent} is not on PATH. A shell's alias for it would pass the launcher by."));
        }
        let script = scripts::for_terminal(agent, &foldlog)?;
        changes.edits.push(FileEdit::write_program(for_terminal(agent), script, format!("launch {agent}")));
        if let Some(script) = scripts::for_editor(agent, &foldlog)? {
            changes.edits.push(FileEdit::write_program(
                for_editor(agent),
                script,
                format!("launch {agent} for editors"),
            ));
        }
    }
    shells::add_to_path(&folder, &mut changes)?;
    editors::set_launchers(agents, &mut changes)?;
    changes.edits.retain(FileEdit::changes_something);
    Ok(changes)
}

/// The changes that turn foldlog off for these agents. Launchers are removed once nothing names them.
pub fn disabling(agents: &[KnownAgent]) -> Result<FileChanges> {
    let mut changes = FileChanges::default();
    editors::unset_launchers(agents, &mut changes)?;
    let is_last = KnownAgent::value_variants().iter().all(|agent| agents.contains(agent) || !is_enabled(*agent));
    if is_last {
        shells::remove_from_path(&mut changes)?;
    }
    let scripts = agents.iter().flat_map(|&agent| [for_terminal(agent), for_editor(agent)]);
    changes.edits.extend(scripts.map(|script| FileEdit::remove(script, "a launcher")));
    if is_last {
        let marker = folder().join(MARKER);
        let made = folders_made(&marker);
        changes.edits.push(FileEdit::remove(marker, "the mark of the launchers' folder").with_empty_folders(made));
    }
    changes.edits.retain(FileEdit::changes_something);
    Ok(changes)
}

/// What keeps an agent from starting by its launcher, each with its cure.
pub fn faults(agent: KnownAgent) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for file in editors::using_launcher(agent).iter().filter(|_| !for_editor(agent).exists()) {
        faults.push(format!("{} names a launcher that is gone. Run `foldlog enable {agent}`", file.display()));
    }
    let Ok(script) = fs::read_to_string(for_terminal(agent)) else { return Ok(faults) };
    if script != scripts::for_terminal(agent, &env::current_exe()?)? {
        faults.push(format!("its launcher was written for another copy of foldlog. Run `foldlog enable {agent}`"));
    }
    if which::which(agent.to_string()).ok() != Some(for_terminal(agent)) {
        let cure =
            format!("Run `foldlog enable {agent}` and open a new terminal, or put {} first on it", folder().display());
        faults.push(format!("this shell's PATH does not lead to its launcher. {cure}"));
    }
    Ok(faults)
}

fn folders_made(marker: &Path) -> usize {
    fs::read_to_string(marker).ok().and_then(|count| count.parse().ok()).unwrap_or(1)
}

/// A path as one word of a shell's.
fn quoted(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(['\n', '\r']));
    let text = text.ok_or_else(|| anyhow::anyhow!("{} cannot be written in a script", path.display()))?;
    Ok(shlex::try_quote(text)?.into())
}
