//! `replay`, with no provider.

use serde_json::json;

use crate::support::*;

#[test]
fn the_sample_shows_maskings_and_compactions() {
    let folder = Folder::new();
    let report = folder.run("replay sample.json --window 6000 --json").json();
    assert_eq!(report["steps"], steps(&parse(SAMPLE)).len());
    assert_eq!(report["failed_steps"], 0);
    assert!(number(&report["maskings"]) > 0 && number(&report["compactions"]) > 0, "{report}");
    assert!((3000..=6000 - 6000 / 16).contains(&number(&report["max_prompt_tokens"])), "{report}");

    let ran = folder.run("replay sample.json --window 6000");
    assert_eq!(ran.err, "", "progress is only for a terminal");
    let table = ran.ok();
    assert!(table.contains("masking") && table.contains("digest built by code"), "{table}");
    assert_eq!(folder.files(), ["sample.json"]);
}

#[test]
fn a_dash_is_standard_input() {
    let messages = json!([said("user", "Hello"), said("assistant", "Hello")]).to_string();
    let report = Ran::of(&mut Folder::new().command("replay - --json"), &messages).json();
    assert_eq!((&report["steps"], &report["session"]), (&json!(1), &json!("transcript")));
}

#[test]
fn a_session_with_messages_is_refused_and_left_alone() {
    let folder = Folder::with_store();
    let before = folder.run("sessions --store log.db --json").json();
    folder.run(&format!("replay sample.json {STORED}")).fails(1, "already has messages");
    assert_eq!(folder.run("sessions --store log.db --json").json(), before);
}

#[test]
fn settings_come_from_a_file() {
    let folder = Folder::new();
    folder.write("off.yaml", "\u{feff}auto: false\r\n");
    let ran = folder.run(&format!("{REPLAY_SAMPLE} --config off.yaml --json"));
    assert!(ran.err.contains("do not fit the window"), "{}", ran.err);
    let report = ran.json();
    assert!(number(&report["failed_steps"]) > 0 && report["compactions"] == 0, "{report}");

    folder.write("bad.toml", "thresholdRatio = 8\n");
    folder.run("replay sample.json --config bad.toml").fails(1, "bad.toml: setting `thresholdRatio`");
    folder.run("replay sample.json --config none.toml").fails(1, "none.toml");
}

#[test]
fn a_window_with_no_room_fails_with_the_figures() {
    Folder::new().run("replay sample.json --window 100").fails(1, "no room in a window of 100 tokens");
}

#[test]
fn pins_that_are_too_large_create_no_store() {
    let folder = Folder::new();
    folder.run_with(&format!("{REPLAY_SAMPLE} {STORED} --pin"), &[&"rule ".repeat(2000)]).fails(1, "pins would take");
    assert_eq!(folder.files(), ["sample.json"]);
}

#[test]
fn compare_runs_both_presets_and_labels_its_estimates() {
    let folder = Folder::new();
    let report = folder.run(&format!("{REPLAY_SAMPLE} --compare --json")).json();
    for preset in ["default", "reference"] {
        let (side, estimated) = (&report["compare"][preset], &report["compare"][preset]["estimated"]);
        assert_eq!((&side["preset"], &side["steps"]), (&json!(preset), &report["steps"]));
        let [sent, cached, cost] = ["tokens_sent", "cached_tokens", "cost"].map(|name| number(&estimated[name]));
        assert!(0 < cached && cached < sent && cost > sent - cached, "{side}");
    }
    assert_eq!(report["compare"]["reference"]["maskings"], 0);
    // Four characters a token is too few for the sample's tables of numbers.
    let over =
        ["default", "reference"].map(|preset| number(&report["compare"][preset]["estimated"]["steps_over_window"]));
    assert!(over[0] == 0 && over[1] > 0, "{over:?}");
    let table = folder.run(&format!("{REPLAY_SAMPLE} --compare")).ok();
    assert!(table.contains("reference") && table.contains("Cost with caching (estimate)"), "{table}");
}

#[test]
fn the_page_overwrites_no_input() {
    let folder = Folder::with_store();
    folder.run("replay sample.json --html ./sample.json").fails(1, "would overwrite");
    folder.run("replay sample.json --html nowhere/page.html").fails(1, "its folder does not exist");
    folder.run(&format!("inspect {STORED} --html log.db")).fails(1, "would overwrite");
    assert_eq!(folder.read("sample.json"), SAMPLE.as_bytes());
    folder.run("verify --store log.db").ok();
}

#[test]
fn export_shows_no_repair_under_either_preset() {
    let messages = json!([said("user", "Go"), call("a", "run"), said("user", "Stop"), said("assistant", "Stopped")]);
    let folder = Folder::new();
    folder.write("chat.json", messages.to_string());
    for preset in ["default", "reference"] {
        let stored = format!("--store log.db --session {preset}");
        folder.run(&format!("replay chat.json --preset {preset} {stored}")).ok();
        let exported = folder.run(&format!("export {stored}")).json();
        assert_eq!((&exported["messages"], exported.get("tools")), (&messages, None));
        let surface = folder.run(&format!("export {stored} --surface")).json();
        assert_eq!(surface["messages"][2]["tool_call_id"], "a");
    }
}

#[test]
fn recall_tools_that_a_transcript_has_are_not_defined_twice() {
    let folder = Folder::new();
    for (form, mut body) in [("openai", parse(SAMPLE)), ("anthropic", anthropic())] {
        let own = list(&body["tools"]).len();
        for round in ["first", "second"] {
            let stored = format!("--store log.db --session {form}-{round}");
            folder.write("chat.json", body.to_string());
            folder.run(&format!("replay chat.json {stored}")).ok();
            body = folder.run(&format!("export {stored} --surface")).json();
            assert_eq!(list(&body["tools"]).len(), own + 2);
        }
    }
}
