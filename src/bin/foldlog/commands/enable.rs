//! `foldlog enable` and `foldlog disable`.

use anyhow::{Result, ensure};
use clap::Args;

use crate::{
    launch::KnownAgent,
    launchers::{self, FileChanges},
    terminal,
};

#[derive(Args)]
pub struct Switch {
    /// The agents, by the names of their programs
    #[arg(required = true, value_name = "AGENT")]
    agents: Vec<KnownAgent>,
    /// Say which files would change, and change none
    #[arg(long)]
    dry_run: bool,
}

pub fn enable(switch: Switch) -> Result<()> {
    ensure!(cfg!(unix), "launchers are shell scripts, which this system cannot run. Use `foldlog run -- AGENT`");
    let closing = "Open a new terminal, and restart your editor. `foldlog doctor` then checks the set-up.";
    switch.apply(launchers::enabling(&switch.agents)?, closing)
}

pub fn disable(switch: Switch) -> Result<()> {
    let closing = "Restart your editor. In a terminal that is open, run `hash -r`. The stored sessions are kept.";
    switch.apply(launchers::disabling(&switch.agents)?, closing)
}

impl Switch {
    fn apply(&self, changes: FileChanges, closing: &str) -> Result<()> {
        // An agent that is named twice has its edits twice, and the second time they change nothing.
        for edit in changes.edits.iter().filter(|edit| edit.changes_something()) {
            terminal::line(format!("{}{edit}", if self.dry_run { "would " } else { "" }))?;
            if !self.dry_run {
                edit.apply()?;
            }
        }
        changes.advice.iter().try_for_each(terminal::line)?;
        match (changes.edits.is_empty(), self.dry_run) {
            (true, _) => terminal::line("No file needs to change."),
            (false, true) => Ok(()),
            (false, false) => terminal::line(closing),
        }
    }
}
