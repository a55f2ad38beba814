//! Real conversations, from the `transcripts` folder of `FOLDLOG_SHARED`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use foldlog::{Role, Transcript};

use crate::support::*;

const WINDOW: u64 = 32_000;
/// Files up to this size make the quick test.
const SMALL_BYTES: u64 = 150_000;

#[test]
fn small_transcripts_fit_and_come_back_whole() {
    sweep(|bytes| bytes <= SMALL_BYTES);
}

#[test]
#[ignore = "takes a minute or more in a debug build"]
fn large_transcripts_fit_and_come_back_whole() {
    sweep(|bytes| bytes > SMALL_BYTES);
}

#[test]
fn real_clients_request_bodies_come_back_whole() {
    let Some(shared) = env::var_os("FOLDLOG_SHARED") else {
        return left_out("real clients' requests, because FOLDLOG_SHARED is not set");
    };
    for client in ["codex", "codex-classic", "gemini", "py-agents", "pi-responses", "opencode-responses"] {
        let requests = fs::read_to_string(Path::new(&shared).join(format!("clients/recorded/{client}.jsonl"))).unwrap();
        let body = parse(requests.lines().last().unwrap())["body"].take();
        let folder = Folder::new();
        folder.write("body.json", body.to_string());
        let report = folder.run(&format!("replay body.json --json {STORED}")).json();
        assert!(number(&report["steps"]) > 0, "{client}: {report}");
        let exported = folder.run(&format!("export {STORED}")).json();
        for field in ["input", "contents", "tools"] {
            assert!(exported[field] == body[field], "{client}: `{field}` differs");
        }
    }
}

#[test]
fn billed_sessions_have_a_step_with_its_time_for_each_reply() {
    let Some(shared) = env::var_os("FOLDLOG_SHARED") else {
        return left_out("billed sessions, because FOLDLOG_SHARED is not set");
    };
    let files = fs::read_dir(Path::new(&shared).join("sessions")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.extension().is_some_and(|ending| ending == "gz")).collect();
    assert!(!files.is_empty());
    for file in files {
        let log = Command::new("gzip").arg("-dc").arg(&file).output().unwrap().stdout;
        let transcript = Transcript::parse(&log).unwrap();
        let entries = transcript.entries().iter();
        let steps: Vec<_> = entries.filter(|entry| entry.message.role() == Role::Assistant).collect();
        assert_eq!(steps.len(), replies(str::from_utf8(&log).unwrap()), "{file:?}");
        assert!(steps.iter().all(|step| step.time_ms.is_some()), "{file:?}");
        assert!(steps.iter().filter(|step| step.usage.is_some()).count() * 10 > steps.len() * 9, "{file:?}");
    }
}

/// These Claude Code logs have a record for each reply. In Codex's, a reply is a run of the model's items.
fn replies(log: &str) -> usize {
    let mut count = 0;
    let mut in_reply = false;
    for record in log.lines().map(parse) {
        count += usize::from(record["type"] == "assistant");
        if record["type"] == "response_item" {
            let item = &record["payload"];
            let is_output = item["type"].as_str().unwrap().ends_with("_output");
            let by_model = item["role"].as_str().map_or(!is_output, |role| role == "assistant");
            count += usize::from(by_model && !in_reply);
            in_reply = by_model;
        }
    }
    count
}

fn sweep(wanted: fn(u64) -> bool) {
    let Some(shared) = env::var_os("FOLDLOG_SHARED") else {
        return left_out("recorded transcripts, because FOLDLOG_SHARED is not set");
    };
    let mut files = transcripts(&Path::new(&shared).canonicalize().unwrap().join("transcripts"));
    files.retain(|file| wanted(file.metadata().unwrap().len()));
    assert!(!files.is_empty());
    for file in files {
        let (folder, name) = (Folder::new(), file.to_str().unwrap());
        let report = folder.run_with(&format!("replay --window {WINDOW} --json {STORED}"), &[name]).json();
        assert!(number(&report["steps"]) > 0 && report["failed_steps"] == 0, "{name}: {report}");
        assert!(number(&report["max_prompt_tokens"]) <= WINDOW - WINDOW / 16, "{name}: {report}");
        folder.run("verify --store log.db").ok();
        if name.ends_with(".json") {
            let original = parse(&fs::read_to_string(&file).unwrap());
            assert_eq!(report["steps"], steps(&original).len(), "{name}");
            let exported = folder.run(&format!("export {STORED}")).json();
            for field in ["system", "tools", "messages"] {
                // As text, so that the order of keys counts.
                let [ours, theirs] = [&exported, &original].map(|body| body[field].to_string());
                assert!(ours == theirs, "{name}: `{field}` differs");
            }
        }
    }
}

fn transcripts(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| transcripts(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|ending| ending == "json" || ending == "jsonl") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}
