//! Which files a tool call shows or changes, and which paths a text names.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{log::FileUse, model::ToolCall, settings::Settings};

const READ_TOOLS: &[&str] =
    &["read", "read_file", "read_text_file", "read_many_files", "view", "view_file", "open_file"];
const EDIT_TOOLS: &[&str] = &[
    "edit",
    "edit_file",
    "multi_edit",
    "notebook_edit",
    "write",
    "write_file",
    "write_to_file",
    "create_file",
    "apply_patch",
    "apply_diff",
    "replace",
    "replace_in_file",
    "search_replace",
    "str_replace",
    "str_replace_editor",
    "str_replace_based_edit_tool",
    "file_editor",
];
const SHELL_TOOLS: &[&str] = &[
    "bash",
    "shell",
    "shell_command",
    "exec_command",
    "execute_bash",
    "execute_command",
    "run_command",
    "run_shell_command",
    "run_terminal_cmd",
    "terminal",
];
const PATH_FIELDS: &[&str] =
    &["file_path", "filePath", "path", "filename", "target_file", "absolute_path", "notebook_path"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// The files of a patch in the `apply_patch` or unified format.
static PATCHED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^(?:\*\*\* (?:Add|Update) File: |\+\+\+ (?:b/)?)(\S+)"));
/// A command that prints a file, up to the end of that command.
static PRINTS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|[;&\n])\s*(?:cat|nl|sed|head|tail|bat|git diff|git show)\s([^|;&<>\n]*)"));
static FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\w@~./+-]*[\w-]\.[[:alpha:]][[:alnum:]]*$"));
/// A file's name with an extension, inside at least one folder.
static PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?-u)[~/]?(?:[\w@.+-]+/)+[\w@.+-]*[\w-]\.[[:alpha:]][[:alnum:]]{0,7}\b"));
const PATH_BYTES: usize = 300;

/// Whether a tool is in one of two lists. `read_file`, `ReadFile` and `mcp__fs__read_file` are alike.
pub(crate) fn is_among(tool: &str, known: &[&str], further: &[String]) -> bool {
    let letters = |name: &str| name.rsplit("__").next().unwrap_or(name).replace(['_', '-'], "").to_lowercase();
    let tool = letters(tool);
    known.iter().copied().chain(further.iter().map(String::as_str)).any(|name| letters(name) == tool)
}

pub(crate) fn used_by(call: &ToolCall, settings: &Settings) -> Option<FileUse> {
    let arguments = || serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(call.arguments.as_str()));
    let named = |arguments: &Value| {
        Vec::from_iter(PATH_FIELDS.iter().find_map(|field| arguments[field].as_str().map(String::from)))
    };
    let (edits, paths) = if is_among(&call.name, READ_TOOLS, &settings.read_tools) {
        (false, named(&arguments()))
    } else if is_among(&call.name, EDIT_TOOLS, &settings.edit_tools) {
        let arguments = arguments();
        let mut paths = named(&arguments);
        if paths.is_empty() {
            paths.extend(
                strings(&arguments)
                    .into_iter()
                    .flat_map(|text| PATCHED.captures_iter(text))
                    .map(|found| found[1].to_owned()),
            );
        }
        (arguments["command"] != "view", paths)
    } else if is_among(&call.name, SHELL_TOOLS, &settings.shell_tools) {
        let arguments = arguments();
        let commands = ["command", "cmd"].into_iter().flat_map(|field| strings(&arguments[field]));
        let operands = commands.flat_map(|command| PRINTS.captures_iter(command)).filter_map(|found| found.get(1));
        let words = operands
            .flat_map(|operands| operands.as_str().split([' ', '\t', ':']))
            .map(|word| word.trim_matches(['\'', '"']));
        (false, words.filter(|word| FILE.is_match(word)).map(String::from).collect())
    } else {
        return None;
    };
    let paths: Vec<String> = paths.into_iter().filter(|path| path.len() <= PATH_BYTES).collect();
    (!paths.is_empty()).then_some(FileUse { edits, paths })
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// A line of a file, as far as is needed to know it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    checksum: u32,
    pub(crate) bytes: u32,
}

/// The lines of a view or an edit, without the numbers and marks that tools put before them.
pub(crate) fn lines_in(text: &str) -> Box<[Line]> {
    let is_margin = |letter: char| letter.is_ascii_digit() || letter.is_whitespace() || "+-:|→".contains(letter);
    let lines = text.lines().map(|line| line.trim_start_matches(is_margin)).filter(|line| !line.is_empty());
    lines.map(|line| Line { checksum: crc32fast::hash(line.as_bytes()), bytes: line.len() as u32 }).collect()
}

/// The file paths in a text, in order.
pub(crate) fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    PATH.find_iter(text).map(|found| found.as_str()).filter(|path| path.len() <= PATH_BYTES)
}

/// A path's last folder and name, by which its relative and absolute forms are known to be one file.
pub(crate) fn key(path: &str) -> &str {
    path.rmatch_indices('/').nth(1).map_or(path, |(slash, _)| &path[slash + 1..])
}
