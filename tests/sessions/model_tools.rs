//! The model's tools, and safe points.

use foldlog::{
    Api, EventKind, Message, ModelTool, Route, SummaryError, ToolCall,
    event::{Remedy, Trigger},
};
use serde_json::{Value, json};

use crate::rig::{FORMS, Rig, Setup, calling, marker, words};

fn setups() -> [Setup; 3] {
    [Setup::new(Api::OpenAi), Setup::new(Api::Anthropic), Setup::new(Api::OpenAi).reference()]
        .map(|setup| setup.header(|header| header.model_tools(ModelTool::ALL)))
}

fn todos(status: &str) -> Value {
    json!({ "todos": [{ "content": "Port the lexer", "status": status }, { "content": "Port the parser", "status": "pending" }] })
}

#[test]
fn definitions_are_short_and_carry_the_advice() {
    for api in FORMS {
        let all = Value::from_iter(ModelTool::ALL.iter().map(|tool| tool.definition(api))).to_string();
        assert!(foldlog::Preset::Default.count(&all) < 280);
        assert!(["after finishing a step", "room left", "early", "70-80%"].iter().all(|advice| all.contains(advice)));
        assert_eq!(all.contains("input_schema"), api == Api::Anthropic);
    }
}

#[tokio::test(start_paused = true)]
async fn compact_now_works_in_mid_turn_three_times_in_a_row() {
    for setup in setups() {
        let mut rig = setup.start().await;
        rig.load(10, 500).await;
        let turn = rig.turn("Go on.").await;
        assert!(rig.ask(&turn, "compact_now", json!({})).await.starts_with("Compacted 1"));
        let events = rig.events().await;
        let start = events
            .iter()
            .position(|event| matches!(event.kind, EventKind::CompactionStart { trigger: Trigger::Model, .. }))
            .unwrap();
        assert!(matches!(&events[start - 1].kind, EventKind::Notice { text, .. } if text == "Compacting now"));
        assert!(events[start - 1].message().is_none());
        for _ in 0..2 {
            let answer = rig.ask(&turn, "compact_now", json!({})).await;
            assert!(answer.starts_with("Compacted") || answer == "Not enough compactable history yet.", "{answer}");
        }
        for _ in 0..3 {
            rig.use_tool(&turn, "look", json!({}), &words(900)).await;
            assert!(rig.ask(&turn, "compact_now", json!({})).await.starts_with("Compacted"));
        }
        assert!(!rig.step(&turn).await.contains(&words(900)));
    }
}

#[tokio::test(start_paused = true)]
async fn compact_now_works_beside_other_unanswered_calls() {
    for setup in setups() {
        let mut rig = setup.start().await;
        rig.load(10, 500).await;
        let turn = rig.turn("Go on.").await;
        let reply =
            calling(rig.api, &[("a", "look", json!({})), ("b", "compact_now", json!({})), ("c", "look", json!({}))]);
        turn.append(reply.clone()).await.unwrap();
        for call in reply.calls() {
            let ours = turn.dispatch(&call).await.unwrap();
            assert_eq!(ours.is_some(), call.id == "b");
            turn.append(ours.unwrap_or(Message::tool_result(rig.api, &call.id, "seen"))).await.unwrap();
        }
        let sent = rig.step(&turn).await;
        assert_eq!(
            (rig.compactions().await, sent.matches("seen").count(), sent.contains("Interrupted")),
            (1, 2, false)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn compact_now_with_too_little_history_posts_nothing() {
    for (setup, boilerplate) in setups().into_iter().zip([2000, 0, 0]) {
        let mut rig = setup.start().await;
        rig.session.inject(format!("Workspace.{}", words(boilerplate))).await.unwrap();
        let turn = rig.turn("Hello.").await;
        assert_eq!(rig.ask(&turn, "compact_now", json!({})).await, "Not enough compactable history yet.");
        assert_eq!((rig.count("notice").await, rig.model.calls()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn context_status_reads_the_meter_and_changes_nothing() {
    let mut rig = Setup::sized(Api::OpenAi, 77_824).start().await;
    let (turn, call) = (rig.turn(words(42_296)).await, ToolCall::new("s", "context_status", ""));
    let before = rig.session.status().await.unwrap();
    assert_eq!(turn.dispatch(&call).await.unwrap().unwrap().text(), "~42,300 / 77,824 tokens used (54.4%).");
    assert_eq!((before.tokens, rig.session.status().await.unwrap()), (42_300, before));

    rig.session.set_header(foldlog::Header::new(Route::new(rig.api, "fake", "unknown"))).await.unwrap();
    assert!(rig.ask(&turn, "context_status", json!({})).await.starts_with("available: false"));
}

#[tokio::test(start_paused = true)]
async fn a_completed_todo_past_the_ratio_is_a_safe_point() {
    let plan = json!({ "explanation": "Done.", "plan": [{ "step": "Port the lexer", "status": "completed" }] });
    let cases = [
        ("todo_write", todos("completed"), 12, Some(0.5), true),
        ("TodoWrite", todos("completed"), 12, Some(0.5), true),
        ("write_todos", todos("completed"), 12, Some(0.5), true),
        ("update_plan", plan, 12, Some(0.5), true),
        ("checklist", todos("completed"), 12, Some(0.5), true),
        ("other", todos("completed"), 12, Some(0.5), false),
        ("todo_write", todos("in_progress"), 12, Some(0.5), false),
        ("todo_write", todos("completed"), 8, Some(0.5), false),
        ("todo_write", todos("completed"), 12, None, false),
    ];
    for (tool, arguments, history, ratio, compacts) in cases {
        for setup in setups() {
            let mut rig = setup
                .with(|settings| (settings.safe_point_ratio, settings.todo_tools) = (ratio, vec!["checklist".into()]))
                .start()
                .await;
            rig.load(history, 500).await;
            let turn = rig.turn("Go on.").await;
            rig.use_tool(&turn, tool, arguments.clone(), "ok").await;
            rig.settled_step(&turn).await;
            assert_eq!(
                (rig.compactions().await, rig.count("notice").await),
                (compacts.into(), compacts.into()),
                "{tool} {arguments}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_item_that_was_completed_already_is_no_safe_point_but_a_host_can_mark_one() {
    let mut rig = Setup::new(Api::OpenAi).with(|settings| settings.background = false).start().await;
    let turn = rig.turn("Go on.").await;
    rig.use_tool(&turn, "todo_write", todos("completed"), "ok").await;
    rig.step(&turn).await;
    rig.load(12, 500).await;
    rig.use_tool(&turn, "todo_write", todos("completed"), "ok").await;
    assert!(!rig.step(&turn).await.contains("compacted-summary"));
    rig.session.mark_safe_point().await.unwrap();
    assert!(rig.step(&turn).await.contains("compacted-summary"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_safe_point_breaks_no_turn_and_the_threshold_remains() {
    for setup in setups() {
        let mut rig = setup.start().await;
        rig.model.fails(SummaryError::Empty);
        rig.load(12, 500).await;
        let turn = rig.turn("Go on.").await;
        rig.use_tool(&turn, "todo_write", todos("completed"), "ok").await;
        rig.settled_step(&turn).await;
        assert_eq!((rig.failures().await.len(), rig.model.calls()), (1, 1));
        rig.model.says(words(100));
        rig.load(9, 500).await;
        rig.step(&turn).await;
        assert_eq!((rig.compactions().await, rig.refused), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_todo_list_of_another_shape_changes_nothing() {
    let mut rig = Rig::new().await;
    let turn = rig.turn("Go on.").await;
    rig.use_tool(&turn, "todo_write", todos("pending"), "ok").await;
    for arguments in [json!({ "todos": "all done" }), json!({ "todos": [1] }), json!({})] {
        rig.use_tool(&turn, "todo_write", arguments, "ok").await;
    }
    assert_eq!(rig.session.view().await.unwrap().todos().len(), 2);
    assert_eq!(rig.remedies(|remedy| *remedy == Remedy::TodosUnreadable).await, 3);
}

/// Reads a message through `recall_read`, a page at a time.
async fn read_whole(rig: &mut Rig, turn: &foldlog::Turn, seq: u64) -> String {
    let (mut text, mut offset) = (String::new(), Some(0));
    while let Some(from) = offset {
        let answer = rig.ask(turn, "recall_read", json!({ "seq": seq, "offset": from })).await;
        let (heading, page) = answer.split_once("]\n").unwrap_or_else(|| panic!("{answer}"));
        text += page;
        offset = heading.split_once("next offset ").map(|(_, next)| next.parse::<usize>().unwrap());
    }
    text
}

#[tokio::test(start_paused = true)]
async fn after_ten_compactions_and_a_reopening_every_marker_is_read_back_whole() {
    let mut rig = Setup::sized(Api::OpenAi, 10_000).header(|header| header.model_tools(ModelTool::ALL)).start().await;
    rig.model.says(words(100));
    let mut sent = Vec::new();
    for round in 0..10 {
        let texts = [40, 300, if round == 3 { 12_000 } else { 900 }, 60].map(|tokens| rig.next_marked(tokens));
        let turn = rig.turn(&*texts[0]).await;
        rig.use_tool(&turn, "write", json!({ "text": texts[1] }), &texts[2]).await;
        rig.step(&turn).await;
        turn.append(Message::assistant(&texts[3])).await.unwrap();
        turn.end().await.unwrap();
        rig.compact().await;
        rig.serial = 4 * (round + 1);
        sent.extend(texts);
    }
    rig.reopen().await;
    let turn = rig.turn("What was said?").await;
    assert!(rig.step(&turn).await.contains("recall_search and recall_read"));
    for (number, text) in sent.iter().enumerate() {
        let found = rig.ask(&turn, "recall_search", json!({ "query": marker(number).to_uppercase() })).await;
        let seq = found.strip_prefix("seq ").unwrap_or_else(|| panic!("{found}")).split_once(' ').unwrap().0;
        assert!(read_whole(&mut rig, &turn, seq.parse().unwrap()).await.contains(text), "marker {number}");
    }
    assert_eq!(rig.refused, 0);
}

#[tokio::test(start_paused = true)]
async fn search_is_literal_in_any_script_and_stays_in_its_session() {
    let mut rig = Rig::new().await;
    rig.neighbour("other").await.chat("A secret of the neighbour's.", "Noted.").await;
    rig.chat("Die Straße, ΟΔΌΣ, ПРИВЕТ, 上下文窗口, 100%_done, a.*b, \"quoted\\\"", "Noted.").await;
    for query in ["STRASSE", "οδός", "привет", "下文", "%_DONE", "a.*b", "\"quoted\\\""] {
        assert_eq!(rig.session.search(query, 0, 5).await.unwrap().hits.len(), 1, "{query}");
    }
    let turn = rig.turn("Look.").await;
    for query in ["secret", "D.*e", "1%done", "' OR 1=1 --"] {
        assert_eq!(rig.ask(&turn, "recall_search", json!({ "query": query })).await, "No message has that text.");
    }
}

#[tokio::test(start_paused = true)]
async fn recall_cannot_cause_an_overflow() {
    let mut rig = Setup::new(Api::OpenAi).with(|settings| settings.auto = false).start().await;
    let seq = rig.session.append(Message::user(words(8000))).await.unwrap();
    let turn = rig.session.resume_turn().await.unwrap();
    let reply = calling(rig.api, &["a", "b", "c", "d", "e", "f"].map(|id| (id, "recall_read", json!({ "seq": seq }))));
    turn.append(reply.clone()).await.unwrap();
    for call in reply.calls() {
        turn.append(turn.dispatch(&call).await.unwrap().unwrap()).await.unwrap();
    }
    assert!(rig.step(&turn).await.contains("next offset"));
}

#[tokio::test(start_paused = true)]
async fn recall_is_answered_in_a_window_that_is_full() {
    let mut rig = Setup::sized(Api::OpenAi, 8000).start().await;
    rig.chat("The needle is in the barn.", "Noted.").await;
    let turn = rig.turn(words(8000)).await;
    let call = calling(rig.api, &[("a", "recall_search", json!({ "query": "needle" }))]);
    turn.append(call.clone()).await.unwrap();
    let answer = turn.dispatch(&call.calls()[0]).await.unwrap().unwrap();
    assert!(answer.json().contains("in the barn"), "{}", answer.json());
    turn.append(answer).await.unwrap();
    assert!(rig.step(&turn).await.contains("offset"));
}

#[tokio::test(start_paused = true)]
async fn wrong_arguments_get_an_error_that_the_model_can_act_on() {
    let rig = Setup::new(Api::Anthropic).start().await;
    let turn = rig.turn("Hello.").await;
    let before = rig.events().await;
    let cases = [
        ("recall_read", "{\"seq\": 999}", "no message has seq 999"),
        ("recall_read", "{\"seq\": 0}", "no message has seq 0"),
        ("recall_read", "{\"seq\": 2, \"offset\": 99}", "past the end"),
        ("recall_read", "{\"seq\": -1}", "takes {\"seq\": 12}"),
        ("recall_read", "{\"se", "takes {\"seq\": 12}"),
        ("recall_search", "{\"query\": \" \"}", "empty"),
        ("recall_search", "{}", "missing field `query`"),
        ("compact_now", "{\"focus\": 1}", "takes no arguments"),
    ];
    for (tool, arguments, advice) in cases {
        let result = turn.dispatch(&ToolCall::new("c", tool, arguments)).await.unwrap().unwrap();
        assert!(result.text().contains(advice) && result.json().contains("\"is_error\":true"), "{}", result.json());
    }
    assert_eq!(rig.events().await, before);
}

#[tokio::test(start_paused = true)]
async fn a_search_does_not_find_earlier_searches() {
    for api in FORMS {
        let rig = Setup::new(api).start().await;
        let turn = rig.turn("The word is quince.").await;
        for _ in 0..3 {
            let reply = calling(api, &[("c", "recall_search", json!({ "query": "quince" }))]);
            turn.append(reply.clone()).await.unwrap();
            let result = turn.dispatch(&reply.calls()[0]).await.unwrap().unwrap();
            assert_eq!(result.to_plain_text().matches("quince").count(), 1);
            turn.append(result).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hosts_own_tool_with_the_name_of_one_of_foldlogs_is_left_to_the_host() {
    for api in FORMS {
        let own = match api {
            Api::OpenAi => json!({ "type": "function", "function": { "name": "recall_search" } }),
            _ => json!({ "name": "recall_search", "input_schema": { "type": "object" } }),
        };
        let setup = Setup::new(api).header(|header| header.model_tools(ModelTool::ALL).tool(&own.to_string()).unwrap());
        let mut rig = setup.start().await;
        let turn = rig.turn("Search the wiki.").await;
        let call = rig.call(&turn, "recall_search", json!({ "query": "wiki" })).await;
        assert_eq!(turn.dispatch(&call).await, Ok(None));
        let call = rig.call(&turn, "context_status", json!({})).await;
        assert!(turn.dispatch(&call).await.unwrap().is_some());
    }
}
