//! Has the extensions for Claude Code and Codex start their agent by a launcher, in VS Code and editors built on it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jsonc_parser::{ParseOptions, cst::CstRootNode};
use regex::Regex;
use serde_json::{Value, json};

use super::{
    FileChanges, FileEdit,
    file_edit::{is_read_only, read},
    for_editor,
};
use crate::launch::{
    KnownAgent,
    config::{commented_json_file, entries, home},
};

pub struct Editor {
    /// Its folder among the user's configuration.
    name: &'static str,
    /// The folder in the user's home that holds its extensions.
    pub extensions: &'static str,
}

pub const EDITORS: [Editor; 5] = [
    Editor { name: "Code", extensions: ".vscode" },
    Editor { name: "Code - Insiders", extensions: ".vscode-insiders" },
    Editor { name: "VSCodium", extensions: ".vscode-oss" },
    Editor { name: "Cursor", extensions: ".cursor" },
    Editor { name: "Windsurf", extensions: ".windsurf" },
];

struct Extension {
    agent: KnownAgent,
    /// The start of its folder's name.
    id: &'static str,
    /// The setting that names the program to start.
    setting: &'static str,
}

const EXTENSIONS: [Extension; 2] = [
    Extension { agent: KnownAgent::Claude, id: "anthropic.claude-code-", setting: "claudeCode.claudeProcessWrapper" },
    Extension { agent: KnownAgent::Codex, id: "openai.chatgpt-", setting: "chatgpt.cliExecutable" },
];

/// The settings that are not copied to the user's other machines, where there may be no launcher.
const NOT_SYNCED: &str = "settingsSync.ignoredSettings";
/// Stands before each setting that foldlog adds.
const TAG: &str = "/* foldlog */";
/// The text of a file that foldlog had to make.
const SEED: &str = "// foldlog made this file.\n{\n}\n";

impl Editor {
    fn settings_file(&self) -> PathBuf {
        dirs::config_dir().unwrap_or_default().join(self.name).join("User/settings.json")
    }

    fn has(&self, extension: &Extension) -> bool {
        let is_it =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(extension.id));
        self.settings_file().with_file_name("").exists()
            && entries(&home().join(self.extensions).join("extensions")).iter().any(is_it)
    }
}

impl Extension {
    fn launcher(&self) -> Value {
        for_editor(self.agent).to_string_lossy().into()
    }
}

/// The settings files that name this agent's launcher.
pub fn using_launcher(agent: KnownAgent) -> Vec<PathBuf> {
    let Some(extension) = EXTENSIONS.iter().find(|extension| extension.agent == agent) else { return Vec::new() };
    let files = EDITORS.iter().map(Editor::settings_file);
    files.filter(|file| commented_json_file(file)[extension.setting] == extension.launcher()).collect()
}

pub fn set_launchers(agents: &[KnownAgent], changes: &mut FileChanges) -> Result<()> {
    for editor in &EDITORS {
        let wanted = |extension: &&Extension| agents.contains(&extension.agent) && editor.has(extension);
        let extensions: Vec<_> = EXTENSIONS.iter().filter(wanted).collect();
        if extensions.is_empty() {
            continue;
        }
        let path = editor.settings_file();
        let old = read_text(&path)?.unwrap_or(SEED.into());
        let mut text = old.clone();
        for extension in extensions {
            match with_launcher(&text, extension).filter(|new| *new == text || !is_read_only(&path)) {
                Some(new) => text = new,
                None => changes.advice.push(format!(
                    "{} is left alone. To fold there, set {} to {}, and add its name to {NOT_SYNCED}.",
                    path.display(),
                    extension.setting,
                    extension.launcher()
                )),
            }
        }
        if text != old {
            changes.edits.push(FileEdit::write(path, text, "have the editor use the launchers"));
        }
    }
    Ok(())
}

pub fn unset_launchers(agents: &[KnownAgent], changes: &mut FileChanges) -> Result<()> {
    for path in EDITORS.iter().map(Editor::settings_file) {
        let Some(old) = read_text(&path)? else { continue };
        let mut text = old.clone();
        for extension in EXTENSIONS.iter().filter(|extension| agents.contains(&extension.agent)) {
            text = without_launcher(&text, extension)?;
        }
        if EXTENSIONS.iter().all(|extension| parse(&text)[extension.setting] != extension.launcher()) {
            text = without_added(&text, NOT_SYNCED, &launcher_settings())?;
        }
        if text != old {
            changes.edits.push(FileEdit::restore(path, text.into(), SEED, "have the editor start its agents itself"));
        }
    }
    Ok(())
}

/// `None` if the settings cannot be read, or if the user has chosen a program or a list of their own.
fn with_launcher(text: &str, extension: &Extension) -> Option<String> {
    let settings = parse(text);
    if !settings[extension.setting].is_null() {
        return (settings[extension.setting] == extension.launcher()).then(|| text.into());
    }
    let text = with_added(text, extension.setting, &extension.launcher())?;
    match settings[NOT_SYNCED].as_array() {
        None => with_added(&text, NOT_SYNCED, &launcher_settings()),
        Some(names) => names.contains(&extension.setting.into()).then_some(text),
    }
}

fn without_launcher(text: &str, extension: &Extension) -> Result<String> {
    let text = without_added(text, extension.setting, &extension.launcher())?;
    if parse(&text)[extension.setting] != extension.launcher() {
        return Ok(text);
    }
    // The file has been formatted anew, or the user wrote the setting.
    let root = CstRootNode::parse(text.trim_start_matches('\u{feff}'), &ParseOptions::default())?;
    root.object_value().and_then(|settings| settings.get(extension.setting)).inspect(|found| found.clone().remove());
    Ok(format!("{}{root}", if text.starts_with('\u{feff}') { "\u{feff}" } else { "" }))
}

/// Adds a setting as the first, and changes no other byte. Editors allow a comma after the last setting.
fn with_added(text: &str, name: &str, value: &Value) -> Option<String> {
    let json = text.trim_start_matches('\u{feff}');
    let parsed = jsonc_parser::parse_to_ast(json, &Default::default(), &ParseOptions::default()).ok()?;
    let after_brace = text.len() - json.len() + parsed.value?.as_object()?.range.start + 1;
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let (before, after) = text.split_at(after_brace);
    Some(format!("{before}{line_break}    {TAG} {}: {value},{after}", json!(name)))
}

/// Undoes [`with_added`]. An editor drops the comma when it removes the setting after it.
fn without_added(text: &str, name: &str, value: &Value) -> Result<String> {
    let added = regex::escape(&format!("{TAG} {}: {value}", json!(name)));
    Ok(Regex::new(&format!(r"\r?\n[ \t]*{added},?"))?.replace(text, "").into())
}

fn launcher_settings() -> Value {
    EXTENSIONS.iter().map(|extension| extension.setting).collect()
}

fn parse(text: &str) -> Value {
    json5::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

fn read_text(path: &Path) -> Result<Option<String>> {
    read(path)?.map(String::from_utf8).transpose().with_context(|| format!("{} is not UTF-8 text", path.display()))
}
