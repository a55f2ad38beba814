//! The proxy: `foldlog serve` and `foldlog run`.
//!
//! ```text
//! handler -> asked -> find -> place -> sync -> step -> upstream -> relay -> outlet
//!                                               ^                    |
//!                                               +- overflow, recall -+
//! ```
//!
//! The client keeps the whole history and is the authority on what was said. The proxy keeps what was
//! folded, so on any failure it can send the request on as it came.

mod admin;
pub mod args;
mod asked;
mod body;
mod conversation;
mod encoding;
mod events;
mod find;
mod forms;
mod handler;
mod identity;
mod listed;
mod opening;
mod outlet;
mod pages;
mod place;
mod query;
mod relay;
mod run;
mod scratch;
mod serve;
mod step;
mod storage;
mod summaries;
mod sync;
mod tally;
mod tenants;
mod tuning;
mod upstream;
pub mod window;

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::available_parallelism,
};

use anyhow::{Context, Result};
use axum::{Router, handler::Handler, serve::ListenerExt};
use foldlog::{CancellationToken, Runtime, Settings};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
};

use self::{
    args::Options,
    identity::Tenancy,
    scratch::WithScratch,
    summaries::AsClient,
    tally::Tally,
    tenants::Tenants,
    tuning::{BACKLOG, DRAIN_WAIT, LARGE_SYNCS_PER_CORE, SUMMARY_WAIT, SWEEP_EVERY},
    upstream::Upstreams,
};
pub use self::{run::run, serve::serve, storage::default_location};

struct Proxy {
    runtime: Runtime,
    settings: Settings,
    client: reqwest::Client,
    upstreams: Upstreams,
    tenancy: Tenancy,
    tenants: Tenants,
    /// The window of every model, if one was given.
    window: Option<u64>,
    tally: Arc<Tally>,
    /// Turns at a sync that has much to count.
    large_syncs: Semaphore,
}

impl Proxy {
    async fn start(options: &Options, upstreams: Upstreams, tenancy: Tenancy) -> Result<Arc<Self>> {
        let mut settings = match &options.config {
            Some(path) => Settings::from_file(path).with_context(|| path.display().to_string())?,
            None => Settings::default(),
        };
        // A summary in the background is paid for and lost if the next step goes to another proxy.
        settings.background &= !storage::is_shared(&options.store);
        let tally = Arc::new(Tally::new(settings.clone()));
        let client = upstream::client(&upstreams)?;
        let store = WithScratch::new(storage::open(&options.store).await?);
        let mut builder = Runtime::builder().store(store).settings(settings.clone()).step_deadline(SUMMARY_WAIT);
        // These have no key and are never called. With them, settings may name a provider's cheaper model.
        for provider in forms::PROVIDERS {
            builder = builder.summarizer(AsClient { provider, conversations: Arc::default(), tally: tally.clone() });
        }
        let runtime = builder.start().await?;
        let tenants = Tenants::new(runtime.clone(), tally.clone());
        let large_syncs = Semaphore::new(available_parallelism().map_or(1, usize::from) * LARGE_SYNCS_PER_CORE);
        Ok(Arc::new(Self {
            runtime,
            settings,
            client,
            upstreams,
            tenancy,
            tenants,
            window: options.window,
            tally,
            large_syncs,
        }))
    }

    /// Serves until `stop`, and then lets the requests under way finish.
    async fn serve(self: &Arc<Self>, listener: Listener, routes: Router, stop: impl Future<Output = ()>) -> Result<()> {
        let routes = routes.fallback_service(handler::handle.with_state(self.clone()));
        // Without this, a small event waits for the one before it to be acknowledged.
        let socket = listener.socket.tap_io(|connection| drop(connection.set_nodelay(true)));
        let draining = CancellationToken::new();
        let server = axum::serve(socket, routes).with_graceful_shutdown(draining.clone().cancelled_owned());
        let deadline = async {
            stop.await;
            draining.cancel();
            tokio::time::sleep(DRAIN_WAIT).await;
        };
        let sweeps = async {
            loop {
                tokio::time::sleep(SWEEP_EVERY).await;
                self.tenants.sweep();
            }
        };
        tokio::select! {
            served = server => served?,
            () = deadline => tracing::warn!("requests were still under way at shutdown"),
            () = sweeps => {}
        }
        self.runtime.shutdown().await;
        Ok(())
    }
}

struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    async fn bind(address: &str) -> Result<Self> {
        let bind = async {
            let address = tokio::net::lookup_host(address).await?.next().context("it has no address")?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            anyhow::Ok(Self { address: socket.local_addr()?, socket })
        };
        bind.await.with_context(|| format!("cannot listen on {address}"))
    }
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
