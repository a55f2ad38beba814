//! The promise that a request fits, and each rung of the ladder.

use std::time::Duration;

use foldlog::{Api, Error, Header, Message, Route, Summary, SummaryError, event::Remedy};
use serde_json::{Value, json};

use crate::rig::{FORMS, Rig, Setup, calling, image, marker, markers_in, route, unavailable, words};

#[tokio::test(start_paused = true)]
async fn s05_a_span_too_long_for_the_summarizer_goes_in_pieces() {
    // The summarizer's window is the route's, or a smaller one that only its refusals reveal.
    for (window, gives_figures) in [(10_000, true), (3000, true), (3000, false)] {
        let mut rig = Rig::new().await;
        rig.model.script().provider.window = window;
        rig.model.script().provider.gives_figures = gives_figures;
        rig.load(70, 500).await;
        rig.chat("Go on.", "Done.").await;
        assert!(rig.tokens().await < 8000);
        assert_eq!(rig.remedies(|remedy| matches!(remedy, Remedy::Pieces { .. })).await, 1);
        assert_eq!(std::collections::BTreeSet::from_iter(markers_in(&rig.surface().await)).len(), 70);
        rig.assert_none_dropped(70).await;
    }
}

#[tokio::test(start_paused = true)]
async fn s06_a_smaller_window_is_used_from_the_first_request() {
    let mut rig = Setup::new(Api::OpenAi)
        .header(|header| header.with_route(Route::new(Api::OpenAi, "fake", "large").window(100_000)))
        .start()
        .await;
    rig.load(60, 500).await;
    rig.session.set_header(Header::new(route(Api::OpenAi, 10_000))).await.unwrap();
    rig.chat("Hello.", "Hello.").await;
    assert_eq!((rig.refused, rig.compactions().await), (0, 1));
    assert_eq!(rig.session.status().await.unwrap().window, Some(10_000));
}

#[tokio::test(start_paused = true)]
async fn a_window_is_learnt_from_overflows_with_or_without_figures() {
    for (stated, gives_figures) in [(Some(100_000), true), (Some(100_000), false), (None, true), (None, false)] {
        let mut route = route(Api::OpenAi, 0).max_output(500);
        route.window = stated;
        let setup = Setup::sized(Api::OpenAi, 10_000).header(|header| header.with_route(route));
        let mut rig = setup.provider(|provider| provider.gives_figures = gives_figures).start().await;
        rig.load(60, 500).await;
        assert!(rig.chat("Go on.", "Done.").await.contains("Go on."));
        rig.assert_none_dropped(60).await;
        if gives_figures {
            rig.reopen().await;
            assert_eq!((rig.refused, rig.session.status().await.unwrap().window), (1, Some(10_000)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowded_window_is_found_however_little_the_provider_says() {
    // The window, the system prompt, the provider's density, and whether its refusals have figures.
    let cases = [(12_000, 10_500, 1.0, false), (12_000, 4000, 2.0, false), (1500, 300, 2.0, true)];
    for (window, system, density, gives_figures) in cases {
        let mut route = route(Api::OpenAi, window);
        route.window = None;
        let setup = Setup::sized(Api::OpenAi, window).header(|_| Header::new(route).system(words(system)));
        let setup = setup.provider(|provider| (provider.density, provider.gives_figures) = (density, gives_figures));
        let mut rig = setup.start().await;
        let turn = rig.turn("Read it.").await;
        turn.append(Message::assistant(words(window as usize * 2))).await.unwrap();
        for _ in 0..5 {
            assert!(rig.use_tool(&turn, "look", json!({}), &words(window as usize)).await.contains("Read it."));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_last_usage_puts_over_the_window_is_not_sent() {
    let setup = Setup::sized(Api::OpenAi, 3000).header(|header| header.system(words(1250)));
    let mut rig = setup.provider(|provider| provider.density = 2.0).start().await;
    let turn = rig.turn("Read it.").await;
    for _ in 0..20 {
        rig.use_tool(&turn, "look", json!({}), &words(10)).await;
        assert!(!turn.pre_step().await.unwrap().is_over());
    }
}

#[tokio::test(start_paused = true)]
async fn s07_a_result_larger_than_the_window_is_shortened_and_kept_whole_in_the_log() {
    for api in FORMS {
        let mut rig = Setup::new(api).start().await;
        rig.load(6, 500).await;
        let (turn, result) = (rig.turn("Read it.").await, format!("first{}last", words(50_000)));
        rig.use_tool(&turn, "look", json!({}), &result).await;
        let shown = rig.try_step(&turn).await.unwrap().messages().last().unwrap().text();
        assert!(shown.starts_with("first") && shown.ends_with("last") && shown.len() > 16_000);
        let seq = shown.split_once(" tokens in all; seq ").unwrap().1.split_once(']').unwrap().0;
        assert!(rig.session.read(seq.parse().unwrap(), 0, usize::MAX).await.unwrap().text.contains(&result));
        assert_eq!(rig.refused, 0);
    }
}

/// A reply with this many calls, and their results.
fn parallel(api: Api, calls: usize) -> Vec<Message> {
    let ids: Vec<String> = (0..calls).map(|index| format!("p{index}")).collect();
    let reply = calling(api, &ids.iter().map(|id| (&**id, "look", json!({}))).collect::<Vec<_>>());
    [reply].into_iter().chain(ids.iter().map(|id| Message::tool_result(api, id, words(400)))).collect()
}

#[tokio::test(start_paused = true)]
async fn oversized_items_of_every_kind_fit() {
    for api in FORMS {
        let user = |content: Value| Message::from_value(&json!({ "role": "user", "content": content })).unwrap();
        let kinds: [Vec<Message>; 6] = [
            parallel(api, 60),
            parallel(api, 900),
            vec![
                calling(api, &[("w", "write", json!({ "path": "a.txt", "text": words(30_000) }))]),
                Message::tool_result(api, "w", "ok"),
            ],
            vec![Message::user(words(30_000))],
            vec![user((0..40).map(|_| image(api, "AAAA")).collect())],
            vec![Message::assistant(words(30_000)), Message::user("And?")],
        ];
        for (kind, messages) in kinds.into_iter().enumerate() {
            let mut rig = Setup::new(api).start().await;
            let turn = rig.turn("The request.").await;
            for message in messages {
                turn.append(message).await.unwrap();
            }
            let sent = rig.step(&turn).await;
            assert!(sent.contains("by the system") && sent.contains("The request."), "kind {kind}");
            assert_eq!(rig.refused, 0, "kind {kind}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_markers_of_many_results_never_crowd_out_the_request() {
    for calls in [20, 45, 60, 200] {
        let mut rig = Setup::sized(Api::OpenAi, 3000).start().await;
        let (first, latest) = (rig.next_marked(400), rig.next_marked(400));
        let turn = rig.turn(&*first).await;
        rig.session.steer(&*latest).await.unwrap();
        for message in parallel(rig.api, calls) {
            turn.append(message).await.unwrap();
        }
        let sent = rig.step(&turn).await;
        assert!(sent.contains(&first) && sent.contains(&latest), "{calls} calls");
        assert_eq!(rig.remedies(|remedy| *remedy == Remedy::FoldedAll).await, usize::from(calls > 45));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unread_result_is_whole_if_history_can_make_room() {
    let mut rig = Setup::new(Api::OpenAi).with(|settings| settings.pruner = Some(Default::default())).start().await;
    rig.load(14, 500).await;
    let (turn, result) = (rig.turn("Read it.").await, words(7500));
    rig.use_tool(&turn, "look", json!({}), &result).await;
    assert!(rig.step(&turn).await.contains(&result));
    assert_eq!(rig.remedies(|remedy| *remedy == Remedy::Waited).await, 1);
}

#[tokio::test(start_paused = true)]
async fn s08_a_compaction_that_cannot_help_is_not_attempted() {
    let mut rig = Setup::new(Api::OpenAi).header(|header| header.system(words(8500))).start().await;
    let turn = rig.turn("Go.").await;
    for _ in 0..10 {
        rig.use_tool(&turn, "look", json!({}), &words(90)).await;
    }
    turn.end().await.unwrap();
    assert!(rig.model.calls() <= 3);
    assert_eq!((rig.remedies(|remedy| matches!(remedy, Remedy::CannotHelp { .. })).await, rig.refused), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn no_room_is_an_error_with_the_figures_and_no_summary_call() {
    let mut rig = Setup::new(Api::OpenAi).header(|header| header.system(words(9500))).start().await;
    rig.load(10, 500).await;
    let turn = rig.turn("Go.").await;
    assert!(matches!(
        turn.pre_step().await,
        Err(Error::NoRoom { window: Some(10_000), fixed: 9500..9520, max_output: 625, .. })
    ));
    assert_eq!(rig.model.calls(), 0);
    rig.session.set_header(Header::new(route(rig.api, 10_000))).await.unwrap();
    assert_eq!(markers_in(&rig.step(&turn).await).len(), 10);
}

#[tokio::test(start_paused = true)]
async fn s09_the_output_cap_is_kept_free() {
    let mut rig = Setup::sized(Api::OpenAi, 4096).start().await;
    for _ in 0..3 {
        rig.chat(words(25), &words(25)).await;
    }
    assert_eq!((rig.compactions().await, rig.model.calls()), (0, 0));

    let mut rig = Setup::new(Api::OpenAi)
        .header(|header| header.with_route(route(Api::OpenAi, 10_000).max_output(4000)))
        .start()
        .await;
    rig.load(13, 500).await;
    rig.chat("Go on.", "Done.").await;
    assert_eq!((rig.compactions().await, rig.refused), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failing_summarizer_is_rested_and_its_digest_is_made_good_later() {
    let mut rig = Rig::new().await;
    rig.model.fails(unavailable());
    for _ in 0..60 {
        // Past what a digest quotes of a reply.
        let (before, reply) = (rig.tokens().await, words(300) + " " + &rig.next_marked(100));
        let digests = rig.compactions().await;
        rig.chat("More.", &reply).await;
        assert!(rig.compactions().await == digests || before > 9200, "history left a request that fitted");
    }
    assert!(rig.model.calls() <= 12, "{} calls", rig.model.calls());
    assert!(rig.remedies(|remedy| *remedy == Remedy::Digest).await > 1);
    assert!(rig.remedies(|remedy| matches!(remedy, Remedy::BackedOff { .. })).await > 0);
    let surface = rig.surface().await;
    assert!(surface.contains("digest built by code") && !surface.contains(&marker(0)));

    rig.model.writes(crate::rig::Model::echo);
    tokio::time::advance(Duration::from_secs(601)).await;
    let digests = rig.compactions().await;
    while !rig.has_compacted(digests + 1).await {
        rig.chat("More.", &words(400)).await;
    }
    assert!(!rig.surface().await.contains("digest built by code"));
    assert_eq!(markers_in(&rig.surface().await).len(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_summary_that_was_cut_off_is_asked_for_again_shorter() {
    let mut rig = Rig::new().await;
    rig.model.writes(|call| match call.request.to_json().contains("much shorter") {
        true => Ok(Summary::new(words(100))),
        false => Err(SummaryError::Truncated),
    });
    rig.load(10, 500).await;
    assert!(!rig.compact().await.summary.digest);
    assert_eq!((rig.model.calls(), rig.remedies(|remedy| *remedy == Remedy::AskedShorter).await), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn with_no_model_the_digest_has_requests_files_commands_and_errors() {
    let mut rig = Setup::sized(Api::OpenAi, 20_000).with(|settings| settings.masking = false).no_model().start().await;
    let turn = rig.turn("Fix the parser.").await;
    rig.use_tool(&turn, "read_file", json!({ "path": "src/lexer.rs" }), &words(3000)).await;
    rig.use_tool(&turn, "edit", json!({ "file_path": "src/parser.rs" }), "ok").await;
    rig.use_tool(&turn, "bash", json!({ "command": "cargo test" }), "running\nerror: no field `span`").await;
    turn.end().await.unwrap();
    rig.chat("Thanks.", "Welcome.").await;
    let summary = rig.compact().await.summary;
    assert!(summary.digest);
    for fact in ["digest", "Fix the parser.", "src/lexer.rs", "src/parser.rs", "cargo test", "no field `span`"] {
        assert!(summary.text.contains(fact), "{fact} is not in {}", summary.text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_loses_its_images_before_its_words() {
    // The system prompt, the request's words, and the results that crowd in after it.
    for (system, length, results) in [(0, 3000, 0), (7000, 10, 60)] {
        let mut rig = Setup::sized(Api::OpenAi, 10_000).header(|header| header.system(words(system))).start().await;
        let text = format!("first{}last", words(length));
        let mut content = vec![json!({ "type": "text", "text": text })];
        content.extend(std::iter::repeat_n(image(Api::OpenAi, "AAAA"), 8));
        let turn = rig.turn(Message::from_value(&json!({ "role": "user", "content": content })).unwrap()).await;
        let ids: Vec<_> = (0..results).map(|index| format!("c{index}")).collect();
        if results > 0 {
            let calls: Vec<_> = ids.iter().map(|id| (id.as_str(), "look", json!({}))).collect();
            turn.append(calling(Api::OpenAi, &calls)).await.unwrap();
        }
        for id in &ids {
            turn.append(Message::tool_result(Api::OpenAi, id, words(300))).await.unwrap();
        }
        assert!(rig.step(&turn).await.contains(&text), "with {results} results");
    }
}
