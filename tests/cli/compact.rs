//! `compact`.

use serde_json::{Value, json};

use crate::{
    provider::{Answer, Provider, SUMMARY},
    support::*,
};

#[test]
fn a_body_keeps_its_form_its_fields_and_its_last_request() {
    let folder = Folder::new();
    for mut body in [parse(SAMPLE), anthropic()] {
        let mut smaller = Ran::of(&mut folder.command("compact -"), &body.to_string()).json();
        let (before, after) = (body["messages"].take(), smaller["messages"].take());
        assert_eq!(smaller, body);
        let text = after.to_string();
        assert!(text.len() * 3 < before.to_string().len() && text.contains("<compacted-summary>"), "{text}");
        let request = list(&before).iter().rfind(|message| message["role"] == "user" && message["content"].is_string());
        assert!(list(&after).contains(request.unwrap()), "{text}");
        assert_eq!(list(&after).last(), list(&before).last());
    }
}

#[test]
fn an_array_stays_an_array_and_can_be_compacted_again() {
    let (folder, messages) = (Folder::new(), parse(SAMPLE)["messages"].take());
    let once = Ran::of(&mut folder.command("compact -"), &messages.to_string()).json();
    assert_eq!(once[0], messages[0]);
    let twice = Ran::of(&mut folder.command("compact -"), &once.to_string()).json();
    assert!(list(&twice).len() <= list(&once).len() && list(&once).len() < list(&messages).len());
}

#[test]
fn too_little_history_comes_back_as_it_was() {
    let body = json!({ "messages": [said("system", "Be brief."), said("user", "Hello")], "seed": 7 });
    let ran = Ran::of(&mut Folder::new().command("compact -"), &body.to_string());
    assert_eq!(ran.err, "No compactable history yet.\n");
    assert_eq!(ran.json(), body);
}

#[test]
fn a_model_is_called_once() {
    let provider = Provider::healthy();
    let smaller: Value = Folder::new().run(&format!("compact sample.json {}", provider.flag)).json();
    assert!(smaller.to_string().contains(SUMMARY));
    assert_eq!(provider.summaries().len(), 1);
}

#[test]
fn a_model_that_fails_leaves_no_output() {
    let provider = Provider::start(|_, _| Answer::Refusal(401, "no such key"));
    assert_eq!(Folder::new().run(&format!("compact sample.json {}", provider.flag)).fails(1, "no such key"), "");
}
