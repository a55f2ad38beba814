//! What a message is about: the tools that it calls or answers, each with its file or command.

use std::{borrow::Cow, collections::HashMap};

use serde_json::value::RawValue;

use super::text::brief;
use crate::{
    model::{ToolCall, json, text::pattern},
    wire::Message,
};

/// Code points for one call: enough for a deep path.
const LONGEST: usize = 200;
/// The arguments that name what a call works on, in the order in which they are shown.
#[rustfmt::skip]
const NAMING: [&str; 13] = [
    "command", "cmd", "pattern", "query", "url",
    "file_path", "filePath", "absolute_path", "notebook_path", "path", "file", "filename", "paths",
];

/// It is given the messages in order, and remembers the calls.
#[derive(Default)]
pub(super) struct Subjects(HashMap<String, String>);

impl Subjects {
    /// Such as `Read src/main.rs`. It is empty for a message with no calls or results.
    pub(super) fn of(&mut self, message: &Message) -> String {
        let mut subjects: Vec<_> = message.answers().filter_map(|id| self.of_result(id)).collect();
        for call in message.calls() {
            let subject = brief(&format!("{} {}", call.name, target(&call)), LONGEST);
            self.0.insert(call.id, subject.clone());
            subjects.push(subject);
        }
        subjects.dedup();
        subjects.join(" · ")
    }

    /// The subject of the call with this id.
    pub(super) fn of_result(&self, id: &str) -> Option<String> {
        self.0.get(id).cloned()
    }
}

/// `subject` with only the last parts of each deep path, so that a narrow column shows the file's name.
/// `page.js` does the same.
pub(super) fn short(subject: &str) -> Cow<'_, str> {
    pattern!(r"(^|\s)(?:[A-Z]:)?(?:[/\\][^\s/\\]+){2,}((?:[/\\][^\s/\\]+){2})").replace_all(subject, "$1…$2")
}

/// The files that a patch changes, or else the naming arguments, or else the first that is text.
fn target(call: &ToolCall) -> String {
    let Some(fields) = json::fields(&call.arguments) else {
        return patched_files(&call.arguments).unwrap_or_else(|| call.arguments.clone());
    };
    let mut named: Vec<_> = NAMING.iter().filter_map(|name| words(fields.get(*name)?)).collect();
    if named.is_empty() {
        named.extend(fields.values().find_map(|value| words(value)));
    }
    let target = named.join(" ");
    patched_files(&target).unwrap_or(target)
}

/// A string, or a list of strings such as a command with its arguments.
fn words(value: &RawValue) -> Option<String> {
    let list = || serde_json::from_str::<Vec<String>>(value.get()).map(|words| words.join(" "));
    serde_json::from_str(value.get()).or_else(|_| list()).ok()
}

/// Codex's patches have lines such as `*** Update File: src/main.rs`.
fn patched_files(patch: &str) -> Option<String> {
    let files = patch.lines().filter_map(|line| Some(line.strip_prefix("*** ")?.split_once(" File: ")?.1));
    Some(files.collect::<Vec<_>>().join(" ")).filter(|files| !files.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_path_keeps_its_end() {
        assert_eq!(short(r"diff /home/me/app/src/a.rs C:\me\app\src\b.rs"), r"diff …/src/a.rs …\src\b.rs");
        assert_eq!(short("get /etc/app/a.conf https://a.test/b/c/d/e"), "get /etc/app/a.conf https://a.test/b/c/d/e");
    }

    #[test]
    fn a_call_is_named_by_its_file_or_command() {
        for (arguments, named) in [
            (r#"{"content":"text","file_path":"a/b.rs"}"#, "a/b.rs"),
            (r#"{"path":"src","pattern":"fn main"}"#, "fn main src"),
            (r#"{"command":["bash","-c","ls"],"timeout":5}"#, "bash -c ls"),
            (r#"{"limit":3,"topic":"rivers"}"#, "rivers"),
            (r#"{"input":"*** Begin Patch\n*** Add File: a.py\n+x"}"#, "a.py"),
            ("*** Begin Patch\n*** Update File: a.py\n-x\n*** Delete File: b.py", "a.py b.py"),
            ("print(1)", "print(1)"),
            ("{}", ""),
        ] {
            assert_eq!(target(&ToolCall::new("id", "tool", arguments)), named);
        }
    }
}
