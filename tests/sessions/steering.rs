//! Pins, preview and undo.

use foldlog::{Api, Error, Message};
use serde_json::json;

use crate::rig::{FORMS, Rig, Setup, markers_in, words};

#[tokio::test(start_paused = true)]
async fn a_pin_is_in_every_request_once_until_it_is_unpinned() {
    for setup in [Setup::new(Api::OpenAi), Setup::new(Api::Anthropic), Setup::new(Api::OpenAi).reference()] {
        let mut rig = setup.with(|settings| settings.pruner = Some(Default::default())).start().await;
        let (turn, schema) = (rig.turn("Read the schema.").await, format!("The schema:{}", words(2100)));
        rig.use_tool(&turn, "look", json!({}), &schema).await;
        turn.end().await.unwrap();
        let result = rig.session.view().await.unwrap().surface().last().unwrap().seq;
        let pins = [
            rig.session.pin_text("Never push to main.").await.unwrap(),
            rig.session.pin_message(result).await.unwrap(),
        ];
        assert_eq!(rig.session.pin_text("Never push to main.").await, Ok(pins[0]));
        for round in 0..30 {
            let sent = rig.chat(words(500), "Done.").await;
            assert_eq!((sent.matches("Never push to main.").count(), sent.matches(&schema).count()), (1, 1));
            if round % 10 == 5 {
                rig.reopen().await;
            }
        }
        assert!(rig.compactions().await > 1);
        for pin in pins {
            rig.session.unpin(pin).await.unwrap();
            assert_eq!(rig.session.unpin(pin).await, Err(Error::UnknownPin(pin)));
        }
        let sent = rig.chat("More.", "Done.").await;
        assert!(!sent.contains("Never push") && !sent.contains("The schema:"));
    }
}

#[tokio::test(start_paused = true)]
async fn bad_pins_are_refused_and_change_nothing() {
    let rig = Rig::new().await;
    rig.session.pin_text(words(2000)).await.unwrap();
    let before = rig.events().await;
    assert!(matches!(
        rig.session.pin_text(words(600)).await,
        Err(Error::PinsTooLarge { tokens: 2600..2640, allowed: 2500, .. })
    ));
    assert_eq!(rig.session.pin_text(" ").await, Err(Error::EmptyText));
    assert_eq!(rig.session.pin_message(77).await, Err(Error::UnknownSeq(77)));
    assert_eq!(rig.events().await, before);
}

#[tokio::test(start_paused = true)]
async fn a_preview_says_what_a_compaction_then_does() {
    let mut rig = Rig::new().await;
    assert_eq!(rig.session.preview().await, Ok(None));
    rig.load(10, 500).await;
    let (events, tokens) = (rig.events().await, rig.tokens().await);
    let preview = rig.session.preview().await.unwrap().unwrap();
    assert_eq!((rig.events().await, rig.model.calls()), (events, 0));
    let summary = rig.compact().await.summary;
    assert_eq!((&preview.take, preview.take_tokens), (&summary.shadowed, summary.shadowed_tokens));
    assert!(rig.session.view().await.unwrap().surface()[1..].iter().map(|node| node.seq).eq(preview.keep));
    assert!((preview.saved_tokens - 100..preview.take_tokens).contains(&(tokens - rig.tokens().await)));

    // From now on, the summary is expected to be as long as the last.
    rig.load(10, 500).await;
    let tokens = rig.tokens().await;
    let preview = rig.session.preview().await.unwrap().unwrap();
    rig.compact().await;
    assert!((tokens - rig.tokens().await).abs_diff(preview.saved_tokens) < 100);
}

#[tokio::test(start_paused = true)]
async fn an_undo_keeps_later_messages_and_is_not_redone_while_the_request_fits() {
    for api in FORMS {
        let mut rig = Setup::new(api).start().await;
        assert_eq!(rig.session.undo(false).await, Err(Error::NothingToUndo));
        rig.load(16, 520).await;
        let before = rig.session.view().await.unwrap().surface().to_vec();
        rig.chat("The later request.", "The later reply.").await;
        let id = rig.session.view().await.unwrap().surface()[0].summary.as_ref().unwrap().compaction;
        assert_eq!(rig.session.undo(false).await, Ok(id));
        rig.reopen().await;
        assert!(rig.session.view().await.unwrap().surface().starts_with(&before));
        let sent = rig.chat("More.", "Done.").await;
        assert!(sent.contains("The later reply.") && !sent.contains("compacted-summary"));
        assert_eq!((rig.model.calls(), rig.session.undo(false).await), (1, Err(Error::NothingToUndo)));
        assert!(rig.chat(words(2000), "Done.").await.contains("compacted-summary"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_would_not_fit_needs_force_and_undos_stack() {
    let mut rig = Rig::new().await;
    for _ in 0..2 {
        rig.load(12, 500).await;
        rig.compact().await;
    }
    rig.session.undo(false).await.unwrap();
    let events = rig.events().await;
    assert!(matches!(rig.session.undo(false).await, Err(Error::UndoTooLarge { tokens: 12_000.., limit: 9275, .. })));
    assert_eq!(rig.events().await, events);
    rig.session.undo(true).await.unwrap();
    assert_eq!(markers_in(&rig.surface().await), (0..24).collect::<Vec<_>>());
    rig.chat(Message::user("Go on."), "Done.").await;
    assert_eq!(rig.refused, 0);
}
