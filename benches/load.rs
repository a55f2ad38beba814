//! Many sessions at once on SQLite, under the default preset. It prints JSON; `docs/performance.md` has the method.
//!
//! `cargo bench --bench load -- MILLISECONDS` sets how long the model takes over a step.

mod workload;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use foldlog::{Runtime, store::SqliteStore};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use workload::{Agent, Canned, Outcome, quantile_ms, resident_bytes};

const SESSIONS: usize = 10_000;
const ACTIVE: usize = 1000;
const STEPS: usize = 20;
/// Small, so that twenty steps bring both masking and a summary.
const WINDOW: u64 = 3000;
const SUMMARY_TIME: Duration = Duration::from_secs(2);

#[tokio::main]
async fn main() -> Outcome<()> {
    let step_time = Duration::from_millis(std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1000));
    let folder = tempfile::tempdir()?;
    let start = async |name, summary_time| {
        let store = SqliteStore::open(folder.path().join(name)).await?;
        Outcome::Ok(Runtime::builder().store(store).summarizer(Canned(summary_time)).start().await?)
    };
    let load = load(start("load", SUMMARY_TIME).await?, step_time).await?;
    let history = tokio::spawn(history(start("history", Duration::ZERO).await?)).await??;
    println!("{:#}", json!({ "load": load, "history": history }));
    Ok(())
}

/// Makes steps, and returns how long each `pre_step` took. A request that does not fit is an error.
async fn converse(agent: &mut Agent, steps: usize, step_time: Duration) -> Outcome<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..steps {
        agent.fill(1).await?;
        let start = Instant::now();
        if agent.turn()?.pre_step().await?.is_over() {
            return Err("a request did not fit".into());
        }
        times.push(start.elapsed());
        if !step_time.is_zero() {
            tokio::time::sleep(step_time).await;
        }
        agent.fill(1).await?;
    }
    Ok(times)
}

async fn load(runtime: Runtime, step_time: Duration) -> Outcome<Value> {
    let (peak, start) = (Arc::new(AtomicUsize::new(0)), Instant::now());
    let watched = peak.clone();
    let watcher = tokio::spawn(async move {
        loop {
            watched.fetch_max(resident_bytes(), Ordering::Relaxed);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let session = |number: usize| {
        let runtime = runtime.clone();
        let task = tokio::spawn(async move {
            // Users do not all arrive in the same instant.
            tokio::time::sleep(step_time * (STEPS * number) as u32 / ACTIVE as u32 * u32::from(number < ACTIVE)).await;
            let start = Instant::now();
            let mut agent = Agent::new(runtime.session(number.to_string()).await?, WINDOW).await?;
            let times = converse(&mut agent, STEPS, step_time).await?;
            Outcome::Ok((times, start.elapsed(), agent.session.status().await?.compactions, agent.session.clone()))
        });
        async { task.await? }
    };
    // Every handle is kept to the end, as a server might keep them.
    let done: Vec<_> = stream::iter(0..SESSIONS).map(session).buffer_unordered(ACTIVE).try_collect().await?;
    let seconds = start.elapsed().as_secs_f64();
    watcher.abort();
    runtime.shutdown().await;
    let mut steps: Vec<Duration> = done.iter().flat_map(|(times, ..)| times).copied().collect();
    let mut sessions: Vec<Duration> = done.iter().map(|(_, time, ..)| *time).collect();
    let spread = |times: &mut [Duration]| json!({ "median": quantile_ms(times, 0.5), "p99": quantile_ms(times, 0.99), "max": quantile_ms(times, 1.0) });
    Ok(json!({
        "sessions": done.len(),
        "active": ACTIVE,
        "model_step_ms": step_time.as_millis(),
        "steps": steps.len(),
        "steps_per_second": (steps.len() as f64 / seconds).round(),
        "compactions": done.iter().map(|(_, _, compactions, _)| compactions).sum::<u64>(),
        "pre_step_ms": spread(&mut steps),
        "session_ms": spread(&mut sessions),
        "peak_rss_bytes": peak.load(Ordering::Relaxed),
    }))
}

/// The mean cost of a whole step, its two appends and any compaction included, as the log grows.
async fn history(runtime: Runtime) -> Outcome<Vec<Value>> {
    const MEASURED: usize = 500;
    let (mut agent, mut rows) = (Agent::new(runtime.session("long").await?, 32_000).await?, Vec::new());
    for messages in [1000, 10_000, 100_000] {
        let steps = (messages - agent.next) / 2;
        converse(&mut agent, steps, Duration::ZERO).await?;
        let start = Instant::now();
        let mut times = converse(&mut agent, MEASURED, Duration::ZERO).await?;
        let mean = quantile_ms(&mut [start.elapsed() / MEASURED as u32], 0.5);
        rows.push(
            json!({ "messages": messages, "mean_step_ms": mean, "median_pre_step_ms": quantile_ms(&mut times, 0.5) }),
        );
    }
    runtime.shutdown().await;
    Ok(rows)
}
