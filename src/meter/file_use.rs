//! Which files a tool call shows or changes.

use serde_json::Value;

use crate::{
    model::{
        ToolCall,
        files::{FileUse, PATH_BYTES},
        text::pattern,
    },
    settings::{Settings, ToolKind},
};

const PATH_FIELDS: &[&str] =
    &["file_path", "filePath", "path", "filename", "target_file", "absolute_path", "notebook_path"];

pub(crate) fn of(call: &ToolCall, settings: &Settings) -> Option<FileUse> {
    let is = |kind| settings.tool_is(&call.name, kind);
    let arguments = || serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(call.arguments.as_str()));
    let mut used = if is(ToolKind::Read) {
        FileUse { edits: false, paths: named_path(&arguments()).into_iter().collect() }
    } else if is(ToolKind::Edit) {
        let arguments = arguments();
        let paths = named_path(&arguments).map_or_else(|| patched_paths(&arguments), |path| vec![path]);
        // Some editors are also the viewer.
        FileUse { edits: arguments["command"] != "view", paths }
    } else if is(ToolKind::Shell) {
        FileUse { edits: false, paths: printed_paths(&arguments()) }
    } else {
        return None;
    };
    used.paths.retain(|path| path.len() <= PATH_BYTES);
    (!used.paths.is_empty()).then_some(used)
}

fn named_path(arguments: &Value) -> Option<String> {
    PATH_FIELDS.iter().find_map(|field| arguments[field].as_str().map(String::from))
}

/// The files of a patch in the `apply_patch` or unified format.
fn patched_paths(arguments: &Value) -> Vec<String> {
    let file = pattern!(r"(?m)^(?:\*\*\* (?:Add|Update) File: |\+\+\+ (?:b/)?)(\S+)");
    strings(arguments).into_iter().flat_map(|text| file.captures_iter(text)).map(|found| found[1].to_owned()).collect()
}

/// The files that a shell command prints.
fn printed_paths(arguments: &Value) -> Vec<String> {
    let prints = pattern!(r"(?:^|[;&\n])\s*(?:cat|nl|sed|head|tail|bat|git diff|git show)\s([^|;&<>\n]*)");
    let file = pattern!(r"^[\w@~./+-]*[\w-]\.[[:alpha:]][[:alnum:]]*$");
    let commands = ["command", "cmd"].into_iter().flat_map(|field| strings(&arguments[field]));
    let operands = commands.flat_map(|command| prints.captures_iter(command)).filter_map(|found| found.get(1));
    let words = operands.flat_map(|operands| operands.as_str().split([' ', '\t', ':']));
    words.map(|word| word.trim_matches(['\'', '"'])).filter(|word| file.is_match(word)).map(String::from).collect()
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
