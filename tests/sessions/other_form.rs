//! No request holds anything in another wire form than its route's.

use foldlog::{Api, Error, Header, Message, ModelTool};
use serde_json::{Value, json};

use crate::{
    provider::body_of,
    rig::{Rig, Setup, image, route},
};

const SWITCHES: [(Api, Api); 2] = [(Api::OpenAi, Api::Anthropic), (Api::Anthropic, Api::OpenAi)];

fn header(api: Api) -> Header {
    Header::new(route(api, 10_000))
}

async fn switch(rig: &mut Rig, header: Header) {
    rig.api = header.route().api;
    rig.session.set_header(header).await.unwrap();
}

async fn next_body(rig: &mut Rig) -> Value {
    let turn = rig.session.resume_turn().await.unwrap();
    body_of(&rig.try_step(&turn).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn an_image_is_sent_in_the_routes_form() {
    for (from, to) in SWITCHES {
        let mut rig = Setup::new(from).with(|settings| settings.cache_marks = false).start().await;
        let content = json!([{ "type": "text", "text": "What is this?" }, image(from, "AAAA")]);
        rig.session.append(Message::from_value(&json!({ "role": "user", "content": content })).unwrap()).await.unwrap();
        switch(&mut rig, header(to)).await;
        assert_eq!(next_body(&mut rig).await["messages"][0]["content"][1], image(to, "AAAA"));
    }
}

#[tokio::test(start_paused = true)]
async fn tools_are_defined_in_the_routes_form() {
    let schema = json!({ "type": "object", "properties": {} });
    let look = |api| match api {
        Api::OpenAi => json!({ "type": "function", "function": { "name": "look", "parameters": schema } }),
        _ => json!({ "name": "look", "input_schema": schema }),
    };
    for (from, to) in SWITCHES {
        let mut rig = Setup::new(from).with(|settings| settings.cache_marks = false).start().await;
        rig.load(1, 10).await;
        let with_tools = header(from).tool(&look(from).to_string()).unwrap().model_tools(&[ModelTool::RecallRead]);
        switch(&mut rig, with_tools.with_route(route(to, 10_000))).await;
        assert_eq!(next_body(&mut rig).await["tools"], json!([look(to), ModelTool::RecallRead.definition(to)]));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_and_results_in_the_other_form_are_refused_and_those_from_an_undo_are_translated() {
    for (from, to) in SWITCHES {
        let mut rig = Setup::new(from).start().await;
        let turn = rig.turn("Look.").await;
        rig.use_tool(&turn, "look", json!({}), "Nothing.").await;
        turn.end().await.unwrap();
        assert!(matches!(rig.session.set_header(header(to)).await, Err(Error::WrongApi { .. })));

        // Once a summary has taken their place, nothing ties the session to its form.
        rig.load(7, 500).await;
        rig.compact().await;
        switch(&mut rig, header(to)).await;
        let foreign = Message::tool_result(from, "call1", "Nothing.");
        assert!(matches!(rig.session.append(foreign).await, Err(Error::WrongApi { .. })));
        rig.session.undo(true).await.unwrap();
        let restored = match to {
            Api::OpenAi => r#"{"role":"tool","tool_call_id":"call1","content":"Nothing."}"#,
            _ => r#"{"type":"tool_result","tool_use_id":"call1","content":"Nothing."}"#,
        };
        assert!(next_body(&mut rig).await.to_string().contains(restored));
    }
}
