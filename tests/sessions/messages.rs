//! Messages keep the provider's JSON.

use foldlog::{Api, Message, MessageError, Preset, Role, limits};

use crate::rig::Setup;

#[tokio::test(start_paused = true)]
async fn unknown_fields_key_order_and_numbers_reach_the_provider_as_they_came() {
    let texts = [
        r#"{"zeta":1.50,"content":[{"text":"caf\u00e9 \/","type":"text","cache_control":{"type":"ephemeral"}}],"role":"user"}"#,
        r#"{"role":"assistant","content":null,"reasoning_content":"Hm.","tool_calls":[{"id":"a","type":"function","function":{"name":"look","arguments":"{ broken"},"extra_content":{"signature":123456789012345678901234567890}}]}"#,
        r#"{"role":"tool","tool_call_id":"a","name":"look","content":"half of \ud83d a pair"}"#,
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
