//! Agents' logs on disk: where they are, and reading one with the logs that it goes on from.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use foldlog::{Transcript, limits::TRANSCRIPT_BYTES};

use crate::launch::config;

/// Codex keeps its logs in folders by year, month and day.
const MOST_DEPTH: usize = 6;
/// The folders in Codex's home that hold its logs.
const CODEX_FOLDERS: [&str; 2] = ["sessions", "archived_sessions"];
/// For Claude Code, Codex, Gemini CLI and pi: the variable that moves the agent's home, where that home is in the
/// user's otherwise, and the folders in it that hold logs.
const AGENT_HOMES: [(&str, &str, &[&str]); 4] = [
    ("CLAUDE_CONFIG_DIR", ".claude", &["projects"]),
    ("CODEX_HOME", ".codex", &CODEX_FOLDERS),
    ("GEMINI_CLI_HOME", "", &[".gemini/tmp"]),
    ("PI_CODING_AGENT_DIR", ".pi/agent", &["sessions"]),
];

/// A log that was found in a folder.
pub struct LogFile {
    pub path: PathBuf,
    /// Its path from that folder.
    pub name: String,
}

/// The logs in `folder`, or with no folder those of the known agents, in the order of their names.
pub fn find(folder: Option<&Path>) -> Result<Vec<LogFile>> {
    let folders = match folder {
        Some(folder) => vec![folder.into()],
        None => known_folders()?,
    };
    let mut logs = Vec::new();
    for folder in folders {
        let mut paths = Vec::new();
        add_logs(&folder, MOST_DEPTH, &mut paths)?;
        paths.sort();
        logs.extend(paths.into_iter().map(|path| {
            let name = path.strip_prefix(&folder).unwrap_or(&path).display().to_string();
            LogFile { path, name }
        }));
    }
    Ok(logs)
}

/// Reads a transcript from a file, or from standard input if the path is `-`.
pub fn read(path: &Path) -> Result<Transcript> {
    if path == Path::new("-") {
        return read_bytes(io::stdin()).and_then(|bytes| Ok(Transcript::parse(&bytes)?)).context("standard input");
    }
    let parse = |bytes: Vec<u8>| Ok(Transcript::parse_with_parents(&bytes, |id| read_codex_log(path, id))?);
    read_file(path).and_then(parse).with_context(|| path.display().to_string())
}

fn known_folders() -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for (variable, usual_home, log_folders) in AGENT_HOMES {
        let home = config::folder(variable, usual_home);
        folders.extend(log_folders.iter().map(|folder| home.join(folder)));
    }
    let looked_in = folders.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(", ");
    folders.retain(|folder| folder.is_dir());
    ensure!(!folders.is_empty(), "no agent's logs were found in {looked_in}; name a log or a folder of logs");
    Ok(folders)
}

/// Adds the logs in `folder`, and in the folders up to `depth` below it. It follows no link to a folder.
fn add_logs(folder: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> Result<()> {
    for entry in folder.read_dir().with_context(|| folder.display().to_string())? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() && depth > 0 {
            add_logs(&path, depth - 1, paths)?;
        } else if log_stem(&path).is_some() && path.is_file() {
            paths.push(path);
        }
    }
    Ok(())
}

/// The name of a log's file in lower case and without its endings, or `None` if the name is not a log's.
fn log_stem(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".zst").unwrap_or(&name);
    // Older versions of Gemini CLI write a session as one JSON object.
    let gemini_stem = name.strip_suffix(".json").filter(|stem| stem.starts_with("session-"));
    name.strip_suffix(".jsonl").or(gemini_stem).map(String::from)
}

/// The Codex log whose name ends with `id`. It is looked for in the Codex home that holds `fork`, or beside `fork`.
fn read_codex_log(fork: &Path, id: &str) -> Option<Vec<u8>> {
    let fork = std::path::absolute(fork).ok()?;
    let is_codex_folder = |folder: &&Path| CODEX_FOLDERS.map(OsStr::new).map(Some).contains(&folder.file_name());
    let codex_home = fork.ancestors().find(is_codex_folder).and_then(Path::parent);
    let in_home = codex_home.into_iter().flat_map(|home| CODEX_FOLDERS.map(|name| (home.join(name), MOST_DEPTH)));
    let mut paths = Vec::new();
    for (folder, depth) in in_home.chain([(fork.parent()?.into(), 0)]) {
        // A folder that cannot be read has no parent to give, and the transcript notes a parent that is missing.
        let _ = add_logs(&folder, depth, &mut paths);
    }
    let id = id.to_lowercase();
    read_file(paths.iter().find(|path| **path != fork && log_stem(path).is_some_and(|stem| stem.ends_with(&id)))?).ok()
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    TRANSCRIPT_BYTES.check(file.metadata()?.len().try_into()?)?;
    read_bytes(file)
}

/// Reads one byte more than a transcript may have, so that one which is too large is refused.
fn read_bytes(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(TRANSCRIPT_BYTES.max as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
