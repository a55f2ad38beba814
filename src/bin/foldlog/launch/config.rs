//! Reads what agents are configured with. A file that is missing or faulty sets nothing, and the agent reports it.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::variables::Values;

pub fn home() -> PathBuf {
    dirs::home_dir().unwrap_or_default()
}

/// The path that a variable of the environment names.
pub fn path_in(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The folder that a variable names, or else this one in the user's home.
pub fn folder(name: &str, in_home: &str) -> PathBuf {
    path_in(name).unwrap_or_else(|| home().join(in_home))
}

/// The folder in which administrators configure an agent. The arguments are its place on each system.
pub fn system_folder(linux: &str, macos: &str, windows: &str) -> PathBuf {
    match env::consts::OS {
        "macos" => macos.into(),
        "windows" => windows.into(),
        _ => linux.into(),
    }
}

/// The current folder and those above it, the nearest first.
pub fn folders_upward() -> Vec<PathBuf> {
    env::current_dir().unwrap_or_default().ancestors().map(PathBuf::from).collect()
}

/// What is in a folder, in the order of the names.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn toml_file(path: &Path) -> Value {
    toml::from_str(&text_file(path)).unwrap_or_default()
}

pub fn json_file(path: &Path) -> Value {
    serde_json::from_str(&text_file(path)).unwrap_or_default()
}

/// A JSON file that may have comments.
pub fn commented_json_file(path: &Path) -> Value {
    json5::from_str(&text_file(path)).unwrap_or_default()
}

pub fn env_file(path: &Path) -> Values {
    dotenvy::from_read_iter(text_file(path).as_bytes()).flatten().collect()
}

pub fn text_file(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim_start_matches('\u{feff}').into()
}

/// Lays `upper` over `lower`. Objects are merged, and any other value but null replaces what was there.
pub fn merge(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (_, Value::Null) => {}
        (Value::Object(lower), Value::Object(upper)) => {
            upper.into_iter().for_each(|(key, value)| merge(lower.entry(key).or_insert(Value::Null), value));
        }
        (lower, upper) => *lower = upper,
    }
}

/// A profile of Anthropic's libraries that names a base URL, if there is one. `ANTHROPIC_BASE_URL` would hide it.
pub fn anthropic_profile_with_url() -> Option<PathBuf> {
    let usual = if cfg!(windows) { folder("APPDATA", "") } else { folder("XDG_CONFIG_HOME", ".config") };
    let folders = path_in("ANTHROPIC_CONFIG_DIR")
        .map_or_else(|| vec![usual.join("anthropic"), home().join(".config/anthropic")], |named| vec![named]);
    let mut profiles = folders.iter().flat_map(|folder| entries(&folder.join("configs")));
    let vendor = foldlog::proxy::Upstreams::vendor(foldlog::Api::Anthropic);
    profiles.find(|file| json_file(file)["base_url"].as_str().is_some_and(|url| url.trim_end_matches('/') != vendor))
}
