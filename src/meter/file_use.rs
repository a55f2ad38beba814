//! Which files a tool call shows or changes.

use serde_json::value::RawValue;

use crate::{
    model::{
        ToolCall,
        files::{FileUse, PATH_BYTES},
        json::{self, Object},
        text::pattern,
    },
    settings::{Settings, ToolKind},
};

const PATH_FIELDS: &[&str] =
    &["file_path", "filePath", "path", "filename", "target_file", "absolute_path", "notebook_path", "file", "paths"];
const COMMAND_FIELDS: &[&str] = &["command", "cmd"];

pub(crate) fn of(call: &ToolCall, settings: &Settings) -> Option<FileUse> {
    let is = |kind| settings.tool_is(&call.name, kind);
    let mut used = if is(ToolKind::Edit) {
        edited(call)
    } else if is(ToolKind::Shell) {
        used_by_shell(&command(call))
    } else if is(ToolKind::Read) || is_named_like_a_reader(&call.name) {
        FileUse { edits: false, paths: named_paths(&arguments(call)?) }
    } else {
        return None;
    };
    used.paths.retain(|path| path.len() <= PATH_BYTES);
    (!used.paths.is_empty()).then_some(used)
}

/// The command that a shell tool is to run. Each word of a list is on a line of its own.
pub(crate) fn command(call: &ToolCall) -> String {
    let Some(arguments) = arguments(call) else { return scripted(&call.arguments) };
    COMMAND_FIELDS.iter().filter_map(|field| arguments.get(field)).flat_map(strings).collect::<Vec<_>>().join("\n")
}

/// The commands and patches of a script that calls tools, as Codex's `exec` takes. Other text is itself a command.
fn scripted(script: &str) -> String {
    if !pattern!(r"\btools\.\w+\(").is_match(script) {
        return script.into();
    }
    // A script may keep its commands in a list or a variable, so each of its strings is taken for one.
    let literal = pattern!(r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`"#);
    let unescape = |found: &regex::Captures| match &found[1] {
        "n" => "\n".to_owned(),
        "t" => "\t".to_owned(),
        other => other.to_owned(),
    };
    let contents = literal.find_iter(script).map(|found| &script[found.start() + 1..found.end() - 1]);
    contents.map(|text| pattern!(r"\\(.)").replace_all(text, unescape)).collect::<Vec<_>>().join("\n")
}

fn arguments(call: &ToolCall) -> Option<Object<'_>> {
    Object::parse(serde_json::from_str(&call.arguments).ok()?)
}

/// Such as `get_file_contents` or `fetchSource`. It counts only if it is also given a path.
fn is_named_like_a_reader(tool: &str) -> bool {
    pattern!(r"(?i)(?:^|[_.-])(?:read|view|cat|(?:get|open|show|load|fetch)[_-]?(?:file|content|source|text|doc))")
        .is_match(tool)
}

fn edited(call: &ToolCall) -> FileUse {
    let Some(arguments) = arguments(call) else {
        return FileUse { edits: true, paths: patched_paths(&call.arguments) };
    };
    let mut paths = named_paths(&arguments);
    if paths.is_empty() {
        let texts = arguments.keys().filter_map(|key| arguments.get(key)).flat_map(strings);
        paths = texts.flat_map(|text| patched_paths(&text)).collect();
    }
    // Some editors are also the viewer.
    FileUse { edits: arguments.string("command").as_deref() != Some("view"), paths }
}

fn named_paths(arguments: &Object) -> Vec<String> {
    PATH_FIELDS.iter().find_map(|field| arguments.get(field)).map(strings).unwrap_or_default()
}

/// The files of a patch in the `apply_patch` or unified format.
fn patched_paths(patch: &str) -> Vec<String> {
    let file = pattern!(r"(?m)^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ (?:b/)?)(\S+)");
    file.captures_iter(patch).map(|found| found[1].to_owned()).collect()
}

/// The files that a command changes or, if there are none, those that it prints.
fn used_by_shell(command: &str) -> FileUse {
    let in_place = pattern!(
        r"(?:^|[;&|\n])\s*(?:(?:sed|perl)\s+(?:-\w+\s+)*(?:-[a-zA-Z]*i|--in-place)|tee\s)",
        r#"((?:'[^']*'|"[^"]*"|[^|;&<>\n'"])*)"#,
    );
    let written = pattern!(r"(?:^|[;&\n])\s*(?:cat|echo|printf)\s[^|;&>\n]*?>>?\s*([^\s|;&<>]+)");
    let printed = pattern!(r"(?:^|[;&\n])\s*(?:cat|nl|sed|head|tail|bat|Get-Content|git diff|git show)\s([^|;&<>\n]*)");
    let mut changed = [in_place, written].map(|usage| operands(usage, command)).concat();
    if command.contains("*** Begin Patch") {
        changed.extend(patched_paths(command));
    }
    if changed.is_empty() {
        FileUse { edits: false, paths: operands(printed, command) }
    } else {
        FileUse { edits: true, paths: changed }
    }
}

/// The names of files in the first group of each match.
fn operands(usage: &regex::Regex, command: &str) -> Vec<String> {
    let file = pattern!(r"^[\w@~./+-]*[\w-]\.[[:alpha:]][[:alnum:]]*$");
    let groups = usage.captures_iter(command).filter_map(|found| found.get(1));
    let words = groups.flat_map(|group| group.as_str().split([' ', '\t', ':']));
    words.map(|word| word.trim_matches(['\'', '"'])).filter(|word| file.is_match(word)).map(String::from).collect()
}

/// A string, or the strings of a list.
fn strings(value: &RawValue) -> Vec<String> {
    json::one_or_many(value).into_iter().filter_map(json::string).collect()
}

#[cfg(test)]
mod tests {
    use super::{scripted, used_by_shell};

    #[test]
    fn a_script_uses_the_files_that_its_commands_do() {
        let cases = [
            (r#"text((await tools.exec_command({cmd: "cd x\nsed -n '1,9p' src/a.rs"})).output)"#, false),
            ("for (const cmd of ['cat src/a.rs', 'ls']) text(await tools.exec_command({cmd}))", false),
            ("await tools.apply_patch(`*** Begin Patch\n*** Update File: src/a.rs\n*** End Patch`)", true),
        ];
        for (script, edits) in cases {
            let used = used_by_shell(&scripted(script));
            assert_eq!((used.edits, used.paths), (edits, vec!["src/a.rs".to_owned()]), "{script}");
        }
    }

    #[test]
    fn a_command_that_writes_a_file_is_no_view_of_it() {
        let cases = [
            ("sed -n 1,40p src/a.rs", false),
            ("cat src/a.rs 2>/dev/null | head", false),
            ("sed -i 's|a;|b|' src/a.rs", true),
            ("cd x && sed -E -i.bak -e 's/a/b/' src/a.rs", true),
            ("perl -pi -e 's/a/b/' src/a.rs", true),
            ("cat > src/a.rs <<'END'\nfn main() {}\nEND", true),
            ("cat <<'END' >> src/a.rs\nfn main() {}\nEND", true),
            ("make | tee -a src/a.rs", true),
        ];
        for (command, edits) in cases {
            let used = used_by_shell(command);
            assert_eq!((used.edits, used.paths), (edits, vec!["src/a.rs".to_owned()]), "{command}");
        }
    }
}
