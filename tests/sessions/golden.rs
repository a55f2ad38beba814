//! One scripted conversation under each preset and form, compared with its recorded log.
//!
//! A change that only moves code must leave these equal. After a change of behaviour, record them
//! again with `FOLDLOG_RECORD=1 cargo test --test sessions golden`, and read the difference.

use std::{fmt::Write, path::Path};

use foldlog::{Api, Event, EventKind, Message, ModelTool, Pruner, Turn};
use serde_json::json;

use crate::{
    provider::with_thinking,
    rig::{Rig, Setup, calling, never, unavailable, words},
};

#[tokio::test(start_paused = true)]
async fn the_logs_are_those_that_were_recorded() {
    for (form, api) in [("chat", Api::OpenAi), ("anthropic", Api::Anthropic)] {
        // A background summary lands when the scheduler lets it, which would differ from run to run.
        let default = Setup::new(api).with(|settings| settings.background = false);
        let reference = Setup::new(api).reference().with(|settings| settings.pruner = Some(Pruner::default()));
        compare(&format!("default-{form}"), play(default, true).await);
        compare(&format!("reference-{form}"), play(reference, false).await);
    }
}

fn compare(name: &str, log: String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/sessions/golden/{name}.log"));
    if std::env::var_os("FOLDLOG_RECORD").is_some() {
        std::fs::write(&path, &log).unwrap();
    }
    let recorded = std::fs::read_to_string(&path).unwrap();
    for (line, expected) in log.lines().zip(recorded.lines()) {
        assert_eq!(line, expected, "in {name}");
    }
    assert_eq!(log.lines().count(), recorded.lines().count(), "in {name}");
}

/// `with_faults` adds what only the default preset survives.
async fn play(setup: Setup, with_faults: bool) -> String {
    let mut rig = setup.header(|header| header.system("Be brief.").model_tools(ModelTool::ALL)).start().await;
    let mut requests = Vec::new();
    rig.session.pin_text("Never push to main.").await.unwrap();

    let turn = rig.turn("Rename the parser, and keep the tests passing.").await;
    for round in 0..8 {
        requests.extend(read_and_edit(&mut rig, &turn, round, with_faults).await);
    }
    let todos = json!({ "todos": [{ "content": "Rename the parser", "status": "completed" }] });
    requests.push(rig.use_tool(&turn, "todo_write", todos, "Saved.").await);
    requests.push(rig.ask(&turn, "context_status", json!({})).await);
    rig.reply(&turn, Message::assistant("Renamed.")).await;
    turn.end().await.unwrap();

    rig.load(6, 400).await;
    rig.session.compact_command("", &never()).await.unwrap();
    rig.session.undo(true).await.unwrap();
    rig.reopen().await;
    rig.load(8, 600).await;
    requests.push(rig.chat("What is left?", "Nothing.").await);

    if with_faults {
        rig.setup.provider.window = 7000;
        rig.load(8, 600).await;
        requests.push(rig.chat("And in a smaller window?", "The same.").await);
        rig.model.fails(unavailable());
        rig.load(10, 600).await;
        let turn = rig.turn("Show the whole build log.").await;
        requests.push(rig.use_tool(&turn, "bash", json!({ "command": "make" }), &words(20_000)).await);
        requests.push(rig.step(&turn).await);
        turn.end().await.unwrap();
    }

    let mut log: String = rig.events().await.iter().map(line_of).collect();
    for request in requests {
        writeln!(log, "sent {} bytes {:08x}", request.len(), crc32fast::hash(request.as_bytes())).unwrap();
    }
    log
}

async fn read_and_edit(rig: &mut Rig, turn: &Turn, round: usize, thinks: bool) -> [String; 3] {
    let path = format!("/repo/src/part{}.rs", round % 3);
    let file: String = (0..60).map(|line| format!("fn item_{round}_{line}() {{ body({line}); }}\n")).collect();
    let read = rig.use_tool(turn, "read_file", json!({ "path": path }), &file).await;

    let request = rig.try_step(turn).await.unwrap();
    let id = format!("edit{round}");
    let mut reply = calling(rig.api, &[(&id, "edit", json!({ "path": path, "old": words(200), "new": words(150) }))]);
    if thinks && rig.api == Api::Anthropic {
        reply = with_thinking(&reply, &request, &words(50));
    }
    rig.reply(turn, reply).await;
    turn.append(Message::tool_result(rig.api, &id, "Edited.")).await.unwrap();

    let output = format!("{}\nerror: tests/case{round}.rs failed", words(if round == 4 { 2500 } else { 500 }));
    let ran = rig.use_tool(turn, "bash", json!({ "command": "cargo test" }), &output).await;
    [read, request.to_json(), ran]
}

/// The seq, the name and a checksum of all that the event holds but its time.
fn line_of(event: &Event) -> String {
    let checksum = crc32fast::hash(serde_json::to_string(&event.kind).unwrap().as_bytes());
    let detail = match &event.kind {
        EventKind::Remedy(remedy) => format!(" {remedy:?}"),
        EventKind::CompactionStart { trigger, .. } => format!(" {}", trigger.name()),
        _ => String::new(),
    };
    format!("{} {} {checksum:08x}{detail}\n", event.seq, event.kind.name())
}
