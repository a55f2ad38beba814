//! Input, cancellation and restarts in the middle of things.

use std::sync::Arc;

use foldlog::{Api, Error, EventKind, Message, Summary, SummaryError, event::TurnOutcome, store::SqliteStore};

use crate::rig::{FORMS, Model, Rig, Setup, marked, markers_in, never, until, words};

#[tokio::test(start_paused = true)]
async fn s25_input_during_a_compaction_arrives_once_and_in_order() {
    for fails in [false, true] {
        let mut rig = Rig::new().await;
        if fails {
            rig.model.fails(SummaryError::Empty);
        }
        rig.model.pause(true);
        rig.load(20, 500).await;
        let turn = rig.turn("First input.").await;
        let (session, model) = (rig.session.clone(), rig.model.clone());
        let meanwhile = async {
            model.called(1).await;
            session.steer("Second input.").await.unwrap();
            session.inject("Third input.").await.unwrap();
            assert!(session.status().await.unwrap().compacting);
            model.pause(false);
        };
        let (sent, ()) = tokio::join!(rig.step(&turn), meanwhile);
        let inputs = ["First input.", "Second input.", "Third input."];
        assert!(inputs.iter().all(|input| sent.matches(input).count() == 1));
        assert!(inputs.map(|input| sent.find(input)).is_sorted());
        // The request did not fit, so the digest stands in for a summary that failed.
        assert_eq!((rig.compactions().await, rig.failures().await.len()), (1, usize::from(fails)));
        assert_eq!(sent.contains("digest built by code"), fails);
    }
}

#[tokio::test(start_paused = true)]
async fn s26_a_cancel_returns_at_once_and_keeps_nothing() {
    for way in ["token", "session", "drop"] {
        let mut rig = Rig::new().await;
        // The span is too long for one call. The first piece is summarized, and the second never is.
        rig.model.script().provider.window = 4000;
        let model = rig.model.clone();
        rig.model.writes(move |_| {
            model.pause(true);
            Ok(Summary::new(format!("The first half.{}", words(100))))
        });
        rig.load(10, 500).await;
        let (before, cancel, session) = (rig.surface().await, never(), rig.session.clone());
        let token = cancel.clone();
        let compaction = tokio::spawn(async move { session.compact_now(&token).await });
        until(async || rig.model.calls() > 0 && rig.model.last_call().request.to_json().contains("The first half."))
            .await;
        match way {
            "token" => cancel.cancel(),
            "session" => rig.session.cancel().await,
            _ => compaction.abort(),
        }
        assert_eq!(compaction.await.ok(), (way != "drop").then_some(Err(Error::Cancelled)));
        assert!(rig.model.last_call().cancel.is_cancelled());
        assert!(!rig.session.status().await.unwrap().compacting);
        assert_eq!(
            (rig.surface().await, rig.count("compaction/summary").await, rig.failures().await.len()),
            (before, 0, 1)
        );
        assert!(!serde_json::to_string(&rig.events().await).unwrap().contains("The first half."));

        rig.model.writes(Model::echo);
        rig.model.pause(false);
        assert_eq!(markers_in(&rig.compact().await.summary.text), (0..9).collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_blocked_step_can_be_cancelled_and_taken_again() {
    let mut rig = Rig::new().await;
    rig.model.pause(true);
    rig.load(20, 500).await;
    let turn = rig.turn("Go on.").await;
    let cancel = async {
        rig.model.called(1).await;
        rig.session.cancel().await;
    };
    assert_eq!(tokio::join!(turn.pre_step(), cancel).0, Err(Error::Cancelled));
    rig.model.pause(false);
    assert_eq!(std::collections::BTreeSet::from_iter(markers_in(&rig.step(&turn).await)).len(), 20);
}

#[tokio::test]
async fn s28_a_reopened_session_sends_the_same_request() {
    let folder = tempfile::tempdir().unwrap();
    for (name, mut setup) in
        [("default", Setup::new(Api::Anthropic)), ("reference", Setup::new(Api::OpenAi).reference())]
    {
        setup.store = Arc::new(SqliteStore::open(folder.path().join(name)).await.unwrap());
        let mut rig = setup.start().await;
        rig.load(10, 500).await;
        rig.session.compact_region(0..=3, &never()).await.unwrap();
        rig.session.compact_region(1..=4, &never()).await.unwrap();
        rig.load(1, 10).await;
        let before = rig.step(&rig.session.resume_turn().await.unwrap()).await;
        assert_eq!(before.matches("<compacted-summary>").count(), 2);

        rig.reopen().await;
        assert_eq!(rig.step(&rig.session.resume_turn().await.unwrap()).await, before);
        assert_eq!((rig.model.calls(), rig.count("session/boundary").await), (2, 1));
        let originals: Vec<String> = (0..10).map(|number| marked(number, 500)).chain([marked(10, 10)]).collect();
        // The user's own messages may be quoted.
        assert!(originals[1..8].iter().step_by(2).all(|replaced| !before.contains(replaced)));
        let events = rig.events().await;
        let logged = events.iter().filter(|event| event.kind.name() == "message");
        assert_eq!(logged.map(|event| event.message().unwrap().1.text()).collect::<Vec<_>>(), originals);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_process_leaves_no_lock_and_its_request_is_kept() {
    let mut dead = Rig::new().await;
    dead.model.pause(true);
    dead.load(20, 500).await;
    let turn = dead.turn("The request.").await;
    let step = tokio::spawn(async move { turn.pre_step().await });
    dead.model.called(1).await;

    let mut setup = Setup::new(Api::OpenAi);
    setup.store = dead.setup.store.clone();
    let mut rig = setup.start().await;
    let status = rig.session.status().await.unwrap();
    assert!(!status.compacting && !status.in_turn);
    assert!(matches!(
        rig.events().await.last().unwrap().kind,
        EventKind::TurnEnd { outcome: TurnOutcome::Interrupted, .. }
    ));
    assert!(rig.step(&rig.session.resume_turn().await.unwrap()).await.contains("The request."));

    dead.model.pause(false);
    assert!(matches!(step.await.unwrap(), Err(Error::Store(_))));
    assert_eq!(rig.count("checkpoint").await, 1);
}

#[tokio::test(start_paused = true)]
async fn under_the_reference_an_automatic_compaction_needs_the_whole_surface_unchanged() {
    for automatic in [true, false] {
        let mut rig = Setup::new(Api::OpenAi).reference().start().await;
        rig.model.pause(true);
        rig.load(17, 500).await;
        let compact = async {
            match automatic {
                true => rig.turn("Go on.").await.compact_if_needed(foldlog::compaction::Need::Pressure, &never()).await,
                false => rig.session.compact_now(&never()).await,
            }
        };
        let meanwhile = async {
            rig.model.called(1).await;
            rig.session.inject("Added meanwhile.").await.unwrap();
            rig.model.pause(false);
        };
        assert_eq!(tokio::join!(compact, meanwhile).0.err(), automatic.then_some(Error::Changed));
        assert!(rig.surface().await.contains("Added meanwhile."));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_goes_before_the_words_that_it_did_not_see() {
    for api in FORMS {
        let mut rig = Setup::new(api).start().await;
        let (session, turn) = (rig.session.clone(), rig.turn("First.").await);
        let awaits_reply = async || session.status().await.unwrap().awaits_reply;
        rig.step(&turn).await;
        session.steer("Second.").await.unwrap();
        rig.reply(&turn, Message::assistant("To the first.")).await;
        assert!(awaits_reply().await);

        let request = rig.try_step(&turn).await.unwrap();
        let texts: Vec<_> = request.messages().iter().map(Message::text).collect();
        assert_eq!(texts, ["First.", "To the first.", "Second."]);
        session.inject("It is noon.").await.unwrap();
        rig.reply(&turn, Message::assistant("To the second.")).await;
        assert!(!awaits_reply().await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reopened_session_says_whether_there_is_something_to_resume() {
    let mut rig = Rig::new().await;
    rig.chat("Hello.", "Hello.").await;
    assert!(!rig.session.status().await.unwrap().awaits_reply);
    let turn = rig.turn("Look.").await;
    rig.use_tool(&turn, "look", serde_json::json!({}), "Nothing.").await;
    rig.reopen().await;
    assert!(rig.session.status().await.unwrap().awaits_reply);
}
