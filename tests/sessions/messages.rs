//! Messages keep the provider's JSON.

use foldlog::{Api, Message, MessageError, Preset, Role, limits};
use serde_json::json;

use crate::rig::Setup;

#[tokio::test(start_paused = true)]
async fn unknown_fields_key_order_and_numbers_reach_the_provider_as_they_came() {
    let texts = [
        r#"{"zeta":1.50,"content":[{"text":"caf\u00e9 \/","type":"text","cache_control":{"type":"ephemeral"}}],"role":"user"}"#,
        r#"{"role":"assistant","content":null,"reasoning_content":"Hm.","tool_calls":[{"id":"a","type":"function","function":{"name":"look","arguments":"{ }"},"extra_content":{"signature":123456789012345678901234567890}}]}"#,
        r#"{"role":"tool","tool_call_id":"a","name":"look","content":"a pair: \ud83d\ude00"}"#,
    ];
    let rig = Setup::new(Api::OpenAi).start().await;
    let turn = rig.session.resume_turn().await.unwrap();
    for text in texts {
        turn.append(Message::parse(text).unwrap()).await.unwrap();
    }
    assert!(turn.pre_step().await.unwrap().to_json().contains(&texts.join(",")));
}

#[test]
fn both_forms_have_the_same_view() {
    let reply = r#"{"role":"assistant","content":[{"type":"thinking","thinking":"Hm.","signature":"s"},{"type":"text","text":"Looking."},
        {"type":"tool_use","id":"a","name":"look","input":{"path":"x"}}]}"#;
    let reply = Message::parse(reply).unwrap();
    assert_eq!(
        (reply.api(), reply.text(), &*reply.calls()[0].arguments),
        (Some(Api::Anthropic), "Looking.".into(), r#"{"path":"x"}"#)
    );
    for api in [Api::OpenAi, Api::Anthropic] {
        let result = Message::tool_result(api, "a", "seen");
        assert_eq!((result.role(), result.answers().collect(), result.text()), (Role::Tool, vec!["a"], "seen".into()));
    }
}

#[test]
fn what_is_not_a_message_is_refused_with_the_cause() {
    assert!(matches!(Message::parse(r#"{"role":"user""#), Err(MessageError::Syntax(_))));
    for (text, cause) in [
        ("[]", "object"),
        ("{}", "role"),
        (r#"{"role":"robot"}"#, "role"),
        (r#"{"role":"tool","content":"x"}"#, "tool_call_id"),
        (r#"{"role":"user","content":7}"#, "content"),
    ] {
        assert!(
            matches!(Message::parse(text), Err(MessageError::Shape(reason)) if reason.contains(cause)),
            "{text}: {:?}",
            Message::parse(text)
        );
    }
    let deep = format!(r#"{{"role":"user","content":"x","extra":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(Message::parse(&deep), Err(limits::JSON_DEPTH.into()));
}

#[test]
fn a_mebibyte_of_spaces_is_counted() {
    assert!((4000..20_000).contains(&Preset::Default.count(&" ".repeat(1 << 20))));
}

#[tokio::test(start_paused = true)]
async fn what_anthropic_would_refuse_is_repaired() {
    let route = foldlog::Route::new(Api::Anthropic, "fake", "any");
    let rig = Setup::new(Api::Anthropic).with(|settings| settings.cache_marks = false);
    let rig = rig.header(|_| foldlog::Header::new(route)).start().await;
    let turn = rig.turn(" ").await;
    rig.session.inject(Message::system("It is noon.")).await.unwrap();
    let messages = json!([
        { "role": "user", "content": "[An empty message.]" },
        { "role": "user", "content": [{ "type": "text", "text": "It is noon." }] },
    ]);
    let body = serde_json::to_value(turn.pre_step().await.unwrap()).unwrap();
    assert_eq!((&body["messages"], &body["max_tokens"]), (&messages, &json!(4096)));
}

#[test]
fn a_tool_that_a_provider_would_refuse_is_refused() {
    let header = |api| foldlog::Header::new(foldlog::Route::new(api, "fake", "any"));
    let openai = r#"{"type": "function", "function": {"name": "look"}}"#;
    let anthropic = r#"{"name": "look", "input_schema": {}}"#;
    for (api, own, foreign) in [(Api::OpenAi, openai, anthropic), (Api::Anthropic, anthropic, openai)] {
        assert!(header(api).tool(foreign).unwrap_err().to_string().contains("not in the route's form"));
        assert!(header(api).tool(own).unwrap().tool(own).unwrap_err().to_string().contains("repeats the name `look`"));
    }
}

#[test]
fn a_reply_is_taken_out_of_its_envelope() {
    let message = json!({ "role": "assistant", "content": [{ "type": "text", "text": "Hello." }] });
    let openai =
        json!({ "choices": [{ "message": message, "finish_reason": "stop" }], "usage": { "prompt_tokens": 9 } });
    let anthropic = json!({ "id": "m", "role": "assistant", "content": message["content"], "stop_reason": "stop", "usage": { "input_tokens": 9 } });
    for (api, body) in [(Api::OpenAi, openai), (Api::Anthropic, anthropic)] {
        let reply = foldlog::provider::Reply::parse(api, &body.to_string()).unwrap();
        assert_eq!(reply.message.json(), message.to_string());
        assert_eq!((reply.usage.unwrap().prompt_tokens, reply.finish_reason.unwrap()), (9, "stop".into()));
        assert!(foldlog::provider::Reply::parse(api, "{}").is_err());
    }
}
