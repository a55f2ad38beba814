use serde_json::json;

use super::*;

pub fn record(kind: &str, payload: Value) -> Value {
    json!({ "timestamp": TIME, "type": kind, "payload": payload })
}

fn item(payload: Value) -> Value {
    record("response_item", payload)
}

pub fn said(role: &str, text: &str) -> Value {
    let kind = if role == "assistant" { "output_text" } else { "input_text" };
    item(json!({ "type": "message", "role": role, "content": [{ "type": kind, "text": text }] }))
}

pub fn call(id: &str) -> Value {
    item(json!({ "type": "function_call", "call_id": id, "name": "run", "arguments": "{}" }))
}

pub fn output(id: &str) -> Value {
    item(json!({ "type": "function_call_output", "call_id": id, "output": "done" }))
}

pub fn count(total: u64, prompt: u64) -> Value {
    let last = json!({ "input_tokens": prompt, "cached_input_tokens": 60, "output_tokens": 7 });
    let info = json!({ "total_token_usage": { "input_tokens": total }, "last_token_usage": last });
    record("event_msg", json!({ "type": "token_count", "info": info }))
}

#[test]
fn a_reply_is_a_run_of_the_models_items_with_its_own_usage() {
    let transcript = read(&[
        said("user", "<environment_context>\n/tmp\n</environment_context>"),
        record("turn_context", json!({ "model": "m" })),
        said("user", "Go"),
        record("event_msg", json!({ "type": "user_message", "message": "Go" })),
        item(json!({ "type": "reasoning", "summary": [], "encrypted_content": "sealed" })),
        said("assistant", "Looking"),
        call("x"),
        item(json!({ "type": "ghost_snapshot" })),
        call("y"),
        output("x"),
        output("y"),
        count(100, 100),
        said("assistant", "Done"),
        count(100, 100),
        count(250, 150),
    ]);
    let expected = ["user: Go", "reply #x #y: Looking", "result #x: done", "result #y: done", "reply: Done"];
    assert_eq!(outline(&transcript)[1..], expected);
    assert!(transcript.entries()[0].injected);
    assert!(transcript.entries()[2].message.json().contains("sealed"));
    assert_eq!(transcript.entries()[2].time_ms, Some(TIME_MS));
    assert_eq!(usage(&transcript), [[100, 60, 7], [150, 60, 7]]);
    assert_eq!(transcript.model(), Some("m"));
    assert_eq!(left_out(&transcript), []);
}

#[test]
fn compactions_and_rolled_back_turns_are_left_out() {
    let mut summary = said("assistant", "A summary");
    summary["metadata"] = json!({ "compaction_output": true });
    let history = json!([said("user", "Kept")["payload"]]);
    let compacted = record("compacted", json!({ "message": "A summary", "replacement_history": history }));
    let transcript = read(&[
        said("user", "Go"),
        said("assistant", "One"),
        summary,
        compacted.clone(),
        said("user", "A slip"),
        said("user", "<turn_aborted>"),
        record("event_msg", json!({ "type": "thread_rolled_back", "num_turns": 1 })),
        said("user", "On"),
    ]);
    assert_eq!(outline(&transcript), ["user: Go", "reply: One", "user: On"]);
    assert_eq!(left_out(&transcript), [("the agent's own summaries", 1), ("messages that were taken back", 2)]);
    assert_eq!(outline(&read(&[compacted, said("user", "On")])), ["user: Kept", "user: On"]);
}

#[test]
fn notes_say_whose_a_message_is_and_are_not_sent() {
    let noted = |text, kind| {
        let mut record = said("user", text);
        record["payload"]["internal_chat_message_metadata_passthrough"] = json!({ "content_item_kinds": [kind] });
        record
    };
    let transcript = read(&[noted("It is March.", "clock.date"), noted("<skill> is a tag", "user.text")]);
    assert_eq!(outline(&transcript), ["injected: It is March.", "user: <skill> is a tag"]);
    assert!(!transcript.entries()[0].message.json().contains("passthrough"));
}

#[test]
fn the_instructions_are_sent_once() {
    let meta = record("session_meta", json!({ "base_instructions": { "text": "Be brief." } }));
    let apart = exported(&[meta.clone(), said("user", "Go")]);
    let as_item = exported(&[meta, said("developer", "Be brief."), said("user", "Go")]);
    for body in [apart, as_item] {
        assert_eq!(body.to_string().matches("Be brief.").count(), 1, "{body}");
    }
}
