//! What a run does for its host.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{Json, http::StatusCode};
use foldlog::{Agent, Api, Error, History, Message, Tool, Update, agent::RunError, provider::Client};
use serde_json::{Value, json};
use tokio::{sync::Barrier, time::Instant};

use crate::{
    model::{BYTES_PER_TOKEN, Ids, Model, Said, event_stream},
    support::*,
};

const BEGUN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Deleting\"}}],\"usage\":{\"prompt_tokens\":70}}\n\n";
const ENDED: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

#[tokio::test]
async fn work_of_several_windows_is_done_with_recall_and_billed_as_the_model_counted() {
    const WINDOW: usize = 8000;
    for api in APIS {
        let model = Model::start().await;
        model.set_window(WINDOW);
        let mut steps = 0;
        model.set_mind(Ids::Counted, move |seen| {
            steps += usize::from(!seen.is_summary());
            let calls = match steps {
                _ if seen.is_summary() => vec![],
                ..=20 => vec!["read"],
                21 => vec!["recall_search"],
                _ => vec![],
            };
            Ok(Said { text: "On it goes. ".repeat(20), thought: Some("Hm.".into()), calls })
        });
        let file = "a needle lies under the quiet stone bridge\n".repeat(100);
        let agent = Agent::new(Client::new(api, &model.url).unwrap(), "m").tool(read(file));
        let runtime = builder().summarizer(agent.clone()).start().await.unwrap();
        let session = runtime.session("chat").await.unwrap();
        let all = updates(session.run(&agent, "Read the files.").await.unwrap()).await;

        assert!(all.iter().all(Result::is_ok), "{api:?}: {:?}", all.last());
        assert_eq!(text_of(&all), "On it goes. ".repeat(20 * 22), "{api:?}");
        let is_found = |update: &_| matches!(update, Ok(Update::Result(call, Ok(text))) if call.name == "recall_search" && text.contains("needle"));
        assert!(all.iter().any(is_found), "{api:?}");
        assert!(api == Api::Responses || all.iter().any(|update| matches!(update, Ok(Update::Thinking(_)))), "{api:?}");
        session.settle().await;
        let counted = model
            .seen()
            .iter()
            .map(|seen| seen.text.len() / BYTES_PER_TOKEN)
            .filter(|size| *size <= WINDOW)
            .sum::<usize>();
        assert_eq!(session.view().await.unwrap().bill().total().prompt_tokens as usize, counted, "{api:?}");
        assert!(!session.status().await.unwrap().in_turn && model.malformed() == 0);
    }
}

#[tokio::test]
async fn the_readmes_example_runs() {
    let source = include_str!("../../examples/agent.rs").split_once("\n\n").unwrap().1;
    assert!(include_str!("../../README.md").contains(source) && source.lines().count() <= 25);
    let model = Model::start().await;
    model.say("Looking. ", &["read"]);
    model.say("Only the docs.", &[]);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("NOTES.md"), "Write the docs.").unwrap();
    let mut command = tokio::process::Command::new(crate::example::built("agent"));
    command.env_clear().env("OPENAI_BASE_URL", &model.url).env("OPENAI_API_KEY", "made-up").current_dir(&folder);
    let output = command.output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "Looking. [read]\nOnly the docs.");
    assert!(model.last().text.contains("Write the docs."));
    // The catalogue's cap, and not a sixteenth of a window that nobody gave.
    assert!(model.last().body["max_completion_tokens"].as_u64() > Some(50_000));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_and_a_cut_stream_are_retried_and_billed_once() {
    let (model, agent, session) = direct(Api::OpenAi).await;
    model.respond((StatusCode::TOO_MANY_REQUESTS, "Rate limit reached. Please try again in 7s."));
    drop(model.respond_slowly(BEGUN));
    model.say("Done.", &[]);
    let start = Instant::now();
    let all = updates(session.run(&agent, "Go.").await.unwrap()).await;
    assert_eq!(all.iter().filter(|update| matches!(update, Ok(Update::Retry(..)))).count(), 2);
    assert!(start.elapsed() >= Duration::from_secs(7));
    let billed = session.view().await.unwrap().bill().total().prompt_tokens as usize;
    assert_eq!(billed, 70 + model.last().text.len() / BYTES_PER_TOKEN);
    assert!(!model.last().text.contains("Deleting"));
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_lasts_and_a_model_that_never_ends_leave_a_turn_to_resume() {
    let (model, agent, session) = direct(Api::OpenAi).await;
    let agent = agent.tool(read("A file.".into())).most_steps(3);
    model.respond(StatusCode::UNAUTHORIZED);
    assert!(matches!(session.run(&agent, "Go.").await.unwrap().answer().await, Err(RunError::Model(_))));
    assert_eq!(session.resume(&agent).await.unwrap().answer().await.unwrap_err(), RunError::TooManySteps(3));
    model.say("Done.", &[]);
    assert_eq!(session.resume(&agent).await.unwrap().answer().await.unwrap().1.message.text(), "Done.");
    assert_eq!(model.last().text.matches("Go.").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_dropped_keeps_its_words_and_is_not_taken_up_again() {
    let (model, agent, session) = direct(Api::OpenAi).await;
    let upstream = model.respond_slowly(BEGUN);
    let mut run = session.run(&agent, "Delete the database.").await.unwrap();
    assert!(matches!(run.next().await, Some(Ok(Update::Text(_)))));
    assert_eq!(session.run(&agent, "Another.").await.unwrap_err(), Error::Busy);
    let controls = run.controls();
    drop(run);
    upstream.closed().await;
    controls.pause().await;
    let view = session.view().await.unwrap();
    assert!(!view.status().awaits_reply && view.request().unwrap().to_json().contains("Deleting"));
    assert_eq!(view.bill().total().prompt_tokens, 70);
}

#[tokio::test(start_paused = true)]
async fn words_that_come_during_the_last_reply_are_answered_and_later_ones_are_refused() {
    let (model, agent, session) = direct(Api::OpenAi).await;
    let upstream = model.respond_slowly(BEGUN);
    model.say("That too.", &[]);
    let mut run = session.run(&agent, "Go.").await.unwrap();
    run.next().await;
    let controls = run.controls();
    controls.steer("And this.").await.unwrap();
    upstream.send(ENDED).unwrap();
    assert_eq!(run.answer().await.unwrap().1.message.text(), "That too.");
    assert_eq!(controls.steer("Late.").await, Err(Error::TurnEnded));
}

#[tokio::test(start_paused = true)]
async fn a_paused_reply_goes_on_and_a_cut_call_is_not_run() {
    let (model, agent, session) = direct(Api::Anthropic).await;
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let shell = Tool::new("shell", "Runs it.", json!({}), move |_: Value| {
        counter.fetch_add(1, Ordering::Relaxed);
        async { Ok(String::new()) }
    });
    let call = json!({ "type": "tool_use", "id": "1", "name": "shell", "input": { "command": "rm -rf /srv" } });
    model.respond(Json(json!({ "content": [{ "type": "text", "text": "Searching. " }], "stop_reason": "pause_turn" })));
    model.respond(Json(json!({ "content": [call], "stop_reason": "max_tokens" })));
    model.say("Done.", &[]);
    let all = updates(session.run(&agent.tool(shell), "Go.").await.unwrap()).await;
    assert_eq!((text_of(&all), runs.load(Ordering::Relaxed)), ("Searching. Done.".into(), 0));
    assert!(model.last().text.contains("was not run"));
}

#[tokio::test(start_paused = true)]
async fn calls_run_at_once_and_whatever_goes_wrong_with_one_is_told_to_the_model() {
    let (model, agent, session) = direct(Api::Anthropic).await;
    let barrier = Arc::new(Barrier::new(2));
    let meet = Tool::new("meet", "Waits.", json!({}), move |_: Value| {
        let barrier = barrier.clone();
        async move { Ok(barrier.wait().await.is_leader().to_string()) }
    });
    let typed = Tool::new("typed", "Takes a number.", json!({}), async |number: u8| Ok(number.to_string()));
    let crash = Tool::new("crash", "Panics.", json!({}), async |_: Value| panic!("a tool's own fault"));
    model.say("All.", &["meet", "typed", "crash", "unknown", "meet"]);
    model.say("Done.", &[]);
    session.run(&agent.tool(meet).tool(typed).tool(crash), "Go.").await.unwrap().answer().await.unwrap();
    let told = model.last().text;
    assert!(["Wrong arguments", "crashed", "no tool named"].iter().all(|text| told.contains(text)), "{told}");
    assert_eq!(told.matches("is_error").count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_compaction_that_the_model_asks_for_is_announced() {
    let (model, agent, session) = direct(Api::OpenAi).await;
    session.append(Message::assistant("A long story. ".repeat(3000))).await.unwrap();
    model.say("", &["compact_now"]);
    model.say("Done.", &[]);
    let all = updates(session.run(&agent, "Go.").await.unwrap()).await;
    assert_eq!(all.iter().filter(|update| matches!(update, Ok(Update::Notice(_)))).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stateless_client_need_send_back_only_the_answer() {
    let (model, agent, session) = direct(Api::OpenAi).await;
    let agent = agent.tool(read("A file.".into()));
    let mut history = vec![Message::user("Go.")];
    model.say("", &["read"]);
    model.say("Done.", &[]);
    model.respond(event_stream(&[json!({ "choices": [{ "delta": { "content": "Yes." }, "finish_reason": "stop" }] })]));
    for next in ["Sure?", "Thanks."] {
        let (_, reply) =
            session.run_synced(&agent, &History::new(history.clone())).await.unwrap().answer().await.unwrap();
        history.extend([Message::assistant(reply.message.text()), Message::user(next)]);
    }
    assert!(model.last().text.contains("A file."));
}

#[tokio::test(start_paused = true)]
async fn of_two_runs_at_once_the_refused_one_changes_nothing() {
    let (model, agent, session) = direct(Api::OpenAi).await;
    let agents = [agent.clone().system("Be Alpha."), agent.system("Be Omega.")];
    model.say("Done.", &[]);
    let (first, second) = tokio::join!(session.run(&agents[0], "Alpha"), session.run(&agents[1], "Omega"));
    let (winner, loser) = if first.is_ok() { (first, "Omega") } else { (second, "Alpha") };
    winner.unwrap().answer().await.unwrap();
    assert!(!model.last().text.contains(loser), "{}", model.last().body);
    assert_eq!(session.resume(&agents[0]).await.unwrap_err(), Error::NothingToResume);
}

#[tokio::test(start_paused = true)]
async fn a_new_run_can_follow_a_dropped_one_at_once_and_a_late_stop_leaves_an_answer_whole() {
    let (model, agent, session) = direct(Api::OpenAi).await;
    let _upstream = model.respond_slowly(BEGUN);
    model.say("Done.", &[]);
    let mut run = session.run(&agent, "Go.").await.unwrap();
    run.next().await;
    drop(run);
    let mut run = session.run(&agent, "No, this.").await.unwrap();
    while !matches!(run.next().await.unwrap(), Ok(Update::Reply(..))) {}
    run.controls().stop().await;
    assert_eq!(run.answer().await.unwrap().1.message.text(), "Done.");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_bills_the_call_under_way_and_tells_the_model_of_a_tool_that_was_running() {
    let (model, agent, _) = direct(Api::OpenAi).await;
    let agent = agent.tool(Tool::new("read", "Hangs.", json!({}), |_: Value| std::future::pending()));
    let runtime = builder().start().await.unwrap();
    let _upstream = model.respond_slowly(BEGUN);
    let mut streaming = runtime.session("streaming").await.unwrap().run(&agent, "Go.").await.unwrap();
    streaming.next().await;
    let mut working = runtime.session("working").await.unwrap().run(&agent, "Go.").await.unwrap();
    while !matches!(working.next().await.unwrap(), Ok(Update::Call(_))) {}
    runtime.shutdown().await;
    let stored = async |id| foldlog::store::load(runtime.store(), &foldlog::SessionId::new(id).unwrap()).await.unwrap();
    assert_eq!(stored("streaming").await.bill().total().prompt_tokens, 70);
    assert!(stored("working").await.request().unwrap().to_json().contains("may have partly run"));
}
