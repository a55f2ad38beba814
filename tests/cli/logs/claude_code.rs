use serde_json::json;

use super::*;

const TAKEN_BACK: &str = "messages that were taken back";

/// `link` is the record's id and its parent's, as in `b<a`.
fn linked(link: &str, mut record: Value) -> Value {
    let (id, parent) = link.split_once('<').unwrap();
    record["uuid"] = id.into();
    record["parentUuid"] = if parent.is_empty() { Value::Null } else { parent.into() };
    record["timestamp"] = TIME.into();
    record
}

fn user(link: &str, content: impl Into<Value>) -> Value {
    linked(link, json!({ "type": "user", "message": { "role": "user", "content": content.into() } }))
}

fn block(link: &str, reply: &str, block: Value) -> Value {
    let message = json!({ "id": reply, "model": "m", "role": "assistant", "content": [block] });
    linked(link, json!({ "type": "assistant", "message": message }))
}

fn reply(link: &str, text: &str) -> Value {
    block(link, link, json!({ "type": "text", "text": text }))
}

fn call(link: &str, reply: &str, id: &str) -> Value {
    block(link, reply, json!({ "type": "tool_use", "id": id, "name": "run", "input": {} }))
}

fn result(link: &str, id: &str) -> Value {
    user(link, json!([{ "type": "tool_result", "tool_use_id": id, "content": "done" }]))
}

fn attachment(link: &str, attachment: Value) -> Value {
    linked(link, json!({ "type": "attachment", "attachment": attachment }))
}

fn queue(operation: &str, content: Option<&str>) -> Value {
    json!({ "type": "queue-operation", "operation": operation, "content": content })
}

#[test]
fn a_rewound_branch_is_left_out_and_parallel_results_are_not() {
    let transcript = read(&[
        user("a<", "Go"),
        call("b<a", "1", "x"),
        call("c<b", "1", "y"),
        result("d<c", "y"),
        result("e<b", "x"),
        reply("f<e", "Done"),
        user("g<f", "A slip"),
        call("h<g", "2", "z"),
        result("i<h", "z"),
        user("j<f", "What I meant"),
        reply("k<j", "Right"),
    ]);
    let expected =
        ["user: Go", "reply #x #y: ", "result #y #x: done\ndone", "reply: Done", "user: What I meant", "reply: Right"];
    assert_eq!(outline(&transcript), expected);
    assert_eq!(left_out(&transcript), [(TAKEN_BACK, 3)]);
}

#[test]
fn a_rewind_to_the_first_prompt_starts_again() {
    let transcript = read(&[user("a<", "A slip"), reply("b<a", "Well"), user("c<", "Go"), reply("d<c", "Done")]);
    assert_eq!(outline(&transcript), ["user: Go", "reply: Done"]);
}

#[test]
fn a_missing_parent_a_loop_and_a_repeat_lose_and_add_nothing() {
    let transcript =
        read(&[user("a<d", "Go"), reply("b<a", "One"), user("a<", "Go"), user("c<gone", "On"), reply("d<c", "Two")]);
    assert_eq!(outline(&transcript), ["user: Go", "reply: One", "user: On", "reply: Two"]);
}

#[test]
fn the_history_before_a_compaction_stays_and_its_summary_goes() {
    let boundary = linked("e<", json!({ "type": "system", "subtype": "compact_boundary", "logicalParentUuid": "b" }));
    let mut summary = user("f<e", "A summary");
    summary["isCompactSummary"] = true.into();
    let before = [user("a<", "Go"), reply("b<a", "One"), user("c<b", "A slip"), reply("d<c", "Well")];
    let after = [boundary, summary, user("g<f", "On")];
    let transcript = read(&[&before[..], &after].concat());
    assert_eq!(outline(&transcript), ["user: Go", "reply: One", "user: On"]);
    assert_eq!(left_out(&transcript), [(TAKEN_BACK, 2), ("the agent's own summaries", 1)]);
    assert_eq!(outline(&read(&after)), ["injected: A summary", "user: On"]);
}

#[test]
fn what_was_typed_during_a_turn_is_kept_once() {
    let start = [
        queue("enqueue", Some("Go")),
        queue("dequeue", None),
        user("a<", "Go"),
        call("b<a", "1", "x"),
        queue("enqueue", Some("Use tabs")),
        result("c<b", "x"),
        queue("remove", None),
    ];
    let expected = ["user: Go", "reply #x: ", "result #x: done", "user: Use tabs", "reply: Done"];
    assert_eq!(outline(&read(&[&start[..], &[reply("e<c", "Done")]].concat())), expected);

    let queued = attachment("d<c", json!({ "type": "queued_command", "prompt": "Use tabs", "commandMode": "prompt" }));
    assert_eq!(outline(&read(&[&start[..], &[queued, reply("e<d", "Done")]].concat())), expected);
}

#[test]
fn what_the_agent_added_is_injected_and_what_is_unknown_is_counted() {
    let mut date = attachment("b<a", json!({ "type": "date" }));
    date["rendered"] = json!([{ "content": "It is March." }]);
    let transcript = read(&[
        user("a<", "<b>Go</b>"),
        date,
        attachment("c<b", json!({ "type": "queued_command", "prompt": "Built", "commandMode": "task-notification" })),
        attachment("d<c", json!({ "type": "file" })),
        user("e<d", "[Request interrupted by user]"),
        json!({ "type": "voice-note" }),
        json!({ "type": "last-prompt" }),
    ]);
    let expected =
        ["user: <b>Go</b>", "injected: It is March.", "injected: Built", "injected: [Request interrupted by user]"];
    assert_eq!(outline(&transcript), expected);
    assert_eq!(left_out(&transcript), [("records of the kind `voice-note`", 1), ("attachments of the kind `file`", 1)]);
}

#[test]
fn a_reply_has_its_first_time_and_its_last_usage() {
    let mut records = [user("a<", "Go"), call("b<a", "1", "x"), call("c<b", "1", "y")];
    for (record, output) in records[1..].iter_mut().zip([1, 40]) {
        record["message"]["usage"] =
            json!({ "input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": output });
    }
    records[1]["timestamp"] = "2026-03-01 17:30:00.250+05:30".into();
    records[2]["timestamp"] = "2026-03-01T12:00:09Z".into();
    let transcript = read(&records);
    assert_eq!(transcript.entries()[1].time_ms, Some(TIME_MS));
    assert_eq!(usage(&transcript), [[95, 90, 40]]);
}

#[test]
fn a_logged_system_prompt_and_tools_are_used() {
    let shape = json!({ "system": "Be brief.", "tools": [{ "name": "run", "input_schema": { "type": "object" } }] });
    let body = exported(&[user("a<", "Go"), json!({ "type": "api-request-shape", "shape": shape })]);
    assert_eq!([&body["system"], &body["tools"]], [&shape["system"], &shape["tools"]]);
}
