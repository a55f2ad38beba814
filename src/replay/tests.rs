//! The core's behaviour, with no runtime.

use serde_json::json;

use super::{Driver, Forecaster, Player, Transcript};
use crate::{
    actors::Runtime,
    engine::{Arrival, SessionView, Snapshot},
    log::{EventKind, Remedy, Rewrite},
    model::{Api, Error, Route, Summary, SummaryError, Usage},
    policy,
    provider::{Profile, Summarizer, SummaryCall},
    settings::{Preset, Settings},
    store,
    wire::{Header, Message, Request},
};

/// Distinct lines of about ten tokens each.
fn lines(name: &str, count: usize) -> String {
    (0..count).map(|line| format!("let {name}_{line} = compute({line});\n")).collect()
}

fn driver(settings: Settings, header: Header) -> Driver {
    Driver::new(policy::sizer(settings.into(), None), header).unwrap()
}

fn session(window: u64) -> Driver {
    let header = Header::new(Route::new(Api::OpenAi, "a-provider", "a-model").window(window));
    let mut driver = driver(Settings::default(), header);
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

fn played(preset: Preset) -> (Driver, Vec<Option<String>>) {
    let transcript = Transcript::parse(include_bytes!("../../examples/sample.json")).unwrap();
    let header = transcript.header(Route::new(Api::OpenAi, "a-provider", "a-model").window(4000));
    let mut driver = driver(Settings::preset(preset), header).summarizer(|_| Ok(Summary::new(lines("summary", 8))));
    let mut sent = Vec::new();
    let keep = |_: &_, request: Option<&Request>| {
        sent.push(request.map(Request::to_json));
        Default::default()
    };
    driver.play(&transcript, keep).unwrap();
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

struct Model;

#[async_trait::async_trait]
impl Summarizer for Model {
    fn profile(&self) -> Profile {
        Profile::new("a-provider", "a-model")
    }

    async fn summarize(&self, _: SummaryCall) -> Result<Summary, SummaryError> {
        Ok(Summary::new(lines("summary", 8)))
    }
}

/// The driver's requests with a model, and its costs with none, are those of a runtime.
#[tokio::test]
async fn the_driver_and_the_actors_make_the_same_requests_at_the_same_cost() {
    let transcript = Transcript::parse(include_bytes!("../../examples/sample.json")).unwrap();
    for (preset, has_model) in
        [Preset::Default, Preset::Reference].into_iter().flat_map(|one| [(one, true), (one, false)])
    {
        let mut settings = Settings::preset(preset);
        (settings.background, settings.max_tokens) = (false, 500);
        let header = transcript.header(Route::new(Api::OpenAi, "a-provider", "a-model").window(4000));
        let forecaster = Forecaster::new(&transcript, header.clone());

        let builder = Runtime::builder().settings(settings.clone());
        let runtime = if has_model { builder.summarizer(Model) } else { builder }.start().await.unwrap();
        let session = runtime.session("sample").await.unwrap();
        session.set_header(if has_model { &header } else { forecaster.header() }.clone()).await.unwrap();
        let mut player = Player::new(&session, Some(&forecaster).filter(|_| !has_model));
        let mut by_actors = Vec::new();
        for entry in transcript.entries_for(preset) {
            if !entry.is_step() {
                player.add(&entry).await.unwrap();
                continue;
            }
            let request = Some(player.turn().await.unwrap().pre_step().await.unwrap()).filter(|one| !one.is_over());
            player.reply(&entry, request.as_ref(), None).await.unwrap();
            by_actors.push(request.as_ref().map(Request::to_json));
        }
        assert!(session.status().await.unwrap().compactions > 0);

        if has_model {
            let mut by_driver = Vec::new();
            let keep = |entry: &super::TranscriptEntry, request: Option<&Request>| {
                by_driver.push(request.map(Request::to_json));
                entry.note(request.is_none())
            };
            let mut driver = driver(settings, header).summarizer(|_| Ok(Summary::new(lines("summary", 8))));
            driver.play(&transcript, keep).unwrap();
            assert_eq!(by_actors, by_driver, "{preset:?}");
        } else {
            let costs = store::costs(runtime.store(), session.id()).await.unwrap().total();
            assert_eq!(costs, forecaster.run(settings).unwrap(), "{preset:?}");
        }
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
    let mut driver = driver(Settings::default(), header);
    driver.begin_turn("Hello.".into()).unwrap();
    assert!(matches!(driver.pre_step(), Err(Error::NoRoom { window: Some(1000), .. })));
}
