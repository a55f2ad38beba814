//! What the default policy does to save money, and what it spares.

use foldlog::{
    Api, EventKind,
    event::{Remedy, Rewrite},
};
use serde_json::json;

use crate::rig::{FORMS, Rig, Setup, words};

/// Runs steps whose results are of no further use. Returns how many requests did not extend the last.
async fn churn(rig: &mut Rig, turn: &foldlog::Turn, steps: usize) -> usize {
    let (mut last, mut breaks) = (Vec::new(), 0);
    for step in 0..steps {
        let request = rig.try_step(turn).await.unwrap();
        breaks += usize::from(!request.messages().starts_with(&last));
        last = request.messages().to_vec();
        rig.use_tool(turn, "bash", json!({ "command": format!("make {step}") }), &words(800)).await;
    }
    breaks
}

#[tokio::test(start_paused = true)]
async fn old_results_are_masked_in_batches_with_no_model() {
    for api in FORMS {
        let mut rig = Setup::sized(api, 64_000).start().await;
        let turn = rig.turn("Build it.").await;
        let breaks = churn(&mut rig, &turn, 80).await;
        assert!((1..=8).contains(&breaks), "the cache was broken {breaks} times");
        assert_eq!(rig.model.calls(), 0);
        assert!(rig.tokens().await < 32_000);
        let view = rig.session.view().await.unwrap();
        let masked = view.surface().iter().find(|node| node.rewrite == Some(Rewrite::Masked)).unwrap();
        let text = masked.item.message.text();
        assert!(
            text.starts_with("[Removed by the system: ") && text.ends_with(&format!("; seq {}]", masked.original)),
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_free_cache_nothing_is_masked_before_the_threshold() {
    let mut rig = Setup::sized(Api::OpenAi, 64_000).with(|settings| settings.prices.cached = 0.0).start().await;
    let turn = rig.turn("Build it.").await;
    assert_eq!(churn(&mut rig, &turn, 55).await, 0);
    assert_eq!(churn(&mut rig, &turn, 15).await, 1);
}

#[tokio::test(start_paused = true)]
async fn the_file_in_use_and_the_paths_outlive_masking_and_summaries() {
    for tool in ["read_file", "fetch_source"] {
        let mut rig = Setup::sized(Api::OpenAi, 32_000)
            .with(|settings| settings.read_tools = vec!["fetch_source".into()])
            .start()
            .await;
        let (turn, source) = (rig.turn("Fix it.").await, format!("fn main() {{}}{}", words(1000)));
        rig.use_tool(
            &turn,
            "glob",
            json!({}),
            &format!("/repo/src/net/socket.rs\n/repo/src/net/codec.rs{}", words(500)),
        )
        .await;
        rig.use_tool(&turn, tool, json!({ "path": "/repo/src/main.rs" }), &source).await;
        while !rig.has_compacted(1).await {
            let note = words(300);
            turn.append(foldlog::Message::assistant(note)).await.unwrap();
            let sent = rig.use_tool(&turn, "bash", json!({ "command": "make" }), &words(800)).await;
            assert!(sent.contains(&source) && sent.contains("net/socket.rs") && sent.contains("net/codec.rs"));
        }
        let sent = rig.step(&turn).await;
        assert!(sent.contains(&source) && sent.contains("net/codec.rs") && !sent.contains("\"glob\""));
    }
}

/// Source text whose lines are all its own.
fn source(name: &str, lines: usize) -> String {
    (0..lines).map(|line| format!("let {name}_{line} = compute({line});\n")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_view_that_a_later_one_repeats_is_masked_and_a_diff_is_kept() {
    let mut rig = Setup::sized(Api::OpenAi, 64_000).with(|settings| settings.prices.cached = 0.0).start().await;
    let (turn, path) = (rig.turn("Fix it.").await, json!({ "path": "/repo/src/main.rs" }));
    rig.use_tool(&turn, "read_file", path.clone(), &source("shared", 100)).await;
    rig.use_tool(&turn, "read_file", path, &(source("shared", 100) + &source("added", 5))).await;
    rig.use_tool(&turn, "bash", json!({ "command": "git diff src/lib.rs" }), &source("changed", 100)).await;
    rig.use_tool(&turn, "bash", json!({ "command": "make" }), &source("printed", 100)).await;
    churn(&mut rig, &turn, 70).await;
    let sent = rig.step(&turn).await;
    let counts = ["shared_50", "added_4", "changed_50", "printed_50"].map(|name| sent.matches(name).count());
    assert_eq!(counts, [1, 1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_file_too_large_for_the_working_set_stays_only_while_it_is_in_hand() {
    let mut rig = Setup::sized(Api::OpenAi, 64_000).with(|settings| settings.working_set_tokens = 4000).start().await;
    let turn = rig.turn("Fix it.").await;
    rig.use_tool(&turn, "read_file", json!({ "path": "/repo/src/main.rs" }), &source("large", 600)).await;
    for _ in 0..7 {
        rig.use_tool(&turn, "bash", json!({ "command": "make" }), &words(7000)).await;
    }
    let sent = rig.step(&turn).await;
    assert!(sent.contains("Removed by the system") && sent.contains("large_300"));
    churn(&mut rig, &turn, 40).await;
    assert!(!rig.step(&turn).await.contains("large_300"));
}

#[tokio::test(start_paused = true)]
async fn long_arguments_are_masked_and_short_ones_and_failures_stay() {
    let mut rig = Setup::sized(Api::OpenAi, 32_000).start().await;
    let turn = rig.turn("Post it.").await;
    let result = format!("{}\nerror: quota used up\n{}", words(200), words(200));
    rig.use_tool(
        &turn,
        "post",
        json!({ "channel": "releases", "body": format!("{} closing words", words(2000)) }),
        &result,
    )
    .await;
    churn(&mut rig, &turn, 40).await;
    let sent = rig.step(&turn).await;
    assert!(sent.contains("releases") && sent.contains("error: quota used up") && !sent.contains("closing words"));
    let batch = |event: &foldlog::Event| {
        matches!(event.kind, EventKind::Remedy(Remedy::Rewrote { messages: 2.., freed: 3000.., .. }))
    };
    assert!(rig.events().await.iter().any(batch));
}

#[tokio::test(start_paused = true)]
async fn plain_conversation_is_never_summarized_just_to_save_money() {
    let mut rig = Setup::sized(Api::OpenAi, 32_000).start().await;
    for _ in 0..60 {
        rig.chat(words(200), &words(200)).await;
    }
    assert_eq!(rig.model.calls(), 0);
}
