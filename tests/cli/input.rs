//! Transcripts as people save them, and files that are not transcripts.

use std::fs::File;

use foldlog::limits;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_fault_is_named_with_its_place_and_creates_no_store() {
    let deep = format!(r#"[{{"role": "user", "content": "a", "x": {}{}}}]"#, "[".repeat(100_000), "]".repeat(100_000));
    let cases: [(&[u8], &str); 13] = [
        (b"", "holds no messages"),
        (b"{\"messages\": []}", "holds no messages"),
        (b"time,station\n", "line 1, column 2: not valid JSON"),
        (b"\n{\"name\": \"gauge\"}", "line 2, column 1: not a transcript"),
        (b"{\"messages\": 3}", "line 1, column 14: `messages` must be an array"),
        (b"[\n{\"role\": \"user\", \"content\": \"Hel", "line 2, column 32: the file is cut off"),
        (b"[{\"role\": \"user\", \"content\": \"a\"},\n {\"role\": \"robot\"}]", "message 1, at line 2, column 2:"),
        (b"[{\"role\": \"user\", \"content\": 7}]", "message 0, at line 1, column 2:"),
        (b"[{\"role\": \"tool\", \"content\": \"a\"}]", "tool_call_id"),
        (b"[{\"role\": \"user\", \"content\": \"caf\xe9\"}]", "line 1, column 34: not UTF-8"),
        (b"\xff\xfe[\0]\0", "save the file as UTF-8"),
        (b"{\"type\": \"summary\"}\n{\"type\": \"user\"}\n", "line 2, column 1: the record needs a `message`"),
        (deep.as_bytes(), "levels of JSON nesting"),
    ];
    let folder = Folder::new();
    for (content, cause) in cases {
        folder.write("chat.json", content);
        assert_eq!(folder.run("replay chat.json --store log.db").fails(1, cause), "");
        assert_eq!(folder.run("compact chat.json").fails(1, "chat.json: "), "");
    }
    folder.run("replay none.json").fails(1, "none.json");
    assert_eq!(folder.files(), ["chat.json", "sample.json"]);
}

#[test]
fn a_byte_order_mark_crlf_and_blank_lines_change_nothing() {
    let messages = json!([said("user", "Hello"), said("assistant", "Hello to you")]);
    let claude_code = list(&messages).iter().map(|message| json!({ "type": message["role"], "message": message }));
    let blocks = |message: &Value| json!([{ "type": "text", "text": message["content"] }]);
    let harness = [
        json!({ "type": "session" }),
        json!({ "type": "user/message", "data": { "content": blocks(&messages[0]) } }),
        json!({ "type": "assistant/message", "data": { "message": { "content": blocks(&messages[1]) } } }),
    ];
    let forms: [String; 4] = [
        format!("{messages:#}"),
        format!("{:#}", json!({ "messages": messages })),
        claude_code.map(|record| format!("{record}\n")).collect(),
        harness.map(|record| format!("{record}\n")).concat(),
    ];
    let folder = Folder::new();
    for (number, clean) in forms.iter().enumerate() {
        let saved = format!("\u{feff}\r\n{}\r\n", clean.replace('\n', "\r\n\r\n"));
        let [clean, saved] = [("clean", clean), ("saved", &saved)].map(|(name, content)| {
            let stored = format!("--store log.db --session {name}{number}");
            folder.write("CHAT.JSON", content);
            folder.run(&format!("replay CHAT.JSON --preset reference {stored}")).ok();
            folder.run(&format!("export {stored}")).ok()
        });
        assert_eq!(saved, clean);
        assert_eq!(parse(&saved)["messages"], messages);
    }
}

#[test]
fn what_is_past_a_limit_is_refused_by_its_name() {
    let folder = Folder::with_store();
    let past = |limit: limits::Limit| "x".repeat(limit.max + 1);
    File::create(folder.path("huge.json")).unwrap().set_len(limits::TRANSCRIPT_BYTES.max as u64 + 1).unwrap();
    folder.run("replay huge.json").fails(1, "bytes in a transcript");
    let (zeros, fields) =
        ("0,".repeat(limits::TRANSCRIPT_ENTRIES.max), "\"\":0,".repeat(limits::TRANSCRIPT_ENTRIES.max));
    for wide in [format!("[{zeros}0]"), format!("{{\"messages\": [{zeros}0]}}"), format!("{{{fields}\"a\":0}}")] {
        folder.write("wide.json", wide);
        folder.run("replay wide.json").fails(1, "entries in a transcript");
    }
    folder.write("long.jsonl", json!({ "type": "user", "text": past(limits::MESSAGE_BYTES) }).to_string());
    folder.run("replay long.jsonl").fails(1, "bytes in a message");
    folder.write("huge.toml", past(limits::SETTINGS_BYTES));
    folder.run("replay sample.json --config huge.toml").fails(1, "bytes of settings");
    folder.run(&format!("search {STORED} {}", past(limits::QUERY_BYTES))).fails(1, "bytes in a query");
    folder
        .run(&format!("export --store log.db --session {}", past(limits::ID_BYTES)))
        .fails(2, "bytes in a session id");
}

/// The body that a log of these records is read as.
fn body_of(records: &[Value]) -> Value {
    let folder = Folder::new();
    folder.write("chat.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
    folder.run(&format!("replay chat.jsonl {STORED}")).ok();
    folder.run(&format!("export {STORED}")).json()
}

#[test]
fn a_claude_code_log_is_joined_into_messages_without_its_side_chains_and_summaries() {
    let calls = ["a", "b"].map(|id| json!({ "type": "tool_use", "id": id, "name": "run", "input": {} }));
    let results = ["a", "b"].map(|id| json!({ "type": "tool_result", "tool_use_id": id, "content": "done" }));
    let reply = |block| json!({ "type": "assistant", "message": { "id": "1", "model": "m", "role": "assistant", "content": [block] } });
    let answer = |block| json!({ "type": "user", "message": { "role": "user", "content": [block] } });
    let body = body_of(&[
        json!({ "type": "user", "message": said("user", "Go") }),
        reply(&calls[0]),
        answer(&results[0]),
        json!({ "type": "user", "isSidechain": true, "message": said("user", "A subagent's task") }),
        reply(&calls[1]),
        answer(&results[1]),
        json!({ "type": "user", "isCompactSummary": true, "message": said("user", "A summary") }),
    ]);
    let joined = [json!({ "role": "assistant", "content": calls }), json!({ "role": "user", "content": results })];
    assert_eq!(body["messages"], json!([said("user", "Go"), joined[0], joined[1]]));
    assert_eq!(body["model"], "m");
}

#[test]
fn a_harness_log_becomes_openai_messages_without_its_checkpoints() {
    let text = |text| json!([{ "type": "text", "text": text }]);
    let block = |kind, block| json!({ "type": kind, "data": { "message": { "content": [block] } } });
    let body = body_of(&[
        json!({ "type": "session" }),
        json!({ "type": "user/message", "data": { "content": text("Go") } }),
        json!({ "type": "request/header", "data": { "header": { "system": "Be brief.", "tools": [{ "name": "run" }] } } }),
        block("assistant/message", json!({ "type": "tool-call", "id": "a", "name": "run", "arguments": "{}" })),
        block("tool/result", json!({ "type": "tool-result", "toolCallId": "a", "content": text("done") })),
        json!({ "type": "user/message", "surfaceOp": { "op": "replace" }, "data": { "content": text("A summary") } }),
    ]);
    let messages = [said("system", "Be brief."), said("user", "Go"), call("a", "run"), result("a", "done")];
    assert_eq!(body["messages"], json!(messages));
    assert_eq!(body["tools"], json!([{ "type": "function", "function": { "name": "run" } }]));
}
