//! Prices, and the cache's lifetime.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use foldlog::{Api, Message, Request, Route, Settings, Usage, settings::LongPrompt};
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
        ["prices.cacheWrite = 0.5", "prices.longPrompt = { above = 9, input = 0, output = 1 }", "keepWarm = true"]
    {
        let key = bad.split(' ').next().unwrap();
        assert!(Settings::from_toml(bad).unwrap_err().to_string().contains(key), "{bad}");
    }
}

#[test]
fn settings_override_the_catalogue_key_by_key() {
    let route = Route::new(Api::Anthropic, "anthropic", "claude-opus-5-5");
    let facts = |settings: &str| Settings::from_toml(settings).unwrap().model(&route);
    let read_and_reply = |settings| {
        let tariff = facts(settings).tariff;
        [tariff.cost(usage(1000, 1000, 0, 0)), tariff.cost(Usage::new(0, 1000))].map(f64::round)
    };
    assert_eq!(read_and_reply("prices.output = 8"), [50.0, 8000.0]);
    assert_eq!(read_and_reply("prices.cached = 0.1"), [100.0, 5000.0]);
    assert_eq!(read_and_reply("prices.input = 2"), [100.0, 10_000.0]);

    let dollars = |settings| facts(settings).tariff.dollars(facts(settings).tariff.cost(Usage::new(1_000_000, 0)));
    assert_eq!(["", "prices.input = 2", "prices.dollarsPerMillion = 3"].map(dollars), [4.0, 4.0, 3.0].map(Some));

    let own = facts(r#"modelPolicies = [{ provider = "anthropic", model = "claude-opus-5-5", window = 400000 }]"#);
    assert_eq!((own.window, own.max_output), (Some(400_000), Some(128_000)));
}

#[test]
fn a_limit_on_the_prompt_leaves_the_reply_its_own_room() {
    let window = |model| Settings::default().model(&Route::new(Api::OpenAi, "any", model).max_output(100_000)).window;
    assert_eq!(["gpt-5", "claude-sonnet-4-6", "local"].map(window), [Some(372_000), Some(1_000_000), None]);
}

#[test]
fn the_catalogue_has_the_default_model_of_each_pinned_client() {
    let Some(shared) = std::env::var_os("FOLDLOG_SHARED") else {
        return crate::common::left_out("the clients' default models, as FOLDLOG_SHARED is not set");
    };
    // The other clients were recorded with a model that was named for them.
    for client in ["claude", "codex", "codex-openai"] {
        let path = std::path::Path::new(&shared).join(format!("clients/recorded/{client}.jsonl"));
        let requests = std::fs::read_to_string(path).unwrap();
        let request: serde_json::Value = serde_json::from_str(requests.lines().last().unwrap()).unwrap();
        let model = request["body"]["model"].as_str().unwrap();
        let facts = Settings::default().model(&Route::new(Api::OpenAi, "any", model));
        assert!(facts.is_listed, "{client} uses {model}: run scripts/catalogue.py");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_is_not_taken_for_cold_within_the_lifetime_that_the_request_asks_for() {
    let fields = [("prompt_cache_retention", json!("24h")), ("prompt_cache_options", json!({ "ttl": "12h" }))];
    for ((name, value), (hours, is_masked)) in fields.into_iter().zip([(25, true), (11, false)]) {
        let change = |setup: Setup| {
            setup.header(|header| header.field(name, value).unwrap()).with(|it| it.prices.cache_seconds = Some(600))
        };
        let (mut rig, clock) = timed(Api::OpenAi, change).await;
        work(&mut rig, |prompt| Usage::new(prompt, 1)).await;
        clock.store(hours * 60 * MINUTE, Ordering::Relaxed);
        assert_eq!(!rig.chat("And now?", "Done.").await.contains(&marker(0)), is_masked, "{name}");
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
async fn a_session_whose_pauses_have_cost_enough_is_cached_for_an_hour() {
    for (minutes, hour_cache, lasts) in [(1, true, false), (20, true, true), (20, false, false), (90, true, false)] {
        let (mut rig, clock) = timed(Api::Anthropic, |setup| setup.with(|it| it.hour_cache = hour_cache)).await;
        for pause in 0..3 {
            clock.store(pause * minutes * MINUTE, Ordering::Relaxed);
            let turn = rig.turn("Go on.").await;
            rig.step(&turn).await;
            turn.append_reply(foldlog::Message::assistant("Done."), Some(usage(20 + pause * 9, 0, 20, 0)))
                .await
                .unwrap();
            turn.end().await.unwrap();
        }
        assert_eq!(rig.chat("And now?", "Done.").await.contains(r#""ttl":"1h""#), lasts, "{minutes} minutes");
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
