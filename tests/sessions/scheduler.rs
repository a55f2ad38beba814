//! Background summaries, and the queue that all sessions share.

use std::time::Duration;

use foldlog::{Api, Message, ProviderError, SummaryError, event::Remedy};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;

use crate::rig::{Model, Rig, Setup, never, until, words};

/// A session whose next step starts a summary, and is `blocked` on it or not.
async fn pressed(rig: &Rig, id: &str, blocked: bool) -> Rig {
    let mut session = rig.neighbour(id).await;
    session.load(16, 520).await;
    session.session.append(Message::user(words(if blocked { 1500 } else { 1 }))).await.unwrap();
    session
}

fn narrow(concurrency: usize) -> Setup {
    let mut setup = Setup::new(Api::OpenAi);
    setup.model.profile.concurrency = concurrency;
    setup
}

#[tokio::test(start_paused = true)]
async fn steps_go_on_while_a_summary_is_made_and_it_lands_between_two() {
    let mut rig = Rig::new().await;
    rig.model.pause(true);
    rig.load(16, 510).await;
    let turn = rig.turn("Go on.").await;
    for step in 0..5 {
        rig.use_tool(&turn, "look", json!({}), &format!("result {step}")).await;
    }
    assert!(rig.session.status().await.unwrap().compacting);
    rig.model.pause(false);
    tokio::time::advance(Duration::from_secs(1)).await;
    until(async || !rig.model.script().answered.is_empty()).await;
    tokio::time::advance(Duration::from_secs(1)).await;
    assert_eq!(rig.compactions().await, 0);
    let sent = rig.step(&turn).await;
    assert!(sent.contains("compacted-summary") && (0..5).all(|step| sent.contains(&format!("result {step}"))));
    assert_eq!((rig.model.calls(), rig.remedies(|remedy| *remedy == Remedy::Waited).await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_would_not_fit_adopts_the_summary_under_way() {
    let mut rig = Rig::new().await;
    rig.model.script().delay = Duration::from_secs(20);
    rig.load(16, 510).await;
    let turn = rig.turn("Go on.").await;
    rig.use_tool(&turn, "look", json!({}), &words(2000)).await;
    assert!(rig.step(&turn).await.contains(&words(2000)));
    assert_eq!((rig.model.calls(), rig.remedies(|remedy| *remedy == Remedy::Waited).await), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_background_summary_never_makes_a_requested_one_busy() {
    for by_model in [true, false] {
        let mut rig = Rig::new().await;
        rig.model.script().delay = Duration::from_secs(20);
        rig.load(16, 510).await;
        let turn = rig.turn("Go on.").await;
        let answer = if by_model {
            rig.ask(&turn, "compact_now", json!({})).await
        } else {
            rig.step(&turn).await;
            turn.end().await.unwrap();
            rig.session.compact_command("", &never()).await.unwrap().text
        };
        assert!(answer.starts_with("Compacted"), "{answer}");
        assert_eq!(rig.compactions().await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_are_capped_and_blocked_steps_go_first() {
    let rig = narrow(2).start().await;
    rig.model.script().delay = Duration::from_secs(10);
    let (start, mut steps) = (Instant::now(), Vec::new());
    for (index, blocked) in [false, false, false, false, true, true].into_iter().enumerate() {
        let mut session = pressed(&rig, &format!("s{index}"), blocked).await;
        steps.push(tokio::spawn(async move {
            let turn = session.session.resume_turn().await.unwrap();
            session.step(&turn).await;
            let waited = start.elapsed().as_secs();
            drop(turn);
            let mut events = session.session.subscribe(0);
            while events.next().await.unwrap().kind.name() != "checkpoint" {}
            waited
        }));
        until(async || rig.model.calls() + rig.runtime.stats().queued_summaries == index + 1).await;
    }
    assert_eq!(rig.model.calls(), 2);
    let waits: Vec<u64> = join_all(steps).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(waits, [0, 0, 0, 0, 20, 20]);
    let mut order: Vec<String> = rig.model.script().calls.iter().map(|call| call.session.to_string()).collect();
    order.chunks_mut(2).for_each(<[_]>::sort);
    assert_eq!(order, ["s0", "s1", "s4", "s5", "s2", "s3"]);
}

#[tokio::test(start_paused = true)]
async fn a_session_with_many_pieces_starves_no_other() {
    let mut rig = narrow(1).start().await;
    rig.model.script().delay = Duration::from_secs(10);
    rig.load(120, 500).await;
    let (mut small, model) = (pressed(&rig, "small", true).await, rig.model.clone());
    let later = async {
        model.called(1).await;
        small.chat("Go on.", "Done.").await
    };
    tokio::join!(rig.chat("Go on.", "Done."), later);
    assert!(rig.model.calls() > 7);
    assert_eq!(rig.model.script().calls[1].session.to_string(), "small");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_fails_no_step() {
    let rig = narrow(1).builder(|builder| builder.summary_queue(2)).start().await;
    rig.model.script().delay = Duration::from_secs(10);
    let mut sessions = join_all((0..8).map(async |index| pressed(&rig, &format!("s{index}"), true).await)).await;
    let sent = join_all(sessions.iter_mut().map(|session| session.chat("Go on.", "Done."))).await;
    assert_eq!((rig.model.calls(), sent.iter().filter(|sent| sent.contains("digest built by code")).count()), (3, 5));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_met_by_one_session_holds_back_all() {
    let rig = Rig::new().await;
    let (first, second) = (pressed(&rig, "first", false).await, pressed(&rig, "second", false).await);
    let (mut limit, start) = (ProviderError::classify(429, "Rate limit reached."), Instant::now());
    limit.retry_after = Some(Duration::from_secs(7));
    rig.model.writes(move |call| {
        if start.elapsed().as_secs() < 7 { Err(SummaryError::Provider(limit.clone())) } else { Model::echo(call) }
    });
    let later = async {
        rig.model.called(1).await;
        // The paused clock moves on only once the first call has had its refusal.
        tokio::time::sleep(Duration::from_secs(1)).await;
        second.compact().await
    };
    tokio::join!(first.compact(), later);
    assert_eq!((rig.model.calls(), start.elapsed().as_secs()), (3, 7));
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_of_a_day_holds_no_step_for_long() {
    let (mut rig, mut limit, start) =
        (Rig::new().await, ProviderError::classify(429, "Rate limit reached."), Instant::now());
    limit.retry_after = Some(Duration::from_secs(86_400));
    rig.model.fails(limit.into());
    rig.load(20, 500).await;
    assert!(rig.chat("Go on.", "Done.").await.contains("digest built by code"));
    assert!(start.elapsed() < Duration::from_secs(60));
}
