//! Whatever succeeds without the proxy succeeds with it, and is not changed until something is folded.

use axum::http::StatusCode;
use fastrand::Rng;
use foldlog::{Api, provider::Transport};
use serde_json::{Value, json};

use crate::{
    agent::{APIS, Agent, long_file},
    embedded::{Embedded, request, text},
    model::{Ids, Model, Said, Seen},
};

const WINDOW: usize = 16_000;
const STEPS: usize = 24;
/// What shows that a request is folded.
const FOLDS: [&str; 2] = ["by the system", "compacted-summary"];

/// A model that refuses, in words that say nothing, every request that has `disliked` in it.
fn make_strict(model: &Model, disliked: Option<(&'static str, StatusCode)>) {
    model.set_window(WINDOW);
    model.set_mind(Ids::Weak, move |seen: &Seen| match disliked {
        Some((text, status)) if seen.text.contains(text) => Err(status),
        _ if seen.is_summary() => Ok(Said { text: "Files were read. ".repeat(15), ..Said::default() }),
        _ => Ok(Said { text: "On.".into(), thought: None, calls: vec!["read"] }),
    });
}

/// The agent's request, as one client or another would write it.
fn written(agent: &Agent, rng: &mut Rng) -> String {
    let mut body = Agent { has_tools: rng.u8(..8) > 0, ..agent.clone() }.body();
    match (rng.u8(..6), agent.api) {
        (0, Api::Gemini) => body["toolConfig"] = json!({ "functionCallingConfig": { "mode": "NONE" } }),
        (0, Api::Anthropic) => body["tool_choice"] = json!({ "type": "tool", "name": "read" }),
        (0, _) => body["tool_choice"] = "none".into(),
        (1, Api::Anthropic | Api::OpenAi) => body["max_tokens"] = 12_000.into(),
        (2, _) => body["x_unknown"] = json!({ "n": 1.50, "none": null }),
        // The start of the reply is given.
        (3, Api::Anthropic | Api::OpenAi) => {
            body["messages"].as_array_mut().unwrap().push(json!({ "role": "assistant", "content": "Well, " }));
        }
        _ => {}
    }
    if rng.bool() { serde_json::to_string_pretty::<Value>(&body).unwrap() } else { body.to_string() }
}

fn is_reply((status, body): &(u16, String)) -> bool {
    *status == 200 && !body.contains("response.failed")
}

/// Returns how many requests were folded, and how many were refused when folded and then sent another way.
async fn compare(api: Api, seed: u64) -> (usize, usize) {
    let mut rng = Rng::with_seed(seed);
    let disliked = [None, Some("recall_search"), Some("by the system"), Some("compacted-summary")][seed as usize % 4];
    let disliked =
        disliked.zip(rng.choice([StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::INTERNAL_SERVER_ERROR]));
    let host = Embedded::start(rng.choice([None, Some(WINDOW as u64), Some(WINDOW as u64 / 2)]).flatten()).await;
    let alone = Model::without_socket();
    make_strict(&host.model, disliked);
    make_strict(&alone, disliked);

    let mut agent = Agent::new(api, rng.bool());
    let (mut folded, mut resent) = (0, 0);
    for step in 0..STEPS {
        agent.file = if rng.u8(..4) > 0 { long_file() } else { String::new() };
        if rng.u8(..4) == 0 {
            agent.ask(rng.choice(["Go on.", " ", "Ünïcode\r\n\ttoo."]).unwrap());
        }
        let body = written(&agent, &mut rng);
        let direct = alone.send(request(&agent, &body)).await.unwrap();
        let direct = (direct.status().as_u16(), text(direct.into_body()).await);
        let proxied = host.ask(&agent, &body).await;
        let sent: Vec<_> = host.model.take_seen().into_iter().filter(|seen| !seen.is_summary()).collect();

        let place = format!("{api:?}, seed {seed}, step {step}");
        assert!(is_reply(&proxied) || (disliked.is_some() && !is_reply(&direct)), "{place}: {proxied:?}");
        let has_fold = |seen: &Seen| FOLDS.iter().any(|sign| seen.text.contains(sign));
        folded += usize::from(sent.iter().any(has_fold));
        if folded == 0 {
            assert!(sent.len() == 1 && sent[0].text == body, "{place}: {}", sent[0].text);
            assert_eq!(proxied, direct, "{place}");
        }
        if !is_reply(&proxied) {
            break;
        }
        resent += usize::from(sent.len() > 1 && has_fold(&sent[0]));
        agent.received = proxied.1;
        agent.take_reply();
    }
    assert_eq!((host.proxy.totals().last_failure, host.model.malformed()), (None, 0), "{api:?}, seed {seed}");
    (folded, resent)
}

#[tokio::test(start_paused = true)]
async fn what_succeeds_alone_succeeds_and_is_the_same_bytes_until_the_first_fold() {
    for api in APIS {
        let mut counts = Vec::new();
        for seed in crate::support::seeds(4) {
            counts.push(compare(api, seed).await);
        }
        assert!(counts.iter().any(|(folded, resent)| *folded > 0 && *resent > 0), "{api:?}: {counts:?}");
    }
}
