//! How long very large work takes, and what it does to a small session on the same two workers.
//!
//! `cargo bench --bench stalls` prints JSON; `docs/performance.md` has the method.

#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod workload;

use std::time::{Duration, Instant};

use foldlog::{Api, Header, Message, Route, Runtime, Session, Turn, store::SqliteStore};
use serde_json::{Value, json};
use workload::{Agent, Outcome, quantile_ms, resident_bytes, text};

const LARGE_BYTES: usize = 30_000_000;
const PARALLEL_RESULTS: usize = 500;
const RESULT_BYTES: usize = 10_000;
const WINDOW: u64 = 200_000;
const SMALL_STEP_EVERY: Duration = Duration::from_millis(10);

#[tokio::main(worker_threads = 2)]
async fn main() -> Outcome<()> {
    let folder = tempfile::tempdir()?;
    let runtime = Runtime::builder().store(SqliteStore::open(folder.path().join("stalls")).await?).start().await?;
    let mut small = Agent::new(runtime.session("small").await?, WINDOW).await?;
    small.fill(9).await?;

    // First, so that it cannot reuse memory that other work has freed.
    let turn = open_turn(&runtime, "arguments").await?;
    let call =
        format!(r#"{{"type":"tool_use","id":"0","name":"plot","input":{{"y":[{}1]}}}}"#, "1,".repeat(LARGE_BYTES / 2));
    let reply = format!(r#"{{"role":"assistant","content":[{call}]}}"#);
    let arguments = beside(&small, async move {
        step(&turn, Message::parse(&reply)?, Message::tool_result(Api::Anthropic, "0", "Done.")).await
    });
    let arguments = arguments.await?;

    let turn = open_turn(&runtime, "results").await?;
    let (reply, results) = reads(PARALLEL_RESULTS, &code(RESULT_BYTES))?;
    let results = beside(&small, async move { step(&turn, reply, results).await }).await?;

    let turn = open_turn(&runtime, "search").await?;
    let (reply, result) = reads(1, &format!("é{}needle", code(LARGE_BYTES)))?;
    turn.append(reply).await?;
    turn.append(result).await?;
    let search = beside(&small, search_twice(turn.session().clone())).await?;

    let report = json!({ "large_arguments": arguments, "parallel_results": results, "two_searches": search });
    println!("{report:#}");
    runtime.shutdown().await;
    Ok(())
}

/// Runs `work` while the small session keeps stepping. A step is timed from when it was due.
async fn beside(small: &Agent, work: impl Future<Output = Outcome<()>> + Send + 'static) -> Outcome<Value> {
    let (start, before) = (Instant::now(), resident_bytes());
    let (mut steps, mut peak) = (Vec::new(), before);
    let work = tokio::spawn(work);
    while !work.is_finished() {
        let due = Instant::now() + SMALL_STEP_EVERY;
        tokio::time::sleep_until(due.into()).await;
        small.turn()?.pre_step().await?;
        steps.push(due.elapsed());
        peak = peak.max(resident_bytes());
    }
    work.await??;
    Ok(json!({
        "wall_ms": start.elapsed().as_millis(),
        "added_peak_rss_bytes": peak - before,
        "small_step_worst_ms": quantile_ms(&mut steps, 1.0),
    }))
}

async fn open_turn(runtime: &Runtime, id: &str) -> Outcome<Turn> {
    let session = runtime.session(id).await?;
    session.set_header(Header::new(Route::new(Api::Anthropic, "bench", "bench").window(WINDOW))).await?;
    Ok(session.begin_turn("Go.").await?)
}

/// Logs a reply and its results, and gets a request that fits.
async fn step(turn: &Turn, reply: Message, results: Message) -> Outcome<()> {
    turn.append(reply).await?;
    turn.append(results).await?;
    if turn.pre_step().await?.is_over() { Err("the request does not fit".into()) } else { Ok(()) }
}

async fn search_twice(session: Session) -> Outcome<()> {
    let (one, other) = tokio::try_join!(session.search("NEEDLE", 0, 1), session.search("NEEDLE", 0, 1))?;
    if one.hits.is_empty() || other.hits.is_empty() { Err("the text was not found".into()) } else { Ok(()) }
}

fn code(bytes: usize) -> String {
    let mut code = text(0).repeat(bytes / text(0).len() + 1);
    code.truncate(bytes);
    code
}

/// A reply that reads so many files, and one message with all the results.
fn reads(files: usize, content: &str) -> Outcome<(Message, Message)> {
    let call = |id: usize| json!({ "type": "tool_use", "id": id.to_string(), "name": "read_file", "input": { "path": format!("src/{id}.rs") } });
    let result = |id: usize| json!({ "type": "tool_result", "tool_use_id": id.to_string(), "content": format!("{id}{content}") });
    let message = |role: &str, content: Vec<Value>| Message::from_value(&json!({ "role": role, "content": content }));
    Ok((message("assistant", (0..files).map(call).collect())?, message("user", (0..files).map(result).collect())?))
}
