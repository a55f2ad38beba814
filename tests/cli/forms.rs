//! Bodies of each wire form, and `--api` on `export` and `compact`.

use serde_json::json;

use crate::support::*;

/// Each form's name, its list of messages, and a word that only its calls or results have.
const FORMS: [(&str, &str, &str); 4] = [
    ("openai", "messages", "tool_call_id"),
    ("anthropic", "messages", "tool_use_id"),
    ("responses", "input", "function_call_output"),
    ("gemini", "contents", "functionResponse"),
];

#[track_caller]
fn assert_form(json: &str, api: &str) {
    for (name, _, word) in FORMS {
        assert_eq!(json.contains(word), name == api, "`{word}` in {api} form");
    }
}

#[test]
fn an_export_in_any_form_replays_as_the_same_steps_and_compacts_in_that_form() {
    let folder = Folder::with_store();
    let sample = parse(SAMPLE);
    for (api, messages, _) in FORMS {
        assert_form(&folder.run(&format!("export {STORED} --surface --api {api}")).ok(), api);
        let body = folder.run(&format!("export {STORED} --api {api}")).ok();
        assert_form(&body, api);
        assert!(body.contains(&sample["messages"][1]["content"].to_string()), "{api}");
        folder.write("body.json", &body);
        folder.write("array.json", parse(&body)[messages].to_string());
        for file in ["body.json", "array.json"] {
            assert_eq!(folder.run(&format!("replay {file} --json")).json()["steps"], steps(&sample).len(), "{api}");
        }
        let smaller = folder.run("compact body.json").json();
        assert_eq!(smaller["tools"], parse(&body)["tools"]);
        assert!(list(&smaller[messages]).iter().all(|entry| entry.is_object()), "{api}");
        assert!(smaller[messages].to_string().contains("<compacted-summary>"), "{api}");
    }
}

#[test]
fn compact_converts() {
    let folder = Folder::new();
    let mut body = anthropic();
    body["messages"].as_array_mut().unwrap().pop();
    folder.write("chat.json", body.to_string());
    for (api, messages, _) in FORMS {
        let smaller = folder.run(&format!("compact chat.json --api {api}")).ok();
        assert_form(&smaller, api);
        assert!(smaller.contains("Be brief.") && parse(&smaller)[messages].is_array(), "{smaller}");
    }
}

#[test]
fn a_responses_body_says_that_its_history_is_elsewhere() {
    let body = json!({ "model": "m", "input": "Go on", "previous_response_id": "resp_1" });
    let ran = Ran::of(&mut Folder::new().command("replay - --json"), &body.to_string());
    assert!(ran.err.contains("histories that only the provider has"), "{ran:?}");
    assert_eq!(ran.json()["messages"], 1);
}
