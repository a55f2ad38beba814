//! An agent server with many sessions, for any OpenAI-compatible model. `docs/server.md` lists its routes.
//!
//! ```text
//! cargo run --example agent_server -- --base-url http://127.0.0.1:8080/v1 --model qwen3 --window 32768
//! ```
//!
//! `agent.rs` is the part that a host needs. The rest puts it on HTTP.

mod agent;
mod error;
mod events;
mod extract;
mod hooks;
mod options;
mod routes;
mod tools;
mod turns;

use std::{io::IsTerminal, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Parser;
use foldlog::{CancellationToken, Runtime, provider::HttpSummarizer, store};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

use crate::{agent::Agent, hooks::Verdicts, options::Options, routes::App, turns::Turns};

/// How long a client that has stopped reading may hold up the exit.
const GRACE: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().with_default_directive(tracing::Level::INFO.into()).from_env_lossy())
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    let stop = stop_signal()?;
    let metrics = metrics()?;

    let (client, settings, header) = (options.client()?, options.settings()?, options.header()?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {}", options.port))?;
    let verdicts = Verdicts::default();
    let runtime = Runtime::builder()
        .store(store::open(&options.store).await?)
        .settings(settings)
        .summarizer(HttpSummarizer::with_client(client.clone(), &options.model))
        .hooks(verdicts.clone())
        .idle_timeout(Duration::from_secs(options.idle_seconds))
        .start()
        .await?;
    let turns = Arc::new(Turns::new(Agent { client }, stop.clone()));
    let app = routes::router(App { runtime: runtime.clone(), header, turns: turns.clone(), verdicts, metrics });

    println!("listening on http://{}", listener.local_addr()?);
    let server = axum::serve(listener, app).with_graceful_shutdown(stop.clone().cancelled_owned());
    let server = tokio::spawn(server.into_future());
    stop.cancelled().await;

    // Turns end first, so that their ends are logged. The runtime's stop then ends the event streams.
    turns.ended().await;
    runtime.shutdown().await;
    if tokio::time::timeout(GRACE, server).await.is_err() {
        tracing::warn!("some connections were still open");
    }
    Ok(())
}

/// A token that SIGINT or SIGTERM cancels.
fn stop_signal() -> std::io::Result<CancellationToken> {
    #[cfg(unix)]
    let [mut first, mut second] = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]
    };
    #[cfg(windows)]
    let (mut first, mut second) = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
        }
        drop(guard);
    });
    Ok(stop)
}

/// Collects what the runtime reports through the `metrics` facade.
fn metrics() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&[0.01, 0.1, 1.0, 10.0, 60.0, 300.0])?.install_recorder()?;
    let upkeep = handle.clone();
    // Without this, samples pile up for as long as nobody scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}
