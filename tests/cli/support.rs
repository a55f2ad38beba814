//! A scratch folder to run the command in, and small transcripts.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
};

use serde_json::{Value, json};
use tempfile::TempDir;

pub use crate::common::left_out;

pub const SAMPLE: &str = include_str!("../../examples/sample.json");
/// Replays the sample in a window that it outgrows several times.
pub const REPLAY_SAMPLE: &str = "replay sample.json --window 4000";
/// Names the session of [`Folder::with_store`].
pub const STORED: &str = "--store log.db --session sample";

/// Holds `sample.json` from the start.
pub struct Folder(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("sample.json", SAMPLE);
        folder
    }

    /// With the sample replayed into `log.db`.
    pub fn with_store() -> Self {
        static STORE: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let folder = Folder::new();
            folder.run(&format!("{REPLAY_SAMPLE} --store log.db")).ok();
            folder.read("log.db")
        });
        let folder = Self::new();
        folder.write("log.db", &*STORE);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn sql(&self, statements: &str) {
        rusqlite::Connection::open(self.path("log.db")).unwrap().execute_batch(statements).unwrap();
    }

    /// The command with these space-separated arguments, and with no key of the developer's.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_foldlog"));
        command.current_dir(&self.0).args(line.split_whitespace()).env("NO_PROXY", "127.0.0.1");
        for key in ["FOLDLOG_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"] {
            command.env_remove(key);
        }
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.run_with(line, &[])
    }

    /// With further arguments, which are not split.
    pub fn run_with(&self, line: &str, more: &[&str]) -> Ran {
        Ran::of(self.command(line).args(more), "")
    }
}

impl Ran {
    pub fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        parse(&self.ok())
    }

    /// Checks the exit status, and that standard error has the cause. Returns standard output.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> String {
        assert!(self.code == Some(code) && self.err.contains(cause), "expected {code} and {cause:?}: {self:?}");
        self.out
    }
}

#[track_caller]
pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// The places of a body's assistant messages.
pub fn steps(body: &Value) -> Vec<usize> {
    let messages = list(&body["messages"]).iter().enumerate();
    messages.filter(|(_, message)| message["role"] == "assistant").map(|(index, _)| index).collect()
}

pub fn said(role: &str, text: &str) -> Value {
    json!({ "role": role, "content": text })
}

pub fn call(id: &str, tool: &str) -> Value {
    let call = json!({ "id": id, "type": "function", "function": { "name": tool, "arguments": "{}" } });
    json!({ "role": "assistant", "content": null, "tool_calls": [call] })
}

/// A request, and then for each text a call that reads `src/fileN.rs` and a result with that text.
pub fn reads(texts: impl IntoIterator<Item = String>) -> Vec<Value> {
    let mut messages = vec![said("user", "Read each file.")];
    for (file, text) in texts.into_iter().enumerate() {
        let mut reply = call(&file.to_string(), "read_file");
        reply["tool_calls"][0]["function"]["arguments"] = format!(r#"{{"path":"src/file{file}.rs"}}"#).into();
        messages.extend([reply, result(&file.to_string(), &text)]);
    }
    messages.push(said("assistant", "I have read them."));
    messages
}

/// The number in a text such as `1,200`.
#[track_caller]
pub fn figure(text: &str) -> u64 {
    text.trim().replace(',', "").parse().expect(text)
}

pub fn result(id: &str, text: &str) -> Value {
    json!({ "role": "tool", "tool_call_id": id, "content": text })
}

/// An Anthropic body of twelve calls, each with a result of about 400 tokens.
pub fn anthropic() -> Value {
    let mut messages = vec![said("user", "Check each disk.")];
    for disk in 0..12 {
        let id = format!("toolu_{disk}");
        let call = json!({ "type": "tool_use", "id": id, "name": "check", "input": { "disk": disk } });
        let result = json!({ "type": "tool_result", "tool_use_id": id, "content": "sector is fine; ".repeat(100) });
        messages.push(json!({ "role": "assistant", "content": [call] }));
        messages.push(json!({ "role": "user", "content": [result] }));
    }
    messages.push(said("assistant", "All are fine."));
    let tools = json!([{ "name": "check", "input_schema": { "type": "object" } }]);
    json!({ "model": "small", "system": "Be brief.", "temperature": 0.5, "tools": tools, "messages": messages })
}
