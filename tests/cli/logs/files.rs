//! Logs as they lie on disk: packed, torn, forked, and in the agents' own folders.

use serde_json::json;

use super::{
    codex::{call, count, output, record, said},
    *,
};
use crate::support::Ran;

/// The records of the calls with these numbers.
fn steps(numbers: std::ops::Range<u64>) -> Vec<Value> {
    let step = |number: u64| {
        let id = format!("call_{number}");
        [call(&id), output(&id), count(number + 1, 1000 + 100 * number)]
    };
    numbers.flat_map(step).collect()
}

fn codex_log(calls: u64) -> Vec<Value> {
    [vec![record("session_meta", json!({ "id": "parent" })), said("user", "Go on, café")], steps(0..calls)].concat()
}

fn packed(text: &str) -> Vec<u8> {
    zstd::encode_all(text.as_bytes(), 1).unwrap()
}

#[test]
fn a_packed_log_is_read_as_its_text_and_a_damaged_one_is_named() {
    let file = packed(&lines(&codex_log(2)));
    assert_eq!(Transcript::parse(&file).unwrap().entries(), read(&codex_log(2)).entries());
    assert!(Transcript::parse(&file[..file.len() / 2]).unwrap_err().to_string().contains("zstd file is damaged"));
}

#[test]
fn a_torn_line_costs_that_line_and_a_note() {
    let records = codex_log(2);
    let (before, after) = (lines(&records[..3]), lines(&records[3..]));
    let half_a_letter = b"{\"type\": \"response_item\", \"text\": \"caf\xc3\n";
    for damage in [&b"{\"timestamp\": \"20\n"[..], b"{\"payload\":\r\n", b"\0\0\0\n", b"\0\0\0", half_a_letter] {
        let transcript = Transcript::parse(&[before.as_bytes(), damage, after.as_bytes()].concat()).unwrap();
        assert_eq!(transcript.entries(), read(&records).entries());
        assert_eq!(left_out(&transcript), [("torn lines, of which the first is line 4", 1)]);
    }
    let being_written = Transcript::parse(format!("{before}{after}{{\"time").as_bytes()).unwrap();
    assert_eq!(left_out(&being_written), [("torn lines, of which the first is line 9", 1)]);

    let latin_1: Vec<u8> = lines(&records).chars().map(|letter| letter as u8).collect();
    assert!(Transcript::parse(&latin_1).unwrap_err().to_string().contains("not UTF-8"));
}

#[test]
fn a_codex_fork_that_names_its_parent_has_the_parents_history_up_to_the_fork() {
    let base = json!({ "thread_id": "0a-1b", "end_byte_offset": lines(&codex_log(2)).len() });
    let fork = lines(&[vec![record("session_meta", json!({ "history_base": base }))], steps(7..8)].concat());
    let folder = Folder::new();
    for path in ["sessions/2026/03/02", "archived_sessions"] {
        std::fs::create_dir_all(folder.path(path)).unwrap();
    }
    folder.write("sessions/2026/03/02/rollout-2c.jsonl", &fork);
    let replay = || folder.run("replay sessions/2026/03/02/rollout-2c.jsonl --json");
    assert!(replay().err.contains("left out earlier histories whose log was not found: 1"));

    folder.write("archived_sessions/rollout-0a-1b.jsonl.zst", packed(&lines(&codex_log(5))));
    assert_eq!(replay().json()["steps"], 3);
    let its_own_parent = Transcript::parse_with_parents(fork.as_bytes(), |_| Some(fork.clone().into())).unwrap();
    assert_eq!(left_out(&its_own_parent), [("earlier histories whose log was not found", 1)]);
}

#[test]
fn the_calls_that_forks_share_are_billed_once_in_any_order() {
    let at_another_time = |mut record: Value| {
        record["timestamp"] = "2026-03-02T00:00:00.000Z".into();
        record
    };
    let opening = record("session_meta", json!({ "id": "fork", "forked_from_id": "parent" }));
    let fork: Vec<_> = [opening].into_iter().chain(codex_log(4)).map(at_another_time).collect();
    let rerun: Vec<_> = codex_log(3).into_iter().map(at_another_time).collect();
    let bill = |logs: &[&[Value]]| {
        let folder = Folder::new();
        logs.iter().enumerate().for_each(|(number, log)| folder.write(&format!("{number}.jsonl"), lines(log)));
        let saving = &folder.run("replay . --json").json()["saving"];
        (saving["steps"].as_u64().unwrap(), saving["billed"].as_f64().unwrap().round())
    };
    let once = bill(&[&codex_log(4)]);
    assert_eq!(bill(&[&codex_log(3), &fork]), once);
    assert_eq!(bill(&[&fork, &codex_log(3)]), once);
    assert_eq!(bill(&[&codex_log(3), &codex_log(4)]), once, "a copy that keeps its times");
    assert_eq!(bill(&[&codex_log(3), &rerun]).0, 6, "the same work, done again");
}

#[test]
fn with_no_file_the_known_agents_folders_are_replayed() {
    let folder = Folder::new();
    let replay = || {
        let mut command = folder.command("replay --json");
        Ran::of(command.env_clear().env("HOME", folder.path("")).env("CODEX_HOME", folder.path("moved")), "")
    };
    replay().fails(1, "no agent's logs were found in");
    for path in ["moved/sessions/2026", ".claude/projects/app"] {
        std::fs::create_dir_all(folder.path(path)).unwrap();
    }
    folder.write("moved/sessions/2026/rollout.jsonl.zst", packed(&lines(&codex_log(2))));
    let reply = json!({ "role": "assistant", "content": "Done", "usage": { "input_tokens": 900 } });
    let question = json!({ "type": "user", "message": { "role": "user", "content": "Go" } });
    folder.write(".claude/projects/app/A.JSONL", lines(&[question, json!({ "type": "assistant", "message": reply })]));
    assert_eq!(replay().json()["saving"]["steps"], 3);
    folder.run("compact").fails(2, "TRANSCRIPT");
}

#[test]
fn clines_history_is_refused_by_name() {
    let texts = |texts: &[&str]| texts.iter().map(|text| json!({ "type": "text", "text": text })).collect::<Vec<_>>();
    let history = |result: &[&str]| {
        let call = json!({ "role": "assistant", "content": "<read_file>\n<path>a.rs</path>\n</read_file>" });
        let history = json!([{ "role": "user", "content": "Go" }, call, { "role": "user", "content": texts(result) }]);
        Transcript::parse(history.to_string().as_bytes())
    };
    let result = ["[read_file for 'a.rs'] Result:", "fn main() {}", "<environment_details>\n</environment_details>"];
    assert!(history(&result).unwrap_err().to_string().contains("Cline"));
    assert!(history(&result[..2]).is_ok(), "a user may write the same words");
}
