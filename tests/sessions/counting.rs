//! The meter, and what sets a compaction off.

use foldlog::{Api, Message, ProviderError, Summary, Usage, event::Remedy};
use serde_json::json;

use crate::{
    provider::count,
    rig::{FORMS, Rig, Setup, image, never, overflow, words},
};

#[tokio::test(start_paused = true)]
async fn s10_an_image_is_not_its_base64() {
    for api in FORMS {
        let mut sizes = Vec::new();
        for data in ["QUJD".repeat(10), "QUJD".repeat(1 << 20)] {
            let mut rig = Setup::new(api).start().await;
            let message =
                json!({ "role": "user", "content": [{ "type": "text", "text": words(20) }, image(api, &data)] });
            let turn = rig.turn(Message::from_value(&message).unwrap()).await;
            let request = rig.try_step(&turn).await.unwrap();
            assert_eq!((request.messages()[0].json(), rig.model.calls()), (&*message.to_string(), 0));
            sizes.push(request.tokens());
        }
        assert!(sizes[0] == sizes[1] && sizes[0] > 100);
    }
}

#[tokio::test(start_paused = true)]
async fn s11_usage_from_before_a_compaction_sets_off_no_other() {
    let mut rig = Rig::new().await;
    rig.model.writes(|_| Ok(Summary::new(words(200)).with_usage(Some(Usage::new(9000, 200)))));
    rig.load(16, 520).await;
    rig.chat("Go on.", "Done.").await;
    assert!(rig.prompt > 8000);
    let turn = rig.turn(words(10)).await;
    assert!(turn.pre_step().await.unwrap().tokens() < 3000);
    rig.session.settle().await;
    assert_eq!((rig.compactions().await, rig.model.calls()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn s12_cached_tokens_count_once() {
    let included =
        json!({ "prompt_tokens": 5000, "completion_tokens": 2, "prompt_tokens_details": { "cached_tokens": 4800 } });
    let beside = json!({ "input_tokens": 20, "cache_read_input_tokens": 8500, "output_tokens": 2 });
    for (usage, size, compactions) in [(included, 5000, 0), (beside, 8520, 1)] {
        let mut rig = Rig::new().await;
        rig.load(10, 490).await;
        let turn = rig.turn("Go on.").await;
        turn.pre_step().await.unwrap();
        turn.append_reply(Message::assistant("Done."), Usage::from_json(&usage)).await.unwrap();
        turn.end().await.unwrap();
        assert!(rig.tokens().await.abs_diff(size) < 20);
        rig.chat("More.", "Done.").await;
        assert_eq!(rig.compactions().await, compactions);
    }
}

#[tokio::test(start_paused = true)]
async fn s13_dense_scripts_are_calibrated() {
    let mut rig = Rig::new().await;
    for _ in 0..30 {
        let compactions = rig.compactions().await;
        rig.chat("我们今天继续讨论这个问题的解决方案和实现".repeat(30), "好的。").await;
        if rig.compactions().await > compactions {
            let view = rig.session.view().await.unwrap();
            assert!(view.surface()[1..].iter().map(|node| count(&node.item.message.text())).sum::<u64>() <= 3000);
        }
    }
    assert!(rig.compactions().await > 0);
    assert_eq!(rig.refused, 0);
}

#[tokio::test(start_paused = true)]
async fn a_denser_tokenizer_is_learnt_from_usage_or_from_a_refusal() {
    for (reports_usage, most_refusals) in [(true, 0), (false, 6)] {
        let setup = Setup::new(Api::OpenAi)
            .provider(|provider| (provider.density, provider.reports_usage) = (1.6, reports_usage));
        let mut rig = setup.start().await;
        for _ in 0..40 {
            let text = rig.next_marked(500);
            rig.chat(text, "Done.").await;
        }
        assert!(rig.refused <= most_refusals, "{} refusals", rig.refused);
        rig.assert_none_dropped(40).await;
    }
}

#[tokio::test(start_paused = true)]
async fn usage_of_zero_is_no_usage() {
    let mut rig = Rig::new().await;
    rig.load(10, 500).await;
    let turn = rig.turn("Go on.").await;
    let before = turn.pre_step().await.unwrap().tokens();
    turn.append_reply(Message::assistant("Done."), Some(Usage::default())).await.unwrap();
    assert!(rig.tokens().await > before);
    assert_eq!(rig.remedies(|_| true).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_truncates_is_reported_once_and_its_window_is_kept_to() {
    let mut rig = Rig::new().await;
    for _ in 0..14 {
        let turn = rig.turn(words(500)).await;
        rig.step(&turn).await;
        turn.append_reply(Message::assistant("Done."), Some(Usage::new(rig.prompt.min(2048), 2))).await.unwrap();
    }
    assert_eq!(rig.remedies(|remedy| matches!(remedy, Remedy::ServerTruncates { reported: 2048, .. })).await, 1);
    assert_eq!(rig.session.status().await.unwrap().window.map(|window| window / 1000), Some(2));
    assert!(rig.prompt <= 2048, "{}", rig.prompt);
}

#[tokio::test(start_paused = true)]
async fn s14_a_rate_limit_is_not_an_overflow() {
    let mut rig = Rig::new().await;
    rig.load(6, 500).await;
    let turn = rig.turn("Go on.").await;
    let before = rig.step(&turn).await;
    for body in ["Request too large: limit 30000 tokens per minute, requested 31000. Reduce the input tokens.", ""] {
        let error = ProviderError::classify(429, body);
        assert!(!error.overflow && !turn.request_error(&error).await.unwrap().retry);
    }
    assert_eq!((rig.step(&turn).await, rig.model.calls()), (before, 0));
}

#[tokio::test(start_paused = true)]
async fn s15_off_means_off() {
    for setup in [Setup::new(Api::OpenAi), Setup::new(Api::OpenAi).reference()] {
        let mut rig =
            setup.with(|settings| (settings.auto, settings.pruner) = (false, Some(Default::default()))).start().await;
        rig.load(14, 500).await;
        let (turn, result) = (rig.turn("Go on.").await, words(3000));
        rig.use_tool(&turn, "todo_write", json!({ "todos": [{ "content": "a", "status": "completed" }] }), &result)
            .await;
        rig.session.mark_safe_point().await.unwrap();
        assert!(turn.pre_step().await.unwrap().is_over());
        assert!(!turn.request_error(&overflow()).await.unwrap().retry);
        assert!(turn.pre_step().await.unwrap().to_json().contains(&result));
        assert_eq!((rig.model.calls(), rig.count("replacement").await), (0, 0));
        turn.end().await.unwrap();
        assert!(rig.session.compact_command("", &never()).await.unwrap().compaction.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn no_overflow_retries_turns_recovery_off() {
    let mut rig = Setup::new(Api::OpenAi).with(|settings| settings.max_overflow_retries = Some(0)).start().await;
    rig.load(10, 500).await;
    let turn = rig.turn("Go on.").await;
    assert!(!turn.request_error(&overflow()).await.unwrap().retry);
    assert_eq!(rig.model.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_overflow_that_was_a_passing_fault_is_forgotten() {
    let mut rig = Setup::sized(Api::OpenAi, 128_000).start().await;
    let session = rig.session.clone();
    let window = async || session.status().await.unwrap().window.unwrap();
    let refusal = ProviderError::classify(400, "context length exceeded");
    rig.load(4, 500).await;

    // The retry is accepted, and the guess runs out. It lasts longer when it has to be made again.
    let turn = rig.turn("Go on.").await;
    for replies in [8, 64] {
        rig.step(&turn).await;
        assert!(turn.request_error(&refusal).await.unwrap().retry);
        for _ in 0..replies {
            assert!(window().await < 20_000);
            rig.use_tool(&turn, "look", json!({}), &words(200)).await;
        }
        assert_eq!(window().await, 128_000);
    }

    // No retry is accepted.
    while turn.request_error(&refusal).await.unwrap().retry {}
    turn.end().await.unwrap();
    assert_eq!(window().await, 128_000);
}
