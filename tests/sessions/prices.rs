//! Prices, the cache's lifetime, and keeping it warm.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use foldlog::{Api, LongPrompt, Message, Purpose, Request, Route, Settings, Usage};
use serde_json::json;

use crate::rig::{Rig, Setup, marker, words};

const MINUTE: u64 = 60_000;

/// A session in a window of 200,000, and its clock.
async fn timed(api: Api, change: impl FnOnce(Setup) -> Setup) -> (Rig, Arc<AtomicU64>) {
    let clock = Arc::new(AtomicU64::new(0));
    let read = clock.clone();
    let setup = Setup::sized(api, 200_000).builder(move |builder| {
        let read = read.clone();
        builder.clock(move || read.load(Ordering::Relaxed))
    });
    (change(setup).start().await, clock)
}

fn usage(prompt: u64, cached: u64, written: u64, for_an_hour: u64) -> Usage {
    let mut usage = Usage::new(prompt, 0);
    (usage.cached_tokens, usage.cache_write_tokens, usage.hour_cache_write_tokens) = (cached, written, for_an_hour);
    usage
}

/// A turn with too little tool output for masking to pay. Returns its last request.
async fn work(rig: &mut Rig, last_usage: fn(u64) -> Usage) -> Request {
    let turn = rig.turn("Build it.").await;
    for _ in 0..5 {
        let output = rig.next_marked(3000);
        rig.use_tool(&turn, "bash", json!({ "command": "make" }), &output).await;
    }
    let request = rig.try_step(&turn).await.unwrap();
    turn.append_reply(Message::assistant("Built."), Some(last_usage(rig.prompt))).await.unwrap();
    turn.end().await.unwrap();
    request
}

/// One step, whose prompt is all the user's own words. Returns its request.
async fn talk(rig: &mut Rig) -> Request {
    let turn = rig.turn(words(20_000)).await;
    let request = rig.try_step(&turn).await.unwrap();
    rig.reply(&turn, Message::assistant("Read.")).await;
    turn.end().await.unwrap();
    request
}

fn keeping_warm(setup: Setup) -> Setup {
    setup.with(|settings| settings.keep_warm = true)
}

#[test]
fn a_call_costs_what_its_model_does_unless_the_settings_say_otherwise() {
    let cost = |settings: &str, api, model, usage| {
        Settings::from_toml(settings).unwrap().tariff(&Route::new(api, "any", model)).cost(usage).round()
    };
    let mixed = usage(4000, 1000, 2000, 1000);
    assert_eq!(cost("", Api::Anthropic, "new-model", mixed), 1000.0 + 100.0 + 1250.0 + 2000.0);
    assert_eq!(cost("", Api::OpenAi, "anthropic/claude-opus-5.5", mixed), 1000.0 + 50.0 + 1250.0 + 2000.0);
    assert_eq!(cost("", Api::OpenAi, "local", usage(2000, 1000, 1000, 0)), 1100.0);
    assert_eq!(cost("", Api::Responses, "gpt-5.4", Usage::new(272_000, 100)), 272_600.0);
    assert_eq!(cost("", Api::Responses, "gpt-5.4", Usage::new(300_000, 100)), 600_900.0);
    let own = "prices = { input = 4, cached = 1, output = 20, hourCacheWrite = 6 }";
    assert_eq!(cost(own, Api::Anthropic, "claude-opus-5-5", mixed), 4000.0 + 1000.0 + 5000.0 + 6000.0);

    for bad in
        ["prices.cacheWrite = 0.5", "prices.longPrompt = { above = 9, input = 0, output = 1 }", "keepWarmBudget = 2"]
    {
        let key = bad.split(' ').next().unwrap();
        assert!(Settings::from_toml(bad).unwrap_err().to_string().contains(key), "{bad}");
    }
}

#[tokio::test(start_paused = true)]
async fn old_results_are_masked_as_soon_as_the_cache_is_cold() {
    let brief: fn(u64) -> Usage = |prompt| usage(prompt, prompt - 100, 100, 0);
    let lasting: fn(u64) -> Usage = |prompt| usage(prompt, prompt - 100, 100, 100);
    let cases = [
        (Api::Anthropic, brief, 4, false),
        (Api::Anthropic, brief, 6, true),
        (Api::Anthropic, lasting, 50, false),
        (Api::Anthropic, lasting, 70, true),
        // Nothing is known of this server's cache.
        (Api::OpenAi, brief, 1000, false),
    ];
    for (api, last_usage, minutes, is_masked) in cases {
        let (mut rig, clock) = timed(api, |setup| setup).await;
        work(&mut rig, last_usage).await;
        // The log has the times, so another process knows them too.
        rig.reopen().await;
        clock.store(minutes * MINUTE, Ordering::Relaxed);
        let sent = rig.chat("And now?", "Done.").await;
        assert_eq!(!sent.contains(&marker(0)), is_masked, "{api:?} after {minutes} minutes");
    }
}

#[tokio::test(start_paused = true)]
async fn masking_keeps_a_prompt_under_higher_prices() {
    let tier =
        |setup: Setup| setup.with(|settings| settings.prices.long_prompt = Some(LongPrompt::new(40_000, 5.0, 5.0)));
    // With reads this cheap, nothing else would be a reason to mask.
    let (mut rig, _) = timed(Api::OpenAi, |setup| tier(setup).with(|settings| settings.prices.cached = 0.001)).await;
    let turn = rig.turn("Build it.").await;
    for _ in 0..30 {
        rig.use_tool(&turn, "bash", json!({ "command": "make" }), &words(3000)).await;
        assert!(rig.prompt <= 40_100, "{}", rig.prompt);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_system_prompt_is_cached_for_an_hour() {
    for (system, hour_cache, hour_marks) in [(8000, true, 1), (8000, false, 0), (2000, true, 0)] {
        let change = |setup: Setup| {
            setup.header(|header| header.system(words(system))).with(|settings| settings.hour_cache = hour_cache)
        };
        let (mut rig, _) = timed(Api::Anthropic, change).await;
        let sent = rig.chat("Hello.", "Hello.").await;
        assert_eq!(sent.matches("cache_control").count(), 2);
        assert_eq!(sent.matches(r#""ttl":"1h""#).count(), hour_marks);
        assert_eq!(rig.body["system"].to_string().matches(r#""ttl":"1h""#).count(), hour_marks);
    }
}

#[tokio::test(start_paused = true)]
async fn keep_warm_repeats_the_step_until_its_budget_is_spent_and_is_on_the_bill() {
    // Losing the cache costs as much as 11.5 calls.
    for (budget, expected) in [(1.0, 8), (0.3, 3)] {
        let change = |setup| keeping_warm(setup).with(|settings| settings.keep_warm_budget = budget);
        let (mut rig, _) = timed(Api::Anthropic, change).await;
        let step = talk(&mut rig).await;
        let mut calls = 0;
        while let Some(call) = rig.session.keep_warm(&step).await.unwrap() {
            assert_eq!(call.every, Duration::from_secs(285));
            assert_eq!(call.request.to_json(), step.to_json().replace(r#""max_tokens":12500"#, r#""max_tokens":1"#));
            rig.session.record_keep_warm(usage(20_000, 20_000, 0, 0)).await.unwrap();
            calls += 1;
        }
        assert_eq!(calls, expected);
        let view = rig.session.view().await.unwrap();
        let charge = view.bill().charges().iter().find(|charge| charge.purpose == Purpose::KeepWarm).unwrap();
        assert_eq!(charge.usage.cached_tokens, 20_000 * expected);

        let step = talk(&mut rig).await;
        assert!(rig.session.keep_warm(&step).await.unwrap().is_some(), "each pause has its own budget");
    }
}

#[tokio::test(start_paused = true)]
async fn keep_warm_offers_no_call_that_would_not_pay() {
    let thinking = json!({ "type": "enabled", "budget_tokens": 10_000 });
    type Change<'a> = &'a dyn Fn(Setup) -> Setup;
    let setups: [(&str, Api, Change); 5] = [
        ("it is off", Api::Anthropic, &|setup| setup),
        ("no lifetime is known", Api::OpenAi, &keeping_warm),
        ("nothing is cached", Api::Anthropic, &|setup| {
            keeping_warm(setup).with(|settings| settings.cache_marks = false)
        }),
        ("most of it lasts an hour", Api::Anthropic, &|setup| {
            keeping_warm(setup).header(|header| header.system(words(60_000)))
        }),
        ("the model may think at length", Api::Anthropic, &|setup| {
            keeping_warm(setup).header(|header| header.field("thinking", thinking.clone()).unwrap())
        }),
    ];
    for (reason, api, change) in setups {
        let (mut rig, _) = timed(api, change).await;
        let step = talk(&mut rig).await;
        assert!(rig.session.keep_warm(&step).await.unwrap().is_none(), "{reason}");
    }

    let (mut rig, _) = timed(Api::Anthropic, keeping_warm).await;
    let step = talk(&mut rig).await;
    rig.session.record_keep_warm(usage(20_000, 0, 20_000, 0)).await.unwrap();
    assert!(rig.session.keep_warm(&step).await.unwrap().is_none(), "the last call missed the cache");
    let step = talk(&mut rig).await;
    rig.session.pin_text("Be brief.").await.unwrap();
    assert!(rig.session.keep_warm(&step).await.unwrap().is_none(), "the next step begins otherwise");
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_was_kept_warm_is_not_taken_for_cold() {
    let (mut rig, clock) = timed(Api::Anthropic, keeping_warm).await;
    work(&mut rig, |prompt| Usage::new(prompt, 1)).await;
    clock.store(4 * MINUTE, Ordering::Relaxed);
    rig.session.record_keep_warm(usage(15_000, 15_000, 0, 0)).await.unwrap();
    clock.store(8 * MINUTE, Ordering::Relaxed);
    assert!(rig.chat("And now?", "Done.").await.contains(&marker(0)));
}
