//! An agent server with many sessions, for any OpenAI-compatible model. Its README lists its routes.
//!
//! ```text
//! cargo run --example agent_server -- --base-url http://127.0.0.1:8080/v1 --model qwen3 --window 32768
//! ```
//!
//! A turn is one call, in `turns.rs`. The rest puts the library on HTTP.

mod app;
mod conversation;
mod error;
mod events;
mod extract;
mod hooks;
mod options;
mod records;
mod routes;
mod tenants;
mod tools;
mod turns;

use std::{io::IsTerminal, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Parser;
use foldlog::{CancellationToken, Runtime, store};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

use crate::{app::App, hooks::Verdicts, options::Options, tenants::Tenants};

/// How long a client that has stopped reading may hold up the exit.
const GRACE: Duration = Duration::from_secs(5);
const TIDY_EVERY: Duration = Duration::from_secs(5);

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

    let agent = options.agent(&std::env::var("FOLDLOG_API_KEY").unwrap_or_default())?;
    let idle = Duration::from_secs(options.idle_seconds);
    let settings = options.settings()?;
    let header = agent.header(&settings)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {}", options.port))?;
    let verdicts = Verdicts::default();
    let runtime = Runtime::builder()
        .store(store::open(&options.store).await?)
        .settings(settings)
        .summarizer(agent.clone())
        .hooks(verdicts.clone())
        .idle_timeout(idle)
        .start()
        .await?;
    let app = Arc::new(App {
        runtime: runtime.clone(),
        header,
        tenants: Tenants::new(options, agent),
        turns: Default::default(),
        verdicts,
        metrics,
        recent: Default::default(),
    });
    tokio::spawn(tidy(app.clone(), idle));

    println!("listening on http://{}", listener.local_addr()?);
    let server = axum::serve(listener, routes::router(app)).with_graceful_shutdown(stop.clone().cancelled_owned());
    let server = tokio::spawn(server.into_future());
    stop.cancelled().await;

    // This ends the turns, and then the event streams.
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
    Ok(PrometheusBuilder::new().set_buckets(&[0.01, 0.1, 1.0, 10.0, 60.0, 300.0])?.install_recorder()?)
}

/// Drops what would otherwise pile up: handles to idle sessions, and samples that nobody has scraped.
async fn tidy(app: Arc<App>, idle: Duration) {
    loop {
        tokio::time::sleep(TIDY_EVERY).await;
        app.forget_older_than(idle);
        app.metrics.run_upkeep();
    }
}
