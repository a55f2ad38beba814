//! `replay` of a log with times and usage: its estimate, and the calls between its steps.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::{
    provider::{Answer, Provider},
    support::*,
};

const START_MS: u64 = 1_750_000_000_000;

/// A Claude Code log, billed as by a provider whose cache never expires.
struct Log {
    text: String,
    now_ms: u64,
    prompt: u64,
    cached: u64,
    steps: usize,
}

impl Log {
    /// It opens with the user's request, of `tokens`, after a system prompt that is not logged.
    fn new(system: u64, tokens: u64) -> Self {
        let mut log = Self { text: String::new(), now_ms: START_MS, prompt: system, cached: 0, steps: 0 };
        log.user(json!(" the".repeat(tokens as usize)), tokens);
        log
    }

    fn add(&mut self, message: Value) {
        let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.now_ms)).to_string();
        self.text += &format!("{}\n", json!({ "type": message["role"], "timestamp": time, "message": message }));
        self.now_ms += 1000;
    }

    fn user(&mut self, content: Value, tokens: u64) {
        self.add(json!({ "role": "user", "content": content }));
        self.prompt += tokens + 4;
    }

    fn reply(&mut self, block: Value, tokens: u64) {
        let written = self.prompt - self.cached;
        let usage = json!({ "input_tokens": 0, "cache_read_input_tokens": self.cached, "cache_creation_input_tokens": written });
        let id = format!("msg_{}", self.steps);
        self.add(
            json!({ "id": id, "role": "assistant", "model": "claude-opus-4-6", "content": [block], "usage": usage }),
        );
        self.steps += 1;
        self.cached = self.prompt;
        self.prompt += tokens + 4;
    }

    fn answer(&mut self) {
        self.reply(json!({ "type": "text", "text": "Done" }), 1);
    }

    fn run(&mut self, command: &str, output: &str) {
        let id = format!("call_{}", self.steps);
        self.reply(json!({ "type": "tool_use", "id": id, "name": "Bash", "input": { "command": command } }), 6);
        let tokens = foldlog::Preset::Default.count(output);
        self.user(json!([{ "type": "tool_result", "tool_use_id": id, "content": output }]), tokens);
    }

    fn pause(&mut self, minutes: u64) {
        self.now_ms += minutes * 60_000;
        self.user(json!(" the"), 1);
    }
}

fn long_log() -> Log {
    let mut log = Log::new(20_000, 10);
    (0..50).for_each(|_| log.run("make", &" the".repeat(2000)));
    log.answer();
    log
}

fn cost(saving: &Value, name: &str) -> f64 {
    saving[name].as_f64().unwrap()
}

#[test]
fn the_estimate_has_the_unlogged_system_prompt_and_a_cache_that_expires() {
    let folder = Folder::new();
    let mut log = Log::new(20_000, 9996);
    log.answer();
    log.pause(1);
    log.answer();
    log.pause(10);
    log.answer();
    folder.write("log.jsonl", &log.text);
    let report = folder.run("replay log.jsonl --json").json();
    assert_eq!(report["window"], 1_000_000);

    let saving = &report["saving"];
    assert_eq!(cost(saving, "billed").round(), 37_500.0 + 3000.0 + 3001.0 + 25.0);
    // After the long pause the cache has only the system prompt, which other sessions share.
    let expected = 37_500.0 + 3000.0 + (2000.0 + 12_500.0);
    assert!((cost(saving, "total") / expected - 1.0).abs() < 0.01, "{saving}");
    let text = folder.run("replay log.jsonl --html page.html").ok();
    assert!(text.contains("a saving of 0%") && saving["total"] == saving["alone"], "{text}");
    let total =
        text.lines().find(|line| line.contains("Through foldlog (estimate)")).unwrap().split_whitespace().last();
    assert!(String::from_utf8(folder.read("page.html")).unwrap().contains(&format!("<td>{}</td>", total.unwrap())));
}

#[test]
fn what_a_later_call_takes_from_a_masked_result_is_a_lookup() {
    let folder = Folder::new();
    let line = "return the total of all rows that are left";
    let mut log = Log::new(20_000, 10);
    log.run("make", &format!("{line}\n{}", " the".repeat(2000)));
    (0..50).for_each(|_| log.run("make", &" the".repeat(2000)));
    log.run(&format!("cat > src/sum.py <<END\n{line}\n{line}\nEND"), "ok");
    log.answer();
    folder.write("log.jsonl", &log.text);
    assert_eq!(folder.run("replay log.jsonl --json").json()["saving"]["lookups"], 1);
    folder.write("off.toml", "masking = false");
    assert_eq!(folder.run("replay log.jsonl --json --config off.toml").json()["saving"]["lookups"], 0);
}

#[test]
fn a_folder_gets_an_estimate_for_each_log_and_for_all() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("logs/deep")).unwrap();
    folder.run("replay logs").fails(1, "no *.jsonl file in it is a log with usage");
    folder.write("logs/a.jsonl", long_log().text);
    // The same work in another century, so that neither log is taken for a copy of the other.
    folder.write("logs/deep/b.jsonl", long_log().text.replace(r#""timestamp":"20"#, r#""timestamp":"21"#));
    folder.write("logs/broken.jsonl", "{");
    folder.write("logs/notes.txt", "not a log");

    let one = folder.run("replay logs/a.jsonl --json").json()["saving"].clone();
    assert!(cost(&one, "ratio") < 0.9, "{one}");
    let all = folder.run("replay logs --json").json();
    assert_eq!((&all["logs"][1]["saving"], &all["passed_over"]), (&one, &json!(1)));
    assert_eq!(cost(&all["saving"], "total").round(), (2.0 * cost(&one, "total")).round());
    let text = folder.run("replay logs").ok();
    assert!(
        text.contains("b.jsonl")
            && text.contains("Through foldlog (estimate)")
            && text.contains("for the agent alone: 39% less"),
        "{text}"
    );
    folder.run("replay logs --html page.html").fails(2, "--html takes one log");
}

#[test]
fn calls_between_steps_state_the_logs_time() {
    let folder = Folder::new();
    let mut log = Log::new(0, 5000);
    log.answer();
    log.pause(7);
    log.answer();
    (0..12).for_each(|_| {
        log.reply(json!({ "type": "text", "text": " the".repeat(2000) }), 2000);
        log.pause(0);
    });
    folder.write("log.jsonl", &log.text);
    let provider = Provider::start(|_, _| Answer::Reply(0));
    folder.run(&format!("replay log.jsonl --window 20000 --send {}", provider.flag)).ok();
    let time: u64 = provider.summaries()[0].headers["x-replay-time"].to_str().unwrap().parse().unwrap();
    assert!((START_MS + 7 * 60_000..log.now_ms).contains(&time));
}
