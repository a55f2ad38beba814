use serde_json::json;

use super::*;
use crate::support::said;

#[test]
fn another_form_is_called_unknown_and_the_known_ones_are_listed() {
    let hello = said("user", "Hello");
    let example = json!({ "messages": [hello] });
    let forms = [
        ("Copilot CLI", vec![json!({ "type": "session.start" }), json!({ "type": "user.message", "data": {} })]),
        ("Qwen Code", vec![json!({ "type": "user", "message": { "role": "user", "parts": [{ "text": "Hello" }] } })]),
        ("LangChain", vec![json!([{ "type": "human", "content": "Hello" }])]),
        ("LangGraph", vec![json!({ "messages": [{ "type": "human", "data": { "content": "Hello" } }] })]),
        ("SWE-agent", vec![json!({ "trajectory": [], "history": [hello] })]),
        ("OpenHands", vec![json!([{ "id": 0, "source": "user", "action": "message" }])]),
        ("ATIF", vec![json!({ "schema_version": "ATIF-v1.4", "steps": [] })]),
        ("ShareGPT", vec![json!([{ "conversations": [{ "from": "human", "value": "Hello" }] }])]),
        ("Alpaca", vec![json!({ "instruction": "Greet", "input": "Ann", "output": "Hello" })]),
        ("fine-tuning", vec![example.clone(), example]),
        ("Vercel 4", vec![json!([hello, { "role": "assistant", "content": "", "toolInvocations": [{}] }])]),
        ("Vercel 5", vec![json!([{ "role": "user", "parts": [{ "type": "text", "text": "Hello" }] }])]),
        ("Vercel core", vec![json!([hello, { "role": "assistant", "content": [{ "type": "tool-call" }] }])]),
    ];
    for (name, records) in forms {
        let error = Transcript::parse(lines(&records).as_bytes()).expect_err(name).to_string();
        assert!(
            error.contains("its form is unknown") && error.contains("Gemini CLI, opencode or pi"),
            "{name}: {error}"
        );
    }
}

#[test]
fn the_command_says_what_it_left_out() {
    let folder = Folder::new();
    let records = [json!({ "type": "user", "message": said("user", "Go") }), json!({ "type": "voice\u{1b}[2J" })];
    folder.write("chat.jsonl", lines(&records));
    let ran = folder.run("replay chat.jsonl");
    assert!(ran.err.starts_with("note: left out records of the kind `voice") && !ran.err.contains('\u{1b}'), "{ran:?}");
    ran.ok();
}
