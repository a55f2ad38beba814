//! `replay` with a provider.

use serde_json::{Value, json};

use crate::{
    mock::Seen,
    provider::{Answer, Provider, SUMMARY},
    support::*,
};

fn tool_names(seen: &Seen) -> Vec<&str> {
    list(&seen.body["tools"]).iter().map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

#[test]
fn each_step_is_sent_with_its_index_its_pins_and_the_recall_tools() {
    let (folder, provider, sample) = (Folder::new(), Provider::healthy(), parse(SAMPLE));
    let line = format!("{REPLAY_SAMPLE} {STORED} --send {} --model big --json --pin", provider.flag);
    assert_eq!(folder.run_with(&line, &["Keep the uploads safe."]).json()["failed_steps"], 0);

    let sent = provider.steps();
    assert_eq!(sent.iter().filter_map(Seen::step).collect::<Vec<_>>(), steps(&sample));
    for seen in &sent {
        assert_eq!(seen.path(), "/v1/chat/completions");
        assert_eq!((&seen.body["model"], &seen.body["max_tokens"]), (&json!("big"), &json!(4000 / 16)));
        assert_eq!(seen.body["messages"][0], sample["messages"][0]);
        assert_eq!(tool_names(seen), ["bash", "read_file", "edit_file", "todo_write", "recall_search", "recall_read"]);
        assert_eq!(seen.body.to_string().matches("Keep the uploads safe.").count(), 1);
    }
    assert!(sent.iter().any(|seen| seen.body.to_string().contains(SUMMARY)));
    assert_eq!(folder.run(&format!("export {STORED}")).json()["messages"], sample["messages"]);
}

#[test]
fn a_system_prompt_comes_from_a_file() {
    let (folder, provider) = (Folder::new(), Provider::healthy());
    let records = [said("user", "Hello"), said("assistant", "Hello")];
    folder.write(
        "log.jsonl",
        records.map(|said| format!("{}\n", json!({ "type": said["role"], "message": said }))).concat(),
    );
    let line = format!("replay log.jsonl --system system.txt --send {} --model m", provider.flag);
    folder.run(&line).fails(1, "--system system.txt");
    folder.write("system.txt", "\u{feff}Be brief.\r\nBe kind.");
    folder.run(&line).ok();
    assert!(provider.steps()[0].body["system"].to_string().contains(r#""Be brief.\nBe kind.""#));
    folder.write("system.txt", "\n");
    folder.run(&line).fails(1, "the file is empty");
}

#[test]
fn words_before_the_final_reply_steer_the_open_turn() {
    let mut messages = vec![said("user", "The first request.")];
    for step in 0..14 {
        let mut reply = call(&step.to_string(), "run");
        reply["content"] = "I am thinking it over. ".repeat(60).into();
        messages.extend([reply, result(&step.to_string(), "done")]);
        messages.extend((step == 1).then(|| said("user", "And a correction.")));
    }
    let (folder, provider) = (Folder::new(), Provider::healthy());
    folder.write("chat.json", Value::from(messages).to_string());
    let report =
        folder.run(&format!("replay chat.json --window 3000 --send {} --model m --json", provider.flag)).json();
    assert!(number(&report["compactions"]) > 0, "{report}");
    let last = provider.steps().pop().unwrap().body;
    for words in ["The first request.", "And a correction."] {
        let mut following = list(&last["messages"]).iter().skip_while(|message| **message != said("user", words));
        assert_eq!(following.nth(2), Some(&said("user", "[System: messages are left out here.]")), "{last}");
    }
}

#[test]
fn without_send_only_summaries_are_asked_for() {
    let provider = Provider::healthy();
    let report = Folder::new().run(&format!("{REPLAY_SAMPLE} {} --json", provider.flag)).json();
    assert!(number(&report["compactions"]) > number(&report["digests"]), "{report}");
    assert!(provider.steps().is_empty() && !provider.summaries().is_empty());
}

#[test]
fn a_failed_step_is_counted_and_an_overflow_is_sent_again() {
    let provider = Provider::start(|seen, earlier| match seen.step() {
        Some(3) => Answer::Refusal(500, "the server is on fire"),
        Some(21) if earlier.iter().all(|seen| seen.step() != Some(21)) => Answer::Refusal(400, "prompt is too long"),
        _ => Answer::Reply(0),
    });
    let folder = Folder::new();
    folder.write("chat.json", anthropic().to_string());
    let ran = folder.run(&format!("replay chat.json --window 8000 --send {} --json", provider.flag));
    assert!(ran.err.contains("message 3") && ran.err.contains("on fire"), "{}", ran.err);
    let report = ran.json();
    assert_eq!((&report["steps"], &report["failed_steps"]), (&json!(13), &json!(1)));
    let sent = provider.steps();
    let sizes: Vec<_> =
        sent.iter().filter(|seen| seen.step() == Some(21)).map(|seen| seen.body.to_string().len()).collect();
    assert!(matches!(sizes[..], [first, second] if second < first), "{sizes:?}");
    assert!(sent.iter().all(|seen| seen.path() == "/v1/messages" && seen.body["system"][0]["text"] == "Be brief."));
}

#[test]
fn the_prompt_is_the_providers_count_and_the_completion_the_recorded_replys() {
    let (folder, provider) = (Folder::new(), Provider::start(|_, _| Answer::Reply(321)));
    folder.write("chat.json", json!([said("user", "Hello"), said("assistant", "Hello")]).to_string());
    for preset in ["default", "reference"] {
        let stored = format!("--store log.db --session {preset}");
        let line = format!("replay chat.json --preset {preset} --send {} --model m {stored} --json", provider.flag);
        assert_eq!(folder.run(&line).json()["max_prompt_tokens"], 321);
        let meter = number(&folder.run(&format!("inspect {stored} --json")).json()["meter"]["tokens"]);
        assert!((321..400).contains(&meter), "{preset}: {meter}");
    }
}

#[test]
fn the_reference_preset_answers_each_call_before_the_next_step() {
    let late = result("a", "late");
    let messages = json!([said("user", "Go"), call("a", "run"), call("b", "run"), late, said("assistant", "Done")]);
    let (folder, provider) = (Folder::new(), Provider::healthy());
    folder.write("chat.json", messages.to_string());
    folder.run(&format!("replay chat.json --preset reference --send {} --model m", provider.flag)).ok();
    let sent = provider.steps();
    assert_eq!(sent[1].body["messages"], json!([said("user", "Go"), call("a", "run"), late]));
    assert_eq!(sent[2].body["messages"][4]["tool_call_id"], "b");
    assert_eq!(sent[2].body.get("tools"), None);
}

#[test]
fn the_reference_preset_caps_a_summary_at_an_eighth_of_the_window() {
    let provider = Provider::healthy();
    Folder::new().run(&format!("{REPLAY_SAMPLE} --preset reference {}", provider.flag)).ok();
    assert_eq!(provider.summaries()[0].body["max_tokens"], 500);
}

#[test]
fn a_key_comes_from_the_environment_and_is_never_shown() {
    let provider = Provider::start(|_, _| Answer::Refusal(401, "sk-made-up-for-this-test is not a key"));
    let folder = Folder::new();
    let mut command = folder.command(&format!("replay sample.json --send {}", provider.flag));
    let ran = Ran::of(command.env("OPENAI_API_KEY", "sk-made-up-for-this-test"), "");
    assert!(!format!("{ran:?}").contains("sk-made-up"), "{ran:?}");
    ran.fails(1, "every step failed");
    assert_eq!(provider.steps()[0].headers["authorization"], "Bearer sk-made-up-for-this-test");
}

#[test]
fn a_transcript_is_sent_in_any_form() {
    let forms = [
        ("anthropic", "/v1/messages", "messages"),
        ("responses", "/v1/responses", "input"),
        ("gemini", "/v1/models/m:generateContent", "contents"),
    ];
    let sample = parse(SAMPLE);
    for (api, path, messages) in forms {
        let provider = Provider::healthy();
        let line = format!("{REPLAY_SAMPLE} --send {} --model m --api {api} --json", provider.flag);
        assert_eq!(Folder::new().run(&line).json()["failed_steps"], 0, "{api}");
        let sent = provider.steps();
        assert_eq!(sent.iter().filter_map(Seen::step).collect::<Vec<_>>(), steps(&sample));
        for seen in sent {
            assert_eq!(seen.path(), path);
            assert!(!seen.body[messages].to_string().contains("tool_call_id"), "{api}");
            assert!(seen.body[messages].is_array() && seen.body["tools"].to_string().contains("recall_read"), "{api}");
        }
    }
}

#[test]
fn a_bodys_further_fields_are_sent_only_in_its_own_form() {
    let folder = Folder::new();
    folder.write("chat.json", anthropic().to_string());
    for (api, temperature, note) in [("anthropic", json!(0.5), false), ("openai", Value::Null, true)] {
        let provider = Provider::healthy();
        let ran = folder.run(&format!("replay chat.json --send {} --api {api}", provider.flag));
        assert_eq!(ran.err.contains("left out fields of the other API: temperature"), note, "{ran:?}");
        assert_eq!(provider.steps()[0].body["temperature"], temperature);
    }
}
