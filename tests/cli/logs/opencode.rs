use serde_json::json;

use super::*;

fn message(id: &str, role: &str, parts: Value) -> Value {
    json!({ "info": { "id": id, "role": role, "time": { "created": TIME_MS } }, "parts": parts })
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn tool(id: &str, state: Value) -> Value {
    json!({ "type": "tool", "tool": "run", "callID": id, "state": state })
}

#[test]
fn each_step_becomes_a_reply_and_its_results() {
    let start = json!({ "type": "step-start" });
    let tokens = json!({ "input": 10, "output": 5, "reasoning": 2, "cache": { "read": 60, "write": 30 } });
    let steps = json!([
        start,
        tool("x", json!({ "status": "completed", "input": { "n": 1 }, "output": "done" })),
        tool("y", json!({ "status": "error", "input": {}, "error": "no" })),
        tool("z", json!({ "status": "running" })),
        { "type": "step-finish", "tokens": tokens },
        start,
        text("Done"),
        { "type": "hologram" },
    ]);
    let mut summary = message("d", "assistant", json!([text("A summary")]));
    summary["info"]["summary"] = true.into();
    let messages = json!([
        message("a", "user", json!([text("Go"), { "type": "text", "text": "A file", "synthetic": true }])),
        message("b", "assistant", steps),
        message("c", "user", json!([{ "type": "compaction" }])),
        summary,
        message("e", "user", json!([text("A slip")])),
    ]);
    let transcript =
        read(&[json!({ "info": { "id": "ses_1", "revert": { "messageID": "e" } }, "messages": messages })]);
    let expected =
        ["user: Go", "injected: A file", "reply #x #y #z: ", "result #x: done", "result #y: no", "reply: Done"];
    assert_eq!(outline(&transcript), expected);
    assert_eq!(usage(&transcript), [[100, 60, 7]]);
    assert_eq!(transcript.entries()[2].time_ms, Some(TIME_MS));
    let expected =
        [("messages that were taken back", 1), ("parts of the kind `hologram`", 1), ("the agent's own summaries", 1)];
    assert_eq!(left_out(&transcript), expected);
}
