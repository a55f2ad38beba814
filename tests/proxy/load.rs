//! Requests and traffic that must not cost more than their size.

use foldlog::Api;
use serde_json::{Map, Value, json};

use crate::{
    agent::Agent,
    embedded::{Embedded, request, text},
};

#[tokio::test(start_paused = true)]
async fn a_body_that_would_take_many_times_its_size_goes_upstream_unread() {
    let host = Embedded::start(None).await;
    let mut agent = Agent::new(Api::OpenAi, false);
    host.step(&mut agent).await;
    let numbers = json!({ "x": vec![0; 300_000] });
    let nests = json!({ "x": vec![json!([[[[[[[[[[]]]]]]]]]]); 30_000] });
    let fields: Map<String, Value> = (0..2000).map(|number| (format!("x{number}"), 0.into())).collect();
    let messages = json!({ "messages": vec![json!({ "role": "assistant", "content": "" }); 40_000] });
    // Commas in a text are no values.
    let commas = json!({ "x": ",".repeat(400_000) });
    let unread = [numbers, nests, fields.into(), messages].map(|extra| (extra, false));
    for (extra, is_read) in unread.into_iter().chain([(commas, true)]) {
        let mut body = agent.body();
        body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let (body, steps) = (body.to_string(), host.proxy.totals().steps);
        if !is_read {
            host.model.respond(axum::Json(json!({ "choices": [] })));
        }
        assert_eq!(host.ask(&agent, &body).await.0, 200);
        assert!(host.model.last().text == body);
        assert_eq!(host.proxy.totals().steps - steps, u64::from(is_read));
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_does_not_rewind_one_ever_longer_log() {
    let host = Embedded::start(None).await;
    let mut examples = Agent::new(Api::OpenAi, false);
    host.step(&mut examples).await;
    for ticket in 0..120 {
        let mut agent = examples.clone();
        agent.ask(&format!("Sort ticket {ticket}."));
        host.model.say("A bug.", &[]);
        let mut request = request(&agent, &agent.body().to_string());
        request.headers_mut().insert("session-id", "5b1e0c7a94d3f8620ab1c7e9".parse().unwrap());
        assert!(text(host.proxy.handle(request).await.unwrap().into_body()).await.contains("A bug."));
    }
    let sessions = host.runtime.stats().live_sessions;
    assert!((4..12).contains(&sessions), "{sessions}");
}
