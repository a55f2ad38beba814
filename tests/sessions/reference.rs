//! The `reference` preset's rules, with sizes that can be worked out by hand: a quarter of a text's length, and 8
//! for a message. The threshold is 8,000 and the tail 2,000.

use foldlog::{
    Api, Compaction, Error, Message, Pruner, Summary, SummaryError,
    error::RangeError,
    event::{Rewrite, Trigger},
};
use serde_json::json;

use crate::rig::{Rig, Setup, never, overflow, words};

fn setup() -> Setup {
    Setup::new(Api::OpenAi).reference()
}

fn with_pruner() -> Setup {
    setup().with(|settings| settings.pruner = Some(Pruner::default()))
}

async fn check_pressure(rig: &Rig) -> Result<Option<Compaction>, Error> {
    rig.session.resume_turn().await.unwrap().compact_if_needed(foldlog::compaction::Need::Pressure, &never()).await
}

/// Logs a request, a call and its result.
async fn look(rig: &mut Rig, result: &str) {
    let turn = rig.turn("Look.").await;
    let call = rig.call(&turn, "look", json!({})).await;
    turn.append(Message::tool_result(rig.api, &call.id, result)).await.unwrap();
    turn.end().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn pressure_begins_at_the_threshold_and_spares_the_shortest_tail_that_is_large_enough() {
    for (last, shadowed) in [(491, None), (492, Some(12))] {
        let rig = setup().start().await;
        for tokens in [492; 15].into_iter().chain([last]) {
            rig.session.append(Message::user(words(tokens))).await.unwrap();
        }
        assert_eq!(rig.tokens().await, 7508 + last as u64);
        let compaction = check_pressure(&rig).await.unwrap();
        assert_eq!(compaction.map(|compaction| compaction.summary.shadowed.len()), shadowed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_that_leaves_the_pressure_on_is_retried_and_then_reported() {
    for retries in 0..3 {
        let mut rig = setup().with(|settings| settings.compaction_retries = retries).start().await;
        // Each summary is smaller than the last, and the final message keeps the total over the threshold.
        let model = rig.model.clone();
        rig.model.writes(move |_| Ok(Summary::new(words(1300 - 100 * model.calls()))));
        rig.load(4, 500).await;
        rig.load(1, 7500).await;
        let outcome = check_pressure(&rig).await;
        let left = rig.tokens().await;
        assert!(
            matches!(outcome, Err(Error::StillOver { tokens, threshold: 8000, .. }) if tokens == left),
            "{outcome:?}"
        );
        assert_eq!(rig.compactions().await, 1 + u64::from(retries));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_ends_the_pressure_is_the_last() {
    let mut rig = setup().with(|settings| settings.compaction_retries = 5).start().await;
    let model = rig.model.clone();
    rig.model.writes(move |_| Ok(Summary::new(words(if model.calls() == 1 { 1200 } else { 100 }))));
    rig.load(4, 500).await;
    rig.load(1, 7500).await;
    assert_eq!(check_pressure(&rig).await.unwrap().unwrap().summary.text, words(100));
    assert_eq!(rig.model.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_range_that_cannot_be_compacted_is_named_and_nothing_is_logged() {
    let mut rig = setup().start().await;
    look(&mut rig, &words(1000)).await;
    let before = rig.events().await;
    for (start, end, expected) in [
        (0, 3, RangeError::OutOfBounds),
        (2, 0, RangeError::Reversed),
        (2, 2, RangeError::UnbalancedStart),
        (0, 1, RangeError::UnbalancedEnd),
    ] {
        assert_eq!(rig.session.compact_region(start..=end, &never()).await, Err(Error::Range(expected)));
    }
    assert_eq!(rig.events().await, before);
    assert_eq!(rig.session.compact_region(1..=2, &never()).await.unwrap().summary.shadowed.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn pruning_waits_for_pressure_and_can_make_a_summary_needless() {
    let mut rig = with_pruner().start().await;
    let (head, tail) = ("h".repeat(4096), "t".repeat(1024));
    look(&mut rig, &format!("{head}{}{tail}", words(4000))).await;
    assert_eq!(check_pressure(&rig).await, Ok(None));
    assert_eq!(rig.count("compaction/prune").await, 0);

    // A result of exactly the pruner's threshold stays whole.
    look(&mut rig, &"w".repeat(8192)).await;
    rig.load(2, 500).await;
    assert_eq!(check_pressure(&rig).await, Ok(None));
    let view = rig.session.view().await.unwrap();
    let pruned = view.surface().iter().filter(|node| node.rewrite == Some(Rewrite::Pruned));
    let texts: Vec<_> = pruned.map(|node| node.item.message.text()).collect();
    assert_eq!(texts, [format!("{head}\n\n[... tool result middle pruned ...]\n\n{tail}")]);
    assert_eq!((rig.count("compaction/prune").await, rig.model.calls()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_overflow_compacts_below_the_threshold_and_keeps_only_the_last_message() {
    let mut rig = setup().with(|settings| settings.max_overflow_retries = Some(1)).start().await;
    rig.load(6, 500).await;
    let turn = rig.turn("Go on.").await;
    let recovery = turn.request_error(&overflow()).await.unwrap();
    let compaction = recovery.compaction.unwrap();
    assert!(recovery.retry);
    assert_eq!((compaction.trigger, compaction.summary.shadowed.len()), (Trigger::Overflow, 6));

    rig.session.inject(words(1000)).await.unwrap();
    assert!(!turn.request_error(&overflow()).await.unwrap().retry);
    assert_eq!(rig.model.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_summary_an_overflow_is_retried_only_if_something_was_pruned() {
    for (setup, retry) in [(with_pruner(), true), (setup(), false)] {
        let mut rig = setup.start().await;
        rig.model.fails(SummaryError::Empty);
        look(&mut rig, &words(4000)).await;
        let recovery = rig.turn("Go on.").await.request_error(&overflow()).await.unwrap();
        assert_eq!((recovery.retry, recovery.error), (retry, Some(Error::Summary(SummaryError::Empty))));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_model_the_first_and_the_latest_requests_outlive_many_digests() {
    let mut rig = Setup::new(Api::OpenAi).reference().no_model().start().await;
    let goal = "Rename the parser in every crate of the workspace, keep the tests green, and never push to main.";
    rig.chat(goal, &words(1000)).await;
    for round in 0..4 {
        for number in 0..6 {
            rig.chat(format!("Request {number} of round {round}.{}", words(100)), &words(500)).await;
        }
        rig.compact().await;
    }
    let surface = rig.surface().await;
    assert!(surface.contains(goal) && surface.contains("Request 5 of round 3."), "{surface}");
    assert!(!surface.contains("Request 0 of round 0."), "there was room for every request");
}
