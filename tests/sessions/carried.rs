//! What the model still knows after a compaction, whatever the summary says.

use foldlog::{Api, Message, Role};
use serde_json::json;

use crate::rig::{FORMS, Rig, Setup, never, overflow, words};

#[tokio::test(start_paused = true)]
async fn s21_standing_instructions_are_in_every_request_once() {
    for api in FORMS {
        let rules = format!("Project rules:{}", words(300));
        let mut rig =
            Setup::new(api).header(|header| header.system("You are careful.").instructions(&rules)).start().await;
        while !rig.has_compacted(4).await {
            let sent = rig.chat(words(500), "Done.").await;
            assert_eq!((sent.matches("You are careful.").count(), sent.matches(&rules).count()), (1, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn s22_the_todo_list_is_carried() {
    let list = |states: [&str; 5]| {
        let todos = states
            .iter()
            .enumerate()
            .map(|(index, state)| json!({ "content": format!("job {index}"), "status": state }));
        json!({ "todos": todos.collect::<Vec<_>>() })
    };
    for setup in [Setup::new(Api::OpenAi), Setup::new(Api::Anthropic).no_model()] {
        let mut rig = setup.start().await;
        for states in [
            ["completed", "completed", "in_progress", "pending", "pending"],
            ["completed", "completed", "completed", "in_progress", "pending"],
        ] {
            let turn = rig.turn("Plan it.").await;
            rig.use_tool(&turn, "TodoWrite", list(states), "ok").await;
            turn.end().await.unwrap();
            for _ in 0..2 {
                rig.load(6, 500).await;
                rig.compact().await;
                let sent = rig.chat("Go on.", "Done.").await;
                assert!(
                    states
                        .iter()
                        .enumerate()
                        .all(|(index, state)| sent.matches(&format!("[{state}] job {index}")).count() == 1)
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn s23_an_old_request_is_not_asked_again() {
    let mut rig = Rig::new().await;
    rig.model.says(format!("The user asked for A.{}", words(100)));
    rig.chat("Request A.", "Done.").await;
    rig.load(20, 380).await;
    let request = format!("Request B.{}", words(600));
    let turn = rig.turn(&*request).await;
    let sent = rig.settled_step(&turn).await;
    assert_eq!((sent.matches(&request).count(), sent.matches("Request A.</user-said>").count()), (1, 1));
    let messages = turn.pre_step().await.unwrap().messages().to_vec();
    assert_eq!(messages.last().unwrap().text(), request);
    assert!(messages[0].role() == Role::User && messages[0].text().starts_with("[Earlier history"));
}

#[tokio::test(start_paused = true)]
async fn the_current_request_and_its_steering_outlive_every_compaction() {
    for api in FORMS {
        let mut rig = Setup::new(api).with(|settings| settings.masking = false).start().await;
        let turn = rig.turn("Port the parser.").await;
        rig.use_tool(&turn, "look", json!({}), "ok").await;
        rig.session.steer("Keep the old names.").await.unwrap();
        rig.session.inject("The time is noon.").await.unwrap();
        while !rig.has_compacted(3).await {
            let sent = rig.use_tool(&turn, "look", json!({}), &words(700)).await;
            assert_eq!((sent.matches("Port the parser.").count(), sent.matches("Keep the old names.").count()), (1, 1));
        }
        assert!(!rig.step(&turn).await.contains("The time is noon."));
    }
}

#[tokio::test(start_paused = true)]
async fn s24_the_turn_goes_on() {
    for (history, is_rejected) in [(6600, false), (5500, true)] {
        let mut rig = Rig::new().await;
        rig.load(10, history / 10).await;
        let turn = rig.turn("Do six things.").await;
        for step in 1..=6 {
            if is_rejected && step == 4 {
                assert!((7000..7200).contains(&turn.pre_step().await.unwrap().tokens()));
                assert!(turn.request_error(&overflow()).await.unwrap().retry);
            }
            rig.use_tool(&turn, "look", json!({ "step": step }), &words(500)).await;
            rig.session.settle().await;
            let status = rig.session.status().await.unwrap();
            assert!(status.in_turn && status.awaits_reply, "after step {step}");
        }
        assert!(rig.compactions().await > 0);
        assert!(rig.step(&turn).await.contains("Do six things."));
        turn.append(Message::assistant("Done.")).await.unwrap();
        turn.end().await.unwrap();
        assert_eq!(rig.count("message").await, 10 + 1 + 12 + 1);

        rig.load(4, 500).await;
        assert!(rig.session.compact_command("", &never()).await.unwrap().compaction.is_some());
        let status = rig.session.status().await.unwrap();
        assert!(!status.in_turn && !status.awaits_reply);
        assert_eq!(rig.count("turn/start").await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn files_of_one_name_in_different_crates_are_each_listed() {
    let mut rig = Setup::sized(Api::OpenAi, 32_000).start().await;
    let turn = rig.turn("Find the crates.").await;
    let paths = ["crates/a/src/lib.rs", "crates/b/src/lib.rs"];
    rig.use_tool(&turn, "glob", json!({}), &paths.join("\n")).await;
    turn.end().await.unwrap();
    rig.load(6, 500).await;
    rig.compact().await;
    let sent = rig.surface().await;
    assert!(!sent.contains("glob"));
    assert_eq!(paths.map(|path| sent.matches(path).count()), [1, 1]);
}
