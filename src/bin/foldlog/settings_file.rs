//! The file of settings that is in force.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldlog::Settings;

/// The file that is read when `--config` names none.
pub fn default_path() -> PathBuf {
    dirs::config_dir().unwrap_or_default().join("foldlog").join("settings.toml")
}

pub fn path(named: Option<&Path>) -> Option<PathBuf> {
    named.map(PathBuf::from).or_else(|| Some(default_path()).filter(|path| path.exists()))
}

pub fn load(named: Option<&Path>) -> Result<Settings> {
    match path(named) {
        Some(path) => Settings::from_file(&path).with_context(|| path.display().to_string()),
        None => Ok(Settings::default()),
    }
}
