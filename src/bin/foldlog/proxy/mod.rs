//! `foldlog serve` and `foldlog run`, which put the library's proxy on a socket.

mod admin;
pub mod args;
mod pages;
mod run;
mod serve;
mod storage;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, serve::ListenerExt};
use foldlog::{
    CancellationToken, Runtime, Settings,
    provider::{AwsSigner, Network},
    proxy::{Proxy, Tenancy},
};
use tokio::net::{TcpListener, TcpSocket};

use self::args::Options;
pub use self::{run::run, serve::serve, storage::default_location};

/// Under the 30 seconds that Kubernetes gives a process to stop.
const DRAIN_WAIT: Duration = Duration::from_secs(25);
/// The kernel lowers this to its own limit. The default of 128 drops connections in a burst.
const BACKLOG: u32 = 4096;

struct Server {
    proxy: Proxy,
    runtime: Runtime,
    settings: Settings,
}

impl Server {
    /// `tenancy` holds unless the options name a header.
    async fn start(options: &Options, tenancy: Tenancy) -> Result<Self> {
        let mut settings = match &options.config {
            Some(path) => Settings::from_file(path).with_context(|| path.display().to_string())?,
            None => Settings::default(),
        };
        // A summary in the background is paid for and lost if the next step goes to another proxy.
        settings.background &= !storage::is_shared(&options.store);
        let runtime = Proxy::runtime().store(storage::open(&options.store).await?).settings(settings.clone());
        let runtime = runtime.start().await?;
        let tenancy = options.tenant_header.clone().map_or(tenancy, Tenancy::header);
        let proxy = Proxy::builder(runtime.clone()).window(options.window).tenancy(tenancy);
        let proxy = if options.sign_aws { proxy.transport(AwsSigner::new(Network::default())) } else { proxy }.build();
        Ok(Self { proxy, runtime, settings })
    }

    /// Serves until `stop`, and then lets the requests under way finish.
    async fn serve(&self, listener: Listener, routes: Router, stop: impl Future<Output = ()>) -> Result<()> {
        // Without this, a small event waits for the one before it to be acknowledged.
        let socket = listener.socket.tap_io(|connection| drop(connection.set_nodelay(true)));
        let draining = CancellationToken::new();
        let server = axum::serve(socket, routes).with_graceful_shutdown(draining.clone().cancelled_owned());
        let deadline = async {
            stop.await;
            draining.cancel();
            tokio::time::sleep(DRAIN_WAIT).await;
        };
        tokio::select! {
            served = server => served?,
            () = deadline => tracing::warn!("requests were still under way at shutdown"),
        }
        self.proxy.shutdown().await;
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
