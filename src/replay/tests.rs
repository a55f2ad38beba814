//! The core's behaviour, with no runtime.

use serde_json::json;

use super::{Driver, Transcript};
use crate::{
    engine::{Arrival, SessionView, Snapshot},
    log::{EventKind, Remedy, Rewrite},
    model::{Api, Error, Route, Summary, SummaryError, Usage},
    settings::{Preset, Settings},
    wire::{Header, Message, Request},
};

/// Distinct lines of about ten tokens each.
fn lines(name: &str, count: usize) -> String {
    (0..count).map(|line| format!("let {name}_{line} = compute({line});\n")).collect()
}

fn session(window: u64) -> Driver {
    let header = Header::new(Route::new(Api::OpenAi, "a-provider", "a-model").window(window));
    let mut driver = Driver::new(Settings::default(), header).unwrap();
    driver.begin_turn("Fix the build.".into()).unwrap();
    driver
}

/// A step whose reply calls a tool, and the result. Returns the step's request.
fn use_tool(driver: &mut Driver, name: &str, arguments: serde_json::Value, result: &str) -> Request {
    let request = driver.pre_step().unwrap();
    let id = format!("call{}", driver.events().len());
    let call =
        json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments.to_string() } });
    driver.reply(Message::from_value(&json!({ "role": "assistant", "tool_calls": [call] })).unwrap(), None).unwrap();
    driver.append(Arrival::by_role(Message::tool_result(Api::OpenAi, &id, result), None)).unwrap();
    request
}

fn rewrites(driver: &Driver, wanted: Rewrite) -> usize {
    let is_batch =
        |kind: &&EventKind| matches!(kind, EventKind::Remedy(Remedy::Rewrote { rewrite, .. }) if *rewrite == wanted);
    driver.events().iter().map(|event| &event.kind).filter(is_batch).count()
}

fn played(preset: Preset) -> (Driver, Vec<String>) {
    let transcript = Transcript::parse(include_bytes!("../../examples/sample.json")).unwrap();
    let header = transcript.header(Route::new(Api::OpenAi, "a-provider", "a-model").window(4000));
    let driver = Driver::new(Settings::preset(preset), header).unwrap();
    let mut driver = driver.summarizer(|_| Ok(Summary::new(lines("summary", 8))));
    let mut sent = Vec::new();
    driver.play(&transcript, |_, request| sent.push(request.unwrap().to_json())).unwrap();
    (driver, sent)
}

#[test]
fn a_replay_is_the_same_every_time_and_its_log_folds_to_its_state() {
    for preset in [Preset::Default, Preset::Reference] {
        let (driver, sent) = played(preset);
        let (again, sent_again) = played(preset);
        assert!(driver.view().status().compactions > 0);
        assert_eq!((driver.events(), sent), (again.events(), sent_again));

        let mut folded = SessionView::default();
        driver.events().iter().for_each(|event| folded.apply(event).unwrap());
        assert_eq!(&folded, driver.view());
        assert_eq!(Snapshot::decode(&Snapshot(folded).encode()).unwrap().0, *driver.view());
    }
}

#[test]
fn masking_comes_in_batches_and_other_requests_extend_the_last() {
    let mut driver = session(32_000);
    let mut last: Vec<Message> = Vec::new();
    let mut breaks = 0;
    for step in 0..60 {
        let request = use_tool(&mut driver, "bash", json!({ "command": "make" }), &lines(&format!("out{step}"), 60));
        breaks += usize::from(!request.messages().starts_with(&last));
        last = request.messages().to_vec();
    }
    assert!((1..10).contains(&breaks), "{breaks} requests broke the cache");
    assert_eq!(breaks, rewrites(&driver, Rewrite::Masked));
}

#[test]
fn the_latest_view_of_a_file_outlasts_other_output() {
    let mut driver = session(32_000);
    use_tool(&mut driver, "read_file", json!({ "path": "src/parser.rs" }), &lines("parser", 60));
    for step in 0..40 {
        use_tool(&mut driver, "bash", json!({ "command": "make" }), &lines(&format!("out{step}"), 100));
    }
    let sent = driver.pre_step().unwrap().to_json();
    assert!(sent.contains("parser_59") && !sent.contains("out0_59"));
}

#[test]
fn a_result_larger_than_the_window_keeps_its_start_and_its_end() {
    let mut driver = session(4000);
    use_tool(&mut driver, "bash", json!({ "command": "make" }), &lines("log", 2000));
    let request = driver.pre_step().unwrap();
    let result = request.messages().last().unwrap().text();
    assert!(!request.is_over() && result.starts_with("let log_0 ") && result.ends_with("compute(1999);"));
    assert_eq!(rewrites(&driver, Rewrite::Shortened), 1);
}

#[test]
fn usage_scales_the_count_of_what_follows() {
    let mut driver = session(100_000);
    driver.append(Arrival::by_role(lines("paste", 2000).into(), None)).unwrap();
    let estimate = driver.pre_step().unwrap().tokens();
    driver.reply(Message::assistant("Read."), Some(Usage::new(estimate * 2, 2))).unwrap();
    driver.append(Arrival::by_role(lines("paste", 2000).into(), None)).unwrap();
    let doubled = driver.view().status().tokens as f64 / estimate as f64;
    assert!((3.9..4.1).contains(&doubled), "{doubled}");
}

#[test]
fn a_cut_never_parts_a_call_from_its_result() {
    let mut driver = session(32_000);
    use_tool(&mut driver, "bash", json!({}), "one");
    use_tool(&mut driver, "bash", json!({}), "two");
    assert_eq!(driver.view().cuts(), Ok(vec![0, 1, 3, 5]));
}

#[test]
fn the_digest_stands_in_for_a_model_that_fails() {
    let mut driver = session(4000).summarizer(|_| Err(SummaryError::Empty));
    for step in 0..20 {
        assert!(!driver.pre_step().unwrap().is_over());
        driver.reply(Message::assistant(lines(&format!("thought{step}"), 50)), None).unwrap();
    }
    assert!(driver.events().iter().any(|event| event.kind == EventKind::Remedy(Remedy::Digest)));
}

#[test]
fn a_system_prompt_that_fills_the_window_is_refused() {
    let header = Header::new(Route::new(Api::OpenAi, "a-provider", "a-model").window(1000)).system(lines("rule", 200));
    let mut driver = Driver::new(Settings::default(), header).unwrap();
    driver.begin_turn("Hello.".into()).unwrap();
    assert!(matches!(driver.pre_step(), Err(Error::NoRoom { window: Some(1000), .. })));
}
