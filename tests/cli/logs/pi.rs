use foldlog::Api;
use serde_json::json;

use super::*;

fn opening() -> Value {
    json!({ "type": "session", "id": "s" })
}

fn entry(id: &str, parent: Option<&str>, message: Value) -> Value {
    json!({ "type": "message", "id": id, "parentId": parent, "timestamp": TIME, "message": message })
}

fn said(role: &str, text: &str) -> Value {
    json!({ "role": role, "content": [{ "type": "text", "text": text }] })
}

#[test]
fn the_path_to_the_last_entry_is_the_conversation() {
    let transcript = read(&[
        opening(),
        entry("a", None, said("user", "Go")),
        entry("b", Some("a"), said("assistant", "One")),
        entry("c", Some("b"), said("user", "A slip")),
        json!({ "type": "branch_summary", "id": "d", "parentId": "b", "summary": "It slipped" }),
        json!({ "type": "compaction", "id": "e", "parentId": "d", "summary": "A summary" }),
        entry("f", Some("e"), json!({ "role": "assistant", "content": [], "stopReason": "error" })),
        entry("g", Some("f"), said("user", "On")),
    ]);
    assert_eq!(outline(&transcript), ["user: Go", "reply: One", "injected: It slipped", "user: On"]);
    let expected = [("messages that were taken back", 1), ("the agent's own summaries", 1), ("replies that failed", 1)];
    assert_eq!(left_out(&transcript), expected);
}

#[test]
fn entries_without_ids_follow_each_other() {
    let entry = |message| json!({ "type": "message", "message": message });
    let transcript = read(&[opening(), entry(said("user", "Go")), entry(said("assistant", "Done"))]);
    assert_eq!(outline(&transcript), ["user: Go", "reply: Done"]);
}

#[test]
fn the_form_follows_the_provider() {
    let log = |api: &str| {
        let tools = json!([{ "name": "run", "description": "Runs", "parameters": { "type": "object" } }]);
        let system =
            json!({ "role": "system", "content": "", "sections": { "tone": "Be brief." }, "toolsAdded": tools });
        let thinking = json!({ "type": "thinking", "thinking": "Hm", "thinkingSignature": "sealed" });
        let call = json!({ "type": "toolCall", "id": "x|fc_1", "name": "run", "arguments": { "n": 1 } });
        let usage = json!({ "input": 10, "cacheRead": 60, "cacheWrite": 30, "output": 7 });
        let mut result = said("toolResult", "no");
        result["toolCallId"] = "x|fc_1".into();
        result["isError"] = true.into();
        [
            opening(),
            entry("a", None, system),
            entry("b", Some("a"), said("user", "Go")),
            entry(
                "c",
                Some("b"),
                json!({ "role": "assistant", "api": api, "content": [thinking, call], "usage": usage }),
            ),
            entry("d", Some("c"), result),
        ]
    };
    for (api, form) in [("anthropic-messages", Api::Anthropic), ("openai-responses", Api::OpenAi)] {
        let transcript = read(&log(api));
        assert_eq!(transcript.api(), Some(form));
        assert_eq!(outline(&transcript), ["user: Go", "reply #x: ", "result #x: no"]);
        assert_eq!(usage(&transcript), [[100, 60, 7]]);
        assert_eq!(transcript.entries()[1].time_ms, Some(TIME_MS));
    }
    let body = exported(&log("anthropic-messages"));
    assert_eq!(body["system"], "Be brief.");
    assert_eq!(body["tools"][0]["input_schema"], json!({ "type": "object" }));
    assert_eq!(
        body["messages"][1]["content"][0],
        json!({ "type": "thinking", "thinking": "Hm", "signature": "sealed" })
    );
    assert_eq!(body["messages"][2]["content"][0]["is_error"], true);
    assert_eq!(exported(&log("openai-responses"))["messages"][2]["reasoning_content"], "Hm");
}
