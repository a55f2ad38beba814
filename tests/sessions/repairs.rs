//! What models and hosts write and providers refuse. The request is repaired, and the log is not.

use foldlog::{Api, Header, Message};
use serde_json::{Value, json};

use crate::rig::{Rig, Setup, calling, never, words};

async fn start(api: Api) -> Rig {
    Setup::new(api).with(|settings| settings.cache_marks = false).start().await
}

async fn add(rig: &Rig, json: impl ToString) {
    let message = Message::parse(&json.to_string()).unwrap();
    rig.session.append(message.clone()).await.unwrap();
    assert_eq!(rig.session.view().await.unwrap().surface().last().unwrap().item.message, message);
}

async fn sent(rig: &Rig) -> Value {
    serde_json::from_str(&rig.surface().await).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_flaw_in_one_message_is_mended_in_every_form() {
    let chat_call = |arguments| {
        let call = json!({ "id": "a", "type": "function", "function": { "name": "f", "arguments": arguments } });
        json!({ "role": "assistant", "tool_calls": [call] })
    };
    let call_item = |arguments| json!({ "type": "function_call", "call_id": "a", "name": "f", "arguments": arguments });
    let reply = |content| json!({ "role": "assistant", "content": content });
    let model = |parts| json!({ "role": "model", "parts": parts });
    let used = |input| json!({ "type": "tool_use", "id": "a", "name": "f", "input": input });
    let called = |args| json!({ "functionCall": { "name": "f", "args": args }, "thoughtSignature": "c2ln" });
    let cut = r#"{"count": "#;
    let wrapped = r#"{"arguments":"{\"count\": "}"#;
    let cases = [
        (Api::OpenAi, chat_call(cut), chat_call(wrapped)),
        (Api::OpenAi, chat_call(""), chat_call("{}")),
        (Api::OpenAi, chat_call(r#"{"a":"\ud83d"}"#), chat_call(r#"{"a":"\ufffd"}"#)),
        (Api::OpenAi, json!({ "role": "assistant", "content": "Hi", "tool_calls": [] }), reply(json!("Hi"))),
        (Api::Responses, call_item(cut), call_item(wrapped)),
        (
            Api::Anthropic,
            reply(json!([{ "type": "text", "text": "" }, used(json!({}))])),
            reply(json!([used(json!({}))])),
        ),
        (Api::Anthropic, reply(json!([used(json!(cut))])), reply(json!([used(json!({ "arguments": cut }))]))),
        (
            Api::Gemini,
            model(json!([{ "text": "" }, called(json!(cut))])),
            model(json!([called(json!({ "arguments": cut }))])),
        ),
    ];
    for (api, given, mended) in cases {
        let rig = start(api).await;
        add(&rig, r#"{"role":"user","content":"Half \ud83d"}"#).await;
        add(&rig, given).await;
        let body = sent(&rig).await;
        let messages = ["messages", "input", "contents"].iter().find_map(|key| body.get(key)).unwrap();
        assert!(messages[0].to_string().contains("Half \u{fffd}"));
        assert_eq!(messages[1], mended);
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_with_no_content_gets_some() {
    let rig = start(Api::OpenAi).await;
    add(&rig, calling(Api::OpenAi, &[("a", "f", json!({}))]).json()).await;
    add(&rig, json!({ "role": "tool", "tool_call_id": "a", "content": null })).await;
    assert_eq!(sent(&rig).await["messages"][1]["content"], "");
}

#[tokio::test(start_paused = true)]
async fn bad_ids_are_renamed_and_a_request_only_grows() {
    for api in [Api::OpenAi, Api::Anthropic] {
        let mut rig = start(api).await;
        let turn = rig.turn("Go.").await;
        let mut before = Vec::new();
        for ids in [["a", "a"], ["a", ""], ["f.x:0", "call00005"], ["b", "c"]] {
            rig.reply(&turn, calling(api, &ids.map(|id| (id, "f", json!({}))))).await;
            for id in ids {
                turn.append(Message::tool_result(api, id, "Done.")).await.unwrap();
            }
            let request = rig.try_step(&turn).await.unwrap();
            assert!(request.messages().starts_with(&before) && !request.to_json().contains("Interrupted"));
            assert_eq!(request.to_json(), rig.surface().await);
            before = request.messages().to_vec();
        }
        let ids: std::collections::HashSet<_> = before.iter().flat_map(Message::calls).map(|call| call.id).collect();
        assert!(ids.len() == 8 && ids.contains("b") && !ids.contains(""));
        assert_eq!(ids.contains("f.x:0"), api == Api::OpenAi);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_call_is_never_parted_from_its_result_or_followed_by_words() {
    let call = |n| {
        let search = json!({ "type": "server_tool_use", "id": format!("srv{n}"), "name": "web_search", "input": {} });
        json!({ "role": "assistant", "content": [search, { "type": "tool_use", "id": format!("c{n}"), "name": "f", "input": {} }] })
    };
    let found = json!({ "type": "web_search_tool_result", "tool_use_id": "srv0", "content": [] });
    let mut rig = start(Api::Anthropic).await;
    add(&rig, Message::user(words(2000)).json()).await;
    add(&rig, call(0)).await;
    add(&rig, Message::tool_result(rig.api, "c0", "Done.").json()).await;
    add(&rig, json!({ "role": "assistant", "content": [found] })).await;
    assert_eq!(rig.session.view().await.unwrap().cuts().unwrap(), [0, 1, 4]);

    let turn = rig.turn("Again.").await;
    add(&rig, call(1)).await;
    add(&rig, Message::tool_result(rig.api, "c1", "Done.").json()).await;
    assert!(rig.step(&turn).await.contains("srv1"));
    rig.session.steer("Stop that.").await.unwrap();
    let steered = rig.step(&turn).await;
    assert!(!steered.contains("srv1") && steered.contains("Stop that.") && steered.matches("srv0").count() == 2);
    turn.end().await.unwrap();

    add(&rig, call(2)).await;
    add(&rig, Message::tool_result(rig.api, "c2", "Done.").json()).await;
    let last = rig.session.view().await.unwrap().surface().len() - 1;
    rig.session.compact_region(0..=last, &never()).await.unwrap();
    let summarized = rig.model.last_call().request.to_json();
    assert!(summarized.contains("c2") && !summarized.contains("srv2"));
}

#[tokio::test(start_paused = true)]
async fn a_running_call_gets_its_last_result_and_a_stand_in_names_its_toolset() {
    let result = |status| json!({ "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "a", "status": status, "content": "So far." }] });
    let click = json!({ "type": "tool_use", "id": "b", "name": "click", "input": {}, "toolset_name": "browser" });
    let rig = start(Api::Anthropic).await;
    add(&rig, calling(rig.api, &[("a", "f", json!({}))]).json()).await;
    add(&rig, result("running")).await;
    add(&rig, json!({ "role": "assistant", "content": [click] })).await;
    add(&rig, result("completed")).await;
    let body = sent(&rig).await;
    assert_eq!(body["messages"][3]["content"][0]["toolset_name"], "browser");
    assert_eq!(body["messages"][4], result("completed"));
}

#[tokio::test(start_paused = true)]
async fn the_servers_own_summary_stays_first_and_its_system_messages_keep_their_role() {
    let summary =
        json!({ "role": "assistant", "content": [{ "type": "compaction", "content": "So far.", "signature": "s" }] });
    let system = json!({ "role": "system", "content": "Be quick.", "clear_at": "next_user_message" });
    let setup = Setup::new(Api::Anthropic).header(|header: Header| header.instructions("No puns."));
    let rig = setup.with(|settings| settings.cache_marks = false).start().await;
    add(&rig, &summary).await;
    add(&rig, Message::user("Go on.").json()).await;
    add(&rig, &system).await;
    let body = sent(&rig).await;
    assert_eq!([&body["messages"][0], &body["messages"][3]], [&summary, &system]);
    add(&rig, &summary).await;
    assert_eq!(rig.surface().await.matches("signature").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reply_put_before_the_first_has_reasoning_if_that_has() {
    let rig = Setup::new(Api::OpenAi).header(|header: Header| header.instructions("No puns.")).start().await;
    add(&rig, Message::user("Go.").json()).await;
    add(&rig, json!({ "role": "assistant", "content": "Gone.", "reasoning_content": "Hm." })).await;
    assert_eq!(
        sent(&rig).await["messages"][1],
        json!({ "role": "assistant", "content": "Noted.", "reasoning_content": "" })
    );
}
