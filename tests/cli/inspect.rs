//! `foldlog inspect --step`, and the costs that a log gives.

use foldlog::{Api, Header, Message, RewindTo, Route, Runtime, Session, store};
use serde_json::{Value, json};

use crate::{
    provider::{Answer, Provider},
    support::*,
};

fn step(folder: &Folder, number: usize) -> Value {
    folder.run(&format!("inspect {STORED} --step {number} --json")).json()
}

#[test]
fn each_step_is_the_request_that_was_sent() {
    let (folder, provider) = (Folder::new(), Provider::healthy());
    let report = folder.run(&format!("{REPLAY_SAMPLE} {STORED} --send {} --json", provider.flag)).json();
    assert!(number(&report["compactions"]) > 0 && number(&report["maskings"]) > 0, "{report}");
    for (index, sent) in provider.steps().iter().enumerate() {
        let seen = step(&folder, index + 1);
        assert_eq!(seen["request"]["messages"], sent.body["messages"], "step {}", index + 1);

        // Each row that is said to be sent is in the request, in the same order.
        let mut texts = list(&sent.body["messages"]).iter().map(|message| {
            Message::from_value(message).unwrap().to_plain_text().split_whitespace().collect::<Vec<_>>().join(" ")
        });
        for row in list(&seen["messages"]).iter().filter(|row| !row["sent_tokens"].is_null()) {
            let preview = row["preview"].as_str().unwrap().trim_end_matches('…');
            assert!(texts.any(|text| text.contains(preview)), "step {}: {row}", index + 1);
        }
        let history = list(&seen["messages"]).iter().filter(|row| row["source"] != "checkpoint");
        assert_eq!(history.count() + 1, sent.step().unwrap(), "only the system prompt is not a row");
    }
}

#[test]
fn the_table_marks_what_was_masked_and_names_its_file() {
    let folder = Folder::new();
    let text = format!("\u{1b}[31m{}", "the river runs by the mill\n".repeat(100));
    folder.write("chat.json", Value::from(reads(vec![text; 12])).to_string());
    folder.run(&format!("replay chat.json --window 5000 {STORED}")).ok();
    let run = |flags: &str| folder.run(&format!("inspect {STORED} {flags}"));
    let is_masked = |line: &str| line.contains("masked before step") && line.ends_with("read_file src/file0.rs");
    assert!(run("--step 13").ok().lines().any(is_masked));
    assert!(!run("--step 2").ok().contains("masked"));

    let full = run("--step 13 --full").ok();
    assert!(full.contains("[Removed by the system") && full.contains("mill\nthe river") && !full.contains('\u{1b}'));
    run("--step 14").fails(1, "has only 13 steps");
    run("--step 0").fails(2, "--step");
    run("--full").fails(2, "--step");
}

#[test]
fn a_steps_size_is_the_providers_count() {
    let (folder, provider) = (Folder::new(), Provider::start(|_, _| Answer::Reply(321)));
    folder.write("chat.json", json!([said("user", "Hello"), said("assistant", "Hello")]).to_string());
    folder.run(&format!("replay chat.json {STORED} --send {} --model m", provider.flag)).ok();
    assert_eq!(step(&folder, 1)["tokens"], 321);
}

async fn exchange(session: &Session, words: &str) -> foldlog::Seq {
    let turn = session.begin_turn(words).await.unwrap();
    turn.pre_step().await.unwrap();
    let reply = turn.append(Message::assistant("the river runs by the mill\n".repeat(100))).await.unwrap();
    turn.end().await.unwrap();
    reply
}

#[tokio::test]
async fn steps_follow_late_words_an_undo_and_a_rewind() {
    let folder = Folder::new();
    let store = store::open(folder.path("log.db").to_str().unwrap()).await.unwrap();
    let runtime = Runtime::builder().store(store).start().await.unwrap();
    let session = runtime.session("sample").await.unwrap();
    session.set_header(Header::new(Route::new(Api::OpenAi, "p", "m").window(20_000))).await.unwrap();
    let turn = session.begin_turn("one").await.unwrap();
    turn.pre_step().await.unwrap();
    session.steer("late").await.unwrap();
    turn.append(Message::assistant("the river runs by the mill\n".repeat(300))).await.unwrap();
    turn.end().await.unwrap();
    exchange(&session, "two").await;
    session.compact_now(&Default::default()).await.unwrap().unwrap();
    exchange(&session, "three").await;
    session.undo(true).await.unwrap();
    let kept = exchange(&session, "four").await;
    exchange(&session, "taken back").await;
    session.rewind(RewindTo::After(kept)).await.unwrap();
    exchange(&session, "five").await;
    session.note_failed_step("refused: Bearer made-up-key").await.unwrap();
    runtime.shutdown().await;

    let rows = |number: usize, field: &str| -> Vec<String> {
        list(&step(&folder, number)["messages"]).iter().map(|row| row[field].as_str().unwrap().into()).collect()
    };
    assert_eq!(rows(1, "preview"), ["one"]);
    assert_eq!(step(&folder, 1)["request"]["messages"], json!([said("user", "one")]));
    assert_eq!(rows(2, "source"), ["user", "model", "user", "user"]);
    assert_eq!(rows(3, "source")[0], "checkpoint");
    assert_eq!(rows(3, "state")[..3], ["whole", "summarized", "summarized"]);
    assert_eq!(rows(4, "state"), ["whole"; 8]);
    let words: Vec<_> = rows(5, "preview").into_iter().filter(|text| !text.contains("river")).collect();
    assert_eq!(words, ["one", "late", "two", "three", "four", "five"]);

    let troubles = folder.run(&format!("inspect {STORED} --json")).json()["troubles"].clone();
    let expected = json!([
        { "step": 5, "what": "rewind", "detail": "it discarded 2 messages, from “taken back” on", "edit": null },
        { "step": 6, "what": "failed step", "detail": "refused: Bearer [redacted]", "edit": null },
    ]);
    assert_eq!(troubles, expected);
}

#[test]
fn the_estimate_of_the_agent_alone_is_close_to_sending_everything() {
    let provider = Provider::start(|seen, _| Answer::Reply(seen.body.to_string().len() as u64 / 3));
    let folder = Folder::new();
    folder.write("off.toml", "auto = false");
    // The sample's 12,000 tokens fit this window, so the agent alone would not summarize.
    folder.write("early.toml", "thresholdRatio = 0.3");
    let costs = |flags: &str| {
        folder.run(&format!("replay sample.json --send {} --json {flags}", provider.flag)).json()["costs"].clone()
    };
    let (folded, whole) = (costs("--config early.toml --window 24000"), costs("--config off.toml"));
    assert_eq!(whole["sent"], whole["sent_alone"]);
    let share = |side: &str| number(&folded[side]["tokens"]) as f64 / number(&whole["sent"]["tokens"]) as f64;
    // This provider counts bytes, so its count of a message is no fixed multiple of foldlog's.
    assert!(share("sent") < 0.8 && (0.9..1.1).contains(&share("sent_alone")), "{folded} against {whole}");
}
