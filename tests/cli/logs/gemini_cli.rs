use serde_json::json;

use super::*;

fn opening() -> Value {
    json!({ "sessionId": "s", "projectHash": "p" })
}

fn updated() -> Value {
    json!({ "$set": { "lastUpdated": TIME } })
}

fn said(id: &str, kind: &str, content: impl Into<Value>) -> Value {
    json!({ "id": id, "timestamp": TIME, "type": kind, "content": content.into() })
}

fn response() -> Value {
    json!([{ "functionResponse": { "id": "x", "name": "run", "response": { "output": "done" } } }])
}

fn calling(id: &str) -> Value {
    let mut reply = said(id, "gemini", "Looking");
    reply["toolCalls"] = json!([{ "id": "x", "name": "run", "args": {}, "result": response() }]);
    reply["tokens"] = json!({ "input": 100, "cached": 60, "output": 5, "thoughts": 2 });
    reply
}

#[test]
fn a_session_reads_the_same_as_one_object_and_as_lines() {
    let context = said("a", "user", json!([{ "text": "<session_context>" }]));
    let (request, notice) = (said("b", "user", "Go"), said("e", "info", "An update is out"));
    let mut whole = opening();
    whole["messages"] = json!([context, request, calling("c"), notice]);
    let first_version = said("c", "gemini", "Looking");
    let changes = [opening(), context, request, first_version, updated(), calling("c"), said("d", "user", response())];
    for transcript in [read(&[whole]), read(&changes)] {
        let expected = ["injected: <session_context>", "user: Go", "reply #x: Looking", "result #x: done"];
        assert_eq!(outline(&transcript), expected);
        assert_eq!(usage(&transcript), [[100, 60, 7]]);
        assert_eq!(transcript.entries()[2].time_ms, Some(TIME_MS));
    }
}

#[test]
fn a_compaction_keeps_the_originals_and_a_rewind_does_not() {
    let transcript = read(&[
        opening(),
        said("a", "user", "Go"),
        said("b", "gemini", "One"),
        updated(),
        said("c", "user", "<state_snapshot>"),
        said("d", "gemini", "One"),
        json!({ "$patch": { "removeIds": ["a", "b"] } }),
        said("e", "user", "A slip"),
        said("f", "gemini", "Well"),
        json!({ "$rewindTo": "e" }),
        said("g", "user", "On"),
    ]);
    assert_eq!(outline(&transcript), ["user: Go", "reply: One", "user: On"]);
    let expected = [("the agent's own summaries and copies of messages", 2), ("messages that were taken back", 2)];
    assert_eq!(left_out(&transcript), expected);
}
