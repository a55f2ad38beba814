//! Reads what agents are configured with. A file that is missing or faulty sets nothing, and the agent reports it.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn home() -> PathBuf {
    dirs::home_dir().unwrap_or_default()
}

/// The folder that a variable names, or else this one in the user's home.
pub fn folder(name: &str, in_home: &str) -> PathBuf {
    variable(name).map_or_else(|| home().join(in_home), PathBuf::from)
}

/// The current folder and those above it, the nearest first.
pub fn folders_upward() -> Vec<PathBuf> {
    env::current_dir().unwrap_or_default().ancestors().map(PathBuf::from).collect()
}

pub fn toml_file(path: &Path) -> Value {
    toml::from_str(&text_file(path)).unwrap_or_default()
}

/// It may have comments and trailing commas.
pub fn json_file(path: &Path) -> Value {
    json5::from_str(&text_file(path)).unwrap_or_default()
}

/// The value that a `.env` file gives a variable.
pub fn in_env_file(path: &Path, name: &str) -> Option<String> {
    let text = text_file(path);
    let entries = dotenvy::from_read_iter(text.as_bytes()).flatten();
    entries.filter(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value).last()
}

/// The name of each of `providers` that has a URL at `pointer`, with that URL.
pub fn base_urls(providers: &Value, pointer: &str) -> Vec<(String, String)> {
    let providers = providers.as_object().into_iter().flatten();
    providers.filter_map(|(name, provider)| Some((name.clone(), provider.pointer(pointer)?.as_str()?.into()))).collect()
}

fn text_file(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default().trim_start_matches('\u{feff}').into()
}
