//! Where history is cut, and how requests are repaired.

use foldlog::{Api, Message, Pruner, event::Rewrite};
use serde_json::{Value, json};

use crate::{
    provider::with_thinking,
    rig::{FORMS, Rig, Setup, calling, words},
};

#[tokio::test(start_paused = true)]
async fn s01_calls_stay_with_their_results() {
    for (api, kept) in FORMS.into_iter().flat_map(|api| (100..=4000).step_by(300).map(move |kept| (api, kept))) {
        let mut rig = Setup::new(api).with(|settings| settings.retain_tokens = Some(kept)).start().await;
        rig.load(10, 510).await;
        let turn = rig.turn("Look at all eight.").await;
        let ids: Vec<String> = (0..8).map(|index| format!("p{index}")).collect();
        turn.append(calling(api, &ids.iter().map(|id| (&**id, "look", json!({}))).collect::<Vec<_>>())).await.unwrap();
        let result = |id: &String| Message::tool_result(api, id, format!("The result of {id}.{}", words(395)));
        for id in &ids {
            turn.append(result(id)).await.unwrap();
        }
        let sent = rig.settled_step(&turn).await;
        assert_eq!((rig.compactions().await, rig.refused), (1, 0));
        assert!(ids.iter().all(|id| sent.matches(&format!("\"{id}\"")).count() == 2), "kept {kept}");
        // The provider would also accept the stand-in that is sent for a lost result.
        assert!(ids.iter().all(|id| sent.contains(&result(id).text())), "kept {kept}");
    }
}

#[tokio::test(start_paused = true)]
async fn s02_signed_reasoning_is_whole_or_left_out() {
    for masking in [true, false] {
        let mut rig = Setup::new(Api::Anthropic).with(|settings| settings.masking = masking).start().await;
        let (turn, mut with_blocks) = (rig.turn("Think hard.").await, 0);
        for step in 0..24 {
            // The provider checks each block against all that precedes it.
            let request = rig.try_step(&turn).await.unwrap();
            with_blocks += usize::from(request.to_json().contains("signature"));
            let (id, thinking) = (format!("c{step}"), rig.next_marked(300));
            rig.reply(&turn, with_thinking(&calling(rig.api, &[(&id, "look", json!({}))]), &request, &thinking)).await;
            turn.append(Message::tool_result(rig.api, &id, words(500))).await.unwrap();
        }
        assert!(rig.compactions().await > 0 || rig.count("replacement").await > 0);
        assert!(with_blocks >= 16, "thinking was sent in only {with_blocks} steps");
    }
}

#[tokio::test(start_paused = true)]
async fn s02_reasoning_that_must_come_back_stays_with_its_calls() {
    let mut rig = Rig::new().await;
    let (turn, mut latest) = (rig.turn("Think hard.").await, String::new());
    for step in 0..30 {
        assert!(rig.step(&turn).await.contains(&latest));
        let id = format!("c{step}");
        let mut reply: Value = serde_json::from_str(calling(rig.api, &[(&id, "look", json!({}))]).json()).unwrap();
        latest = rig.next_marked(300);
        reply["reasoning_content"] = latest.clone().into();
        rig.reply(&turn, Message::from_value(&reply).unwrap()).await;
        turn.append(Message::tool_result(rig.api, &id, words(500))).await.unwrap();
    }
    assert!(rig.compactions().await > 0);
}

#[tokio::test(start_paused = true)]
async fn s03_no_cut_is_inside_a_character() {
    for (letter, shift) in ["é", "語", "🦀"].into_iter().flat_map(|letter| (0..4).map(move |shift| (letter, shift)))
    {
        let text = "a".repeat(shift) + &letter.repeat(40_000);
        let pruned = Pruner::default().prune_text(&text).unwrap();
        let (head, tail) = pruned.split_once("\n\n[... tool result middle pruned ...]\n\n").unwrap();
        assert_eq!((head.chars().count(), tail.chars().count()), (4096, 1024));
        assert!(text.starts_with(head) && text.ends_with(tail));
        assert_eq!(Pruner::default().prune_text(&pruned), None);

        let mut rig = Setup::new(Api::OpenAi).builder(|builder| builder.counter(crate::provider::count)).start().await;
        let turn = rig.turn("Read it.").await;
        rig.use_tool(&turn, "look", json!({}), &text).await;
        let shortened = rig.try_step(&turn).await.unwrap().messages().last().unwrap().text();
        let (head, rest) = shortened.split_once("[Shortened").unwrap();
        let (head, tail) = (head.trim(), rest.split_once(']').unwrap().1.trim());
        assert!(!head.is_empty() && text.starts_with(head) && !tail.is_empty() && text.ends_with(tail));
    }
}

#[tokio::test(start_paused = true)]
async fn s04_one_long_turn_is_compacted_between_steps() {
    for setup in [
        Setup::new(Api::OpenAi).reference(),
        Setup::new(Api::Anthropic).with(|settings| settings.masking = false),
        Setup::new(Api::OpenAi),
    ] {
        let mut rig = setup.start().await;
        let turn = rig.turn("Do the whole job.").await;
        for _ in 0..30 {
            rig.use_tool(&turn, "look", json!({}), &words(500)).await;
        }
        rig.step(&turn).await;
        turn.end().await.unwrap();
        let masked =
            rig.session.view().await.unwrap().surface().iter().any(|node| node.rewrite == Some(Rewrite::Masked));
        assert!(rig.compactions().await > 0 || masked);
        assert_eq!(rig.refused, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_are_repaired_and_the_log_is_not() {
    for api in FORMS {
        let mut rig = Setup::new(api).start().await;
        let history = [
            Message::user("Start."),
            calling(api, &[("lost", "look", json!({})), ("late", "look", json!({}))]),
            Message::user("Are you there?"),
            Message::tool_result(api, "late", "the late result"),
            Message::tool_result(api, "stray", "the stray result"),
            calling(api, &[("same", "look", json!({}))]),
            Message::tool_result(api, "same", "the first"),
            calling(api, &[("same", "look", json!({}))]),
            Message::tool_result(api, "same", "the second"),
        ];
        for message in &history {
            rig.session.append(message.clone()).await.unwrap();
        }
        let sent = rig.chat("Go on.", "Done.").await;
        let order = ["the late result", "Interrupted", "Are you there?", "the stray result", "the first", "the second"];
        assert!(order.map(|text| sent.find(text).unwrap()).is_sorted());
        let events = rig.events().await;
        assert!(events.iter().filter_map(|event| Some(event.message()?.1)).take(history.len()).eq(&history));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_call_blocks_no_later_compaction() {
    let mut rig = Rig::new().await;
    let turn = rig.turn("Start.").await;
    rig.call(&turn, "look", json!({})).await;
    turn.end().await.unwrap();
    rig.load(17, 500).await;
    rig.chat("Go on.", "Done.").await;
    assert!(rig.tokens().await < 3000);
}
