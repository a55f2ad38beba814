//! One conversation with a real llama.cpp server. `docs/code.md` says how to run it.

use serde_json::{Value, json};

use crate::server::{Event, Server, answer, client, eventually, named};

/// A tiny model rambles or stops at once. This holds its replies to a summary's length.
const GRAMMAR: &str = r#"root ::= ([A-Za-z]{1,10} " "){60} "end.""#;
const MOST_TURNS: usize = 60;

/// About a twelfth of the window.
fn report(day: usize, window: u64) -> String {
    let lines =
        (0..window / 240).map(|ship| format!("Ship {ship} came in on day {day} with {} crates. ", ship * 7 + 3));
    lines.collect::<String>() + "Please note this down."
}

fn by_the_model(events: &[Event]) -> Vec<&Value> {
    named(events, "compaction/summary").into_iter().filter(|summary| summary["digest"] == false).collect()
}

#[tokio::test]
#[ignore = "needs a llama.cpp server with one slot, at FOLDLOG_LLAMA_URL"]
async fn a_conversation_with_llama_cpp() {
    let url = std::env::var("FOLDLOG_LLAMA_URL").expect("FOLDLOG_LLAMA_URL should be like http://127.0.0.1:8080");
    let (url, client) = (url.trim_end_matches('/').trim_end_matches("/v1"), client());
    let llama = async |path| answer(client.get(format!("{url}{path}"))).await.1;
    let window = llama("/props").await["default_generation_settings"]["n_ctx"].as_u64().unwrap();

    // The server is told of a window that is too large, so that llama.cpp has to refuse a request.
    let fields = json!({ "temperature": 0, "tool_choice": "none", "grammar": GRAMMAR }).to_string();
    let claimed = (window * 4).to_string();
    let server = Server::start(url, &["--window", &claimed, "--max-output", "8", "--fields", &fields]).await;
    let mut day = 0;
    let mut talk = async || {
        day += 1;
        assert!(day <= MOST_TURNS, "too few compactions: {:?}", named(&server.history("a").await, "remedy"));
        server.say("a", &report(day, window)).await;
        server.history("a").await
    };
    let events = loop {
        let events = talk().await;
        if by_the_model(&events).len() >= 3 {
            break events;
        }
    };
    assert_eq!(named(&events, "compaction/start")[0]["trigger"], "overflow");
    assert_eq!(server.get("/sessions/a").await["window"], window);
    assert!(named(&events, "remedy").contains(&&json!("retry")));
    let usage: Vec<_> = by_the_model(&events).iter().map(|summary| &summary["usage"]).collect();
    println!("remedies: {}\nsummary calls: {}", json!(named(&events, "remedy")), json!(usage));
    assert!(
        usage.iter().any(|usage| usage["cached_tokens"].as_u64() > usage["prompt_tokens"].as_u64().map(|all| all / 2))
    );

    talk().await;
    talk().await;
    server.ok("POST /sessions/a/cancel", Value::Null).await;
    let slot = async || llama("/slots").await[0].take();
    let idle = async || eventually(async || Some(slot().await).filter(|slot| slot["is_processing"] == false)).await;
    let written = |slot: &Value| slot["next_token"][0]["n_decoded"].as_u64().unwrap();
    let (earlier, before) = (idle().await, server.get("/sessions/a/request").await);
    let cancel = async {
        // The count is the last task's until the prompt has been read.
        let is_writing = |slot: &Value| slot["id_task"] != earlier["id_task"] && written(slot) != written(&earlier);
        eventually(async || Some(slot().await).filter(|slot| is_writing(slot) && written(slot) > 1)).await;
        server.ok("POST /sessions/a/cancel", Value::Null).await
    };
    let ((_, compacted), _) = tokio::join!(server.ask("POST /sessions/a/compact", Value::Null), cancel);
    assert_eq!(compacted["code"], "cancelled", "{compacted}");
    let written = written(&idle().await);
    println!("llama.cpp stopped after {written} tokens of the cancelled summary");
    assert!(written < 60, "the grammar's whole reply was written");
    assert_eq!(server.get("/sessions/a/request").await, before);
    talk().await;
}
