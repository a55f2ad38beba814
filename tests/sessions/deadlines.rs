//! No step waits long for a summarizer: one that hangs, is slow, or has a backlog to catch up on.

use std::{
    sync::{Arc, Barrier},
    time::Duration,
};

use foldlog::{
    Api, HookError, Hooks, Message, ProviderError, Summarizer, Summary, SummaryCall, SummaryError, Upcoming, Verdict,
    async_trait, provider::Profile,
};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::{
    provider::count,
    rig::{Model, Rig, Setup, marker, unavailable, until, words},
};

const DIGEST: &str = "digest built by code";

/// How long the step of a turn waited, and its request.
async fn timed_turn(rig: &mut Rig, tokens: usize) -> (Duration, String) {
    let text = rig.next_marked(20);
    let turn = rig.turn(text).await;
    let start = Instant::now();
    let sent = rig.step(&turn).await;
    let waited = start.elapsed();
    let reply = rig.next_marked(tokens);
    rig.reply(&turn, Message::assistant(reply)).await;
    turn.end().await.unwrap();
    (waited, sent)
}

async fn has_digest(rig: &Rig) -> bool {
    rig.surface().await.contains(DIGEST)
}

/// Never answers, and sends a keep-alive every half minute if it `beats`.
struct Stuck {
    beats: bool,
}

#[async_trait]
impl Summarizer for Stuck {
    fn profile(&self) -> Profile {
        Profile::new("fake", "model")
    }

    async fn summarize(&self, call: SummaryCall) -> Result<Summary, SummaryError> {
        loop {
            tokio::time::sleep(Duration::from_secs(30)).await;
            if self.beats {
                call.heartbeat();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hundred_sessions_wait_once_and_no_longer_than_the_deadline_for_a_stuck_summarizer() {
    for beats in [false, true] {
        let setup =
            Setup::sized(Api::OpenAi, 2000).no_model().builder(move |builder| builder.summarizer(Stuck { beats }));
        let rig = setup.start().await;
        let session = async |index| {
            let mut rig = rig.neighbour(&format!("s{index}")).await;
            let mut waits = Vec::new();
            for _ in 0..12 {
                waits.push(timed_turn(&mut rig, 400).await.0.as_secs());
            }
            waits.retain(|wait| *wait > 0);
            waits
        };
        assert_eq!(join_all((0..100).map(session)).await, vec![vec![120]; 100]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_models_summary_takes_the_digests_place_and_is_paid_for_once() {
    let mut rig = Rig::new().await;
    rig.model.script().delay = Duration::from_secs(280);
    rig.load(18, 540).await;
    let (waited, sent) = timed_turn(&mut rig, 10).await;
    assert!(waited.as_secs() == 120 && sent.contains(DIGEST));

    let summary = rig.session.settle().await.unwrap().summary;
    assert!(!summary.digest && !has_digest(&rig).await && summary.text.contains(&marker(1)));
    assert_eq!(rig.model.calls(), 1);
    rig.assert_none_dropped(rig.serial).await;
    foldlog::store::verify(&*rig.setup.store, rig.session.id()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_late_summary_catches_up_with_the_digests_that_followed() {
    let mut rig = Rig::new().await;
    rig.model.script().delay = Duration::from_secs(280);
    rig.load(18, 540).await;
    for _ in 0..16 {
        timed_turn(&mut rig, 1000).await;
    }
    assert!(rig.compactions().await > 1);
    let summary = rig.session.settle().await.unwrap().summary;
    assert!(!has_digest(&rig).await && summary.text.contains(&marker(1)));
    rig.assert_none_dropped(rig.serial).await;
}

#[tokio::test(start_paused = true)]
async fn the_backlog_of_an_outage_is_bounded_and_no_step_waits_for_it() {
    let mut rig = Setup::sized(Api::OpenAi, 4000).start().await;
    rig.model.fails(unavailable());
    for _ in 0..100 {
        timed_turn(&mut rig, 900).await;
    }
    tokio::time::advance(Duration::from_secs(3600)).await;
    rig.model.writes(|_| Ok(Summary::new(words(100))));
    rig.model.script().delay = Duration::from_secs(20);
    for _ in 0..5 {
        assert_eq!(timed_turn(&mut rig, 900).await.0, Duration::ZERO);
    }
    rig.session.settle().await;
    assert!(!has_digest(&rig).await);
    // The outage left over twenty windows of history.
    assert!((8..18).contains(&rig.model.script().answered.len()), "{}", rig.model.script().answered.len());
}

#[tokio::test(start_paused = true)]
async fn failing_calls_rest_the_summarizer_and_release_the_queue() {
    let mut setup = Setup::new(Api::OpenAi);
    setup.model.profile.concurrency = 2;
    let rig = setup.start().await;
    rig.model.fails(unavailable());
    rig.model.script().delay = Duration::from_secs(1);
    let session = async |index| {
        let mut rig = rig.neighbour(&format!("s{index}")).await;
        rig.load(18, 540).await;
        rig
    };
    let mut rigs = join_all((0..20).map(session)).await;
    let turns = join_all(rigs.iter_mut().map(|rig| timed_turn(rig, 10))).await;
    assert!(turns.iter().all(|(waited, sent)| waited.as_secs() <= 5 && sent.contains(DIGEST)));
    assert!(rig.model.calls() <= 8, "{} calls", rig.model.calls());
}

#[tokio::test(start_paused = true)]
async fn a_call_is_not_made_again_before_the_provider_allows() {
    for (asked, calls) in [(60, 2), (3600, 1)] {
        let mut rig = Rig::new().await;
        let start = Instant::now();
        let mut limit = ProviderError::classify(429, "Rate limit reached.");
        limit.retry_after = Some(Duration::from_secs(asked));
        rig.model.writes(
            move |call| if start.elapsed().as_secs() < asked { Err(limit.clone().into()) } else { Model::echo(call) },
        );
        rig.load(18, 540).await;
        let (waited, _) = timed_turn(&mut rig, 10).await;
        assert_eq!((rig.model.calls(), waited.as_secs()), (calls, if calls == 1 { 0 } else { asked }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_counter_that_panics_on_a_summary_costs_one_call() {
    for summary in ["poison".to_owned() + &words(100), words(400) + "poison"] {
        let counter =
            |text: &str| if text.contains("poison") { std::panic::resume_unwind(Box::new(())) } else { count(text) };
        let mut rig = Setup::new(Api::OpenAi).builder(move |builder| builder.counter(counter)).start().await;
        rig.model.says(summary);
        rig.load(18, 540).await;
        assert!(timed_turn(&mut rig, 10).await.1.contains(DIGEST));
        assert_eq!(rig.model.calls(), 1);
        until(async || rig.runtime.stats().restarts == 1).await;
    }
}

/// Blocks its thread until the test has got through.
#[derive(Clone)]
struct Blocks {
    entered: Arc<Barrier>,
    released: Arc<Barrier>,
}

impl Blocks {
    fn block(&self) {
        self.entered.wait();
        self.released.wait();
    }
}

#[async_trait]
impl Hooks for Blocks {
    async fn before(&self, _: &Upcoming) -> Result<Verdict, HookError> {
        self.block();
        Ok(Verdict::Proceed)
    }
}

#[async_trait]
impl Summarizer for Blocks {
    fn profile(&self) -> Profile {
        Profile::new("fake", "model")
    }

    async fn summarize(&self, _: SummaryCall) -> Result<Summary, SummaryError> {
        self.block();
        Ok(Summary::new(words(100)))
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn host_code_that_blocks_its_thread_stalls_no_other_session() {
    let blocks = Blocks { entered: Barrier::new(2).into(), released: Barrier::new(2).into() };
    let own = blocks.clone();
    let setup =
        Setup::new(Api::OpenAi).no_model().builder(move |builder| builder.hooks(own.clone()).summarizer(own.clone()));
    let mut rig = setup.start().await;
    let mut other = rig.neighbour("other").await;
    rig.load(18, 540).await;
    let blocked = tokio::spawn(async move { timed_turn(&mut rig, 10).await });
    for _hook_then_summarizer in 0..2 {
        blocks.entered.wait();
        // The timer runs on the one worker too, so a stall is seen from another thread.
        let (done, finished) = std::sync::mpsc::channel();
        tokio::spawn(async move {
            other.chat("Hello.", "Hi.").await;
            done.send(other).unwrap_or_default();
        });
        let outcome = finished.recv_timeout(Duration::from_secs(60));
        blocks.released.wait();
        other = outcome.expect("the other session was stalled");
    }
    blocked.await.unwrap();
}
