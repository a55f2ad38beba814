//! Writes a session's page to the file that `--html` names.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use foldlog::report::SessionReport;

/// Refuses, before any work is done, a path that cannot be written or is one of the command's `inputs`.
pub fn check_destination<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let place = |path: &Path| {
        let new = || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(new)
    };
    let (name, target) = (path.display(), place(path));
    ensure!(target.is_some(), "cannot write {name}: its folder does not exist");
    ensure!(!path.is_dir(), "cannot write {name}: it is a folder");
    ensure!(inputs.into_iter().all(|input| place(input) != target), "the page would overwrite {name}");
    Ok(())
}

pub fn write(path: &Path, report: &SessionReport) -> Result<()> {
    fs::write(path, report.to_html(None)?).with_context(|| format!("cannot write {}", path.display()))
}
