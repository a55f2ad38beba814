//! Agents' own logs, written here in small, and what they are read as.

mod claude_code;
mod codex;
mod files;
mod gemini_cli;
mod opencode;
mod pi;
mod unknown;

use foldlog::{Role, Transcript};
use serde_json::Value;

use crate::support::{Folder, STORED};

/// A time as agents log it, and the same in milliseconds.
const TIME: &str = "2026-03-01T12:00:00.250Z";
const TIME_MS: u64 = 1_772_366_400_250;

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

#[track_caller]
fn read(records: &[Value]) -> Transcript {
    let transcript = Transcript::parse(lines(records).as_bytes()).unwrap();
    let indented: String = records.iter().map(|record| format!("{record:#}\n\n")).collect();
    let saved = format!("\u{feff}{}", indented.replace('\n', "\r\n"));
    assert_eq!(Transcript::parse(saved.as_bytes()).unwrap().entries(), transcript.entries());
    transcript
}

/// A line for each message: whose it is, its text, and the ids of its calls or of those that it answers.
fn outline(transcript: &Transcript) -> Vec<String> {
    let line = |entry: &foldlog::replay::TranscriptEntry| {
        let speaker = match entry.message.role() {
            _ if entry.injected => "injected",
            Role::Assistant => "reply",
            Role::Tool => "result",
            _ => "user",
        };
        let calls = entry.message.calls().into_iter().map(|call| call.id);
        let ids: String = calls.chain(entry.message.answers().map(String::from)).map(|id| format!(" #{id}")).collect();
        format!("{speaker}{ids}: {}", entry.message.text())
    };
    transcript.entries().iter().map(line).collect()
}

fn left_out(transcript: &Transcript) -> Vec<(&str, usize)> {
    transcript.left_out().collect()
}

/// The prompt, its cached part and the output of each reply that has usage.
fn usage(transcript: &Transcript) -> Vec<[u64; 3]> {
    let usages = transcript.entries().iter().filter_map(|entry| entry.usage);
    usages.map(|usage| [usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens]).collect()
}

/// The body that the command exports after it has replayed a log.
fn exported(records: &[Value]) -> Value {
    let folder = Folder::new();
    folder.write("chat.jsonl", lines(records));
    folder.run(&format!("replay chat.jsonl {STORED}")).ok();
    folder.run(&format!("export {STORED}")).json()
}
