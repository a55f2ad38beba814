//! What the agent is working with stays, and a placeholder leads back to what does not.

use foldlog::{Api, Message, ModelTool, Turn};
use serde_json::json;

use crate::rig::{FORMS, Rig, Setup, calling, words};

async fn start(api: Api) -> (Rig, Turn) {
    let rig = Setup::sized(api, 32_000).header(|header| header.model_tools(ModelTool::RECALL)).start().await;
    let turn = rig.turn("Fix it.").await;
    (rig, turn)
}

async fn run(rig: &mut Rig, turn: &Turn, command: &str, output: &str) {
    rig.use_tool(turn, "bash", json!({ "command": command }), output).await;
}

/// More output than the window holds. Gives the next request.
async fn crowd(rig: &mut Rig, turn: &Turn) -> String {
    for step in 0..6 {
        run(rig, turn, &format!("make {step}"), &words(6000)).await;
    }
    rig.step(turn).await
}

/// Notes that only a summary can remove. Gives the request after it.
async fn summarize(rig: &mut Rig, turn: &Turn) -> String {
    let goal = rig.compactions().await + 1;
    while !rig.has_compacted(goal).await {
        turn.append(Message::assistant(words(3000))).await.unwrap();
        run(rig, turn, "true", "ok").await;
    }
    rig.step(turn).await
}

fn source(name: &str, lines: usize) -> String {
    (0..lines).map(|line| format!("let {name}_{line} = compute({line});\n")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failure_stays_until_its_command_is_run_again() {
    for (api, status) in FORMS.into_iter().zip(["Exit code 1", "FAILED: two cases"]) {
        let (mut rig, turn) = start(api).await;
        run(&mut rig, &turn, "cargo test 2>&1 | tail -90", &format!("{status}\nleft was seven\n{}", words(900))).await;
        run(&mut rig, &turn, "cargo test other", "ok").await;
        assert!(crowd(&mut rig, &turn).await.contains("left was seven"));
        assert!(summarize(&mut rig, &turn).await.contains("left was seven"));
        run(&mut rig, &turn, "cargo  test --quiet", "ok").await;
        assert!(!crowd(&mut rig, &turn).await.contains("left was seven"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_was_just_edited_stays_beyond_the_working_set() {
    let (mut rig, turn) = start(Api::Anthropic).await;
    rig.use_tool(&turn, "Read", json!({ "file_path": "/app/main.rs" }), &source("main", 600)).await;
    rig.use_tool(&turn, "Edit", json!({ "file_path": "/app/main.rs", "new_string": "let x = 1;" }), "Updated.").await;
    for size in [7000, 7000, 9000] {
        run(&mut rig, &turn, "make", &words(size)).await;
    }
    let sent = rig.step(&turn).await;
    assert!(sent.contains("Removed by the system") && sent.contains(r"let main_350 = compute(350);\n"));
}

#[tokio::test(start_paused = true)]
async fn a_job_keeps_its_handle_until_it_has_ended() {
    for api in FORMS {
        let (mut rig, turn) = start(api).await;
        for id in ["job1", "job2"] {
            let output = format!("Command running in background with ID: {id}.\n{}", words(400));
            run(&mut rig, &turn, "serve", &output).await;
        }
        let handles = |sent: String| ["ID: job1", "ID: job2"].map(|handle| sent.contains(handle));
        assert_eq!(handles(crowd(&mut rig, &turn).await), [true, true]);
        let notice = "<task-notification><task-id>job1</task-id><status>completed</status></task-notification>";
        rig.session.inject(notice).await.unwrap();
        assert_eq!(handles(summarize(&mut rig, &turn).await), [false, true]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_said_to_be_unchanged_can_be_found() {
    const STUB: &str = "File unchanged since last read.";
    let setup = Setup::sized(Api::Anthropic, 32_000).with(|settings| settings.working_set_tokens = 0);
    let mut rig = setup.header(|header| header.model_tools(ModelTool::RECALL)).start().await;
    let turn = rig.turn("Fix it.").await;
    let read = async |rig: &mut Rig, result: &str| {
        rig.use_tool(&turn, "Read", json!({ "file_path": "/app/main.rs" }), result).await;
        rig.try_step(&turn).await.unwrap().messages().last().unwrap().text()
    };
    read(&mut rig, &source("main", 100)).await;
    assert_eq!(read(&mut rig, STUB).await, STUB);
    crowd(&mut rig, &turn).await;
    assert!(read(&mut rig, STUB).await.contains("that earlier result; recall_read seq "));
    summarize(&mut rig, &turn).await;
    assert!(read(&mut rig, STUB).await.contains("recall_search"));
}

#[tokio::test(start_paused = true)]
async fn a_placeholder_names_its_command_and_leads_to_its_own_result() {
    let (mut rig, turn) = start(Api::Anthropic).await;
    let names = ["first", "second", "third"];
    let calls = names.map(|name| (name, "bash", json!({ "command": format!("cd /app && make \"{name}\"") })));
    rig.step(&turn).await;
    rig.reply(&turn, calling(Api::Anthropic, &calls)).await;
    let results = names.map(|name| json!({ "type": "tool_result", "tool_use_id": name, "content": source(name, 50) }));
    let seq = rig.session.status().await.unwrap().next_seq;
    turn.append(Message::from_value(&json!({ "role": "user", "content": results })).unwrap()).await.unwrap();

    assert!(
        crowd(&mut rig, &turn).await.contains(&format!("from bash (make 'second'); recall_read seq {seq} part 2]"))
    );
    let page = rig.ask(&turn, "recall_read", json!({ "seq": seq, "part": 2 })).await;
    assert_eq!(page.split_once('\n').unwrap().1, source("second", 50));
    assert!(rig.ask(&turn, "recall_read", json!({ "seq": seq, "part": 4 })).await.contains("has no part 4"));
}

#[tokio::test(start_paused = true)]
async fn a_task_from_another_codex_agent_stays_and_a_subagent_that_has_answered_goes() {
    let (mut rig, turn) = start(Api::Responses).await;
    for name in ["one", "two"] {
        rig.use_tool(&turn, "spawn_agent", json!({}), &format!(r#"{{"task_name":"/root/{name}"}}"#)).await;
    }
    for (kind, sender, payload) in [("NEW_TASK", "/root/two", "Never push."), ("FINAL_ANSWER", "/root/one", "Done.")] {
        let text = format!("Message Type: {kind}\nTask name: /root\nSender: {sender}\nPayload:\n{payload}");
        let content = [json!({ "type": "input_text", "text": text })];
        let item = json!({ "type": "agent_message", "author": sender, "recipient": "/root", "content": content });
        turn.append(Message::from_value(&item).unwrap()).await.unwrap();
    }
    let sent = summarize(&mut rig, &turn).await;
    assert!(sent.contains(r#"Payload:\nNever push.""#));
    assert_eq!(["one", "two"].map(|name| sent.contains(&format!(r#"name\":\"/root/{name}"#))), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn what_stays_near_the_threshold_brings_no_summary_every_few_steps() {
    for (prompt_size, notice_size) in [(8000, 4000), (14_000, 1500)] {
        let setup = Setup::sized(Api::OpenAi, 32_000).header(|header| header.system(words(prompt_size)));
        let mut rig = setup.start().await;
        let turn = rig.turn("Read them all.").await;
        let notice = json!({ "role": "system", "content": words(notice_size) });
        turn.append(Message::from_value(&notice).unwrap()).await.unwrap();
        for file in 0..50 {
            let text = source(&format!("file{file}"), 130);
            rig.use_tool(&turn, "Read", json!({ "file_path": format!("/app/{file}.rs") }), &text).await;
        }
        let summaries = rig.compactions().await;
        assert!(summaries <= 1, "{summaries} summaries beside a notice of {notice_size}");
    }
}
