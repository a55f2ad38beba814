//! What `run` says was paid, against a provider that charges by the rules of its cache.

use std::{
    collections::HashSet,
    process::Stdio,
    sync::{Arc, Mutex},
};

use axum::Json;
use foldlog::Api;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    agent::Agent,
    mock::{Mock, Seen},
    support::{Proxy, foldlog},
};

const MODEL: &str = "claude-sonnet-4-6";
/// Its list prices, in dollars for a million tokens.
const INPUT: f64 = 3.0;
const CACHE_READ: f64 = 0.3;
const CACHE_WRITE: f64 = 3.75;
const OUTPUT: f64 = 15.0;
const IMAGE_TOKENS: usize = 1100;
const REPLY_TOKENS: usize = 40;

#[derive(Default)]
struct Provider {
    /// The prompts that have ended at a cache mark.
    cached: HashSet<String>,
    dollars: f64,
    calls: usize,
    recalls: usize,
}

impl Provider {
    fn answer(&mut self, request: &Seen) -> Json<Value> {
        let body = &request.body;
        let list = |value: &Value| value.as_array().cloned().unwrap_or(vec![json!({ "type": "text", "text": value })]);
        let contents = list(&body["messages"]).into_iter().map(|message| message["content"].clone());
        let blocks =
            [body["tools"].clone(), body["system"].clone()].into_iter().chain(contents).flat_map(|part| list(&part));
        let (mut prompt, mut tokens, mut read, mut marked, mut marks) = (String::new(), 0, 0, 0, Vec::new());
        for mut block in blocks {
            let is_marked = block.as_object_mut().unwrap().shift_remove("cache_control").is_some();
            prompt += &block.to_string();
            tokens += if block["type"] == "image" { IMAGE_TOKENS } else { block.to_string().len() / 4 };
            if self.cached.contains(&prompt) {
                read = tokens;
            }
            if is_marked {
                marked = tokens;
                marks.push(prompt.clone());
            }
        }
        self.cached.extend(marks);
        let written = marked.saturating_sub(read);
        let plain = tokens - read - written;
        let parts = [(plain, INPUT), (read, CACHE_READ), (written, CACHE_WRITE), (REPLY_TOKENS, OUTPUT)];
        self.dollars += parts.iter().map(|(tokens, price)| *tokens as f64 * price / 1e6).sum::<f64>();

        self.calls += 1;
        let call = |name: &str, input| json!({ "type": "tool_use", "id": format!("c{}", self.calls), "name": name, "input": input });
        let recalls = request.text.contains(r#""name":"recall_search""#) && self.calls.is_multiple_of(5);
        let (block, stop) = match recalls {
            _ if request.is_summary() => {
                (json!({ "type": "text", "text": "Files were read. ".repeat(15) }), "end_turn")
            }
            true => (call("recall_search", json!({ "query": "river" })), "tool_use"),
            false => (call("read", json!({ "path": format!("file{}", self.calls) })), "tool_use"),
        };
        self.recalls += usize::from(recalls && !request.is_summary());
        let usage = json!({
            "input_tokens": plain, "cache_read_input_tokens": read, "cache_creation_input_tokens": written,
            "output_tokens": REPLY_TOKENS,
        });
        Json(json!({ "role": "assistant", "content": [block], "stop_reason": stop, "usage": usage }))
    }
}

/// A `run` of a command that lives until its input is closed.
async fn start_run(home: &Arc<TempDir>, upstream: &str) -> Proxy {
    let mut command = foldlog(home);
    command.args([
        "run",
        "--window",
        "12000",
        "--upstream",
        upstream,
        "--",
        "sh",
        "-c",
        "echo $ANTHROPIC_BASE_URL; cat",
    ]);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    Proxy { url, pages: String::new(), home: home.clone(), process }
}

async fn steps(agent: &mut Agent, proxy: &Proxy, count: usize) {
    for _ in 0..count {
        let mut body = agent.body();
        body["model"] = MODEL.into();
        let last = &mut body["messages"][agent.history.len() - 1]["content"];
        last.as_array_mut().unwrap().last_mut().unwrap()["cache_control"] = json!({ "type": "ephemeral" });
        agent.received = agent.request(proxy, &body).send().await.unwrap().text().await.unwrap();
        agent.take_reply();
    }
}

#[tokio::test]
async fn run_reports_the_providers_bill_with_images_recall_a_rewind_and_a_resume() {
    let provider = Arc::new(Mutex::new(Provider::default()));
    let served = provider.clone();
    let mock = Mock::start(move |request| served.lock().unwrap().answer(request)).await;
    let home = Arc::new(TempDir::new().unwrap());
    let mut agent = Agent::new(Api::Anthropic, false).with_long_files();
    let image = json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "AAAA".repeat(9000) } });
    agent.history = vec![json!({ "role": "user", "content": [image, { "type": "text", "text": "Read the files." }] })];

    let mut total = 0.0;
    for _ in ["the first run", "its resume"] {
        let proxy = start_run(&home, &mock.url).await;
        steps(&mut agent, &proxy, 16).await;
        agent.history.truncate(agent.history.len() - 6);
        steps(&mut agent, &proxy, 6).await;
        let report = String::from_utf8(proxy.process.wait_with_output().await.unwrap().stderr).unwrap();

        let mut provider = provider.lock().unwrap();
        let (charged, recalls) = (std::mem::take(&mut provider.dollars), std::mem::take(&mut provider.recalls));
        let paid: f64 = report.split_once("paid $").expect(&report).1.split(' ').next().unwrap().parse().unwrap();
        assert!((paid - charged).abs() < 0.0001 && recalls > 0, "{charged} with {recalls} recalls: {report}");
        total += charged;
    }
    let stats = foldlog(&home).args(["stats", "--json"]).output().await.unwrap().stdout;
    let stats: Value = serde_json::from_slice(&stats).unwrap();
    assert!(
        (stats["totals"][0]["costs"]["dollars"]["total"].as_f64().unwrap() - total).abs() < 1e-9,
        "{total}: {stats}"
    );
}
