//! `foldlog serve` and `foldlog run`, which put the library's proxy on a socket.

mod admin;
pub mod args;
mod pages;
mod run;
mod serve;
pub mod storage;

use std::{net::SocketAddr, pin::pin, time::Duration};

use anyhow::{Context, Result};
use axum::Router;
use foldlog::{
    Runtime, Settings,
    provider::Network,
    proxy::{Proxy, Tenancy},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpSocket};

use self::args::Options;
pub use self::{run::run, serve::serve, storage::default_location};
use crate::launch::AwsIdentity;

/// Under the 30 seconds that Kubernetes gives a process to stop.
const DRAIN_WAIT: Duration = Duration::from_secs(25);
/// The kernel lowers this to its own limit. The default of 128 drops connections in a burst.
const BACKLOG: u32 = 4096;
/// How long a client may take to send a request's headers. It also ends an idle connection, so it is over the 60 to 90
/// seconds for which balancers and HTTP clients keep theirs.
const HEADERS_WAIT: Duration = Duration::from_secs(100);
/// Each connection keeps a buffer of up to this size, which also bounds a request's headers. nginx takes as much.
const CONNECTION_BUFFER_BYTES: usize = 32 << 10;

struct Server {
    proxy: Proxy,
    runtime: Runtime,
    settings: Settings,
}

impl Server {
    /// `tenancy` holds unless the options name a header.
    async fn start(options: &Options, tenancy: Tenancy, network: Network, aws: Option<AwsIdentity>) -> Result<Self> {
        let mut settings = crate::setup::load_settings(options.config.as_deref())?;
        // A summary in the background is paid for and lost if the next step goes to another proxy.
        settings.background &= !storage::is_shared(&options.store);
        let runtime = Proxy::runtime().store(storage::open(&options.store).await?).settings(settings.clone());
        let runtime = runtime.start().await?;
        let tenancy = options.tenant_header.clone().map_or(tenancy, Tenancy::header);
        let proxy = Proxy::builder(runtime.clone()).window(options.window).tenancy(tenancy);
        let proxy = proxy.body_memory(options.body_memory.map(|mib| (mib as usize).saturating_mul(1 << 20)));
        let proxy = match aws {
            Some(identity) => proxy.transport(identity.signer(network)).build(),
            None => proxy.transport(network).build(),
        };
        Ok(Self { proxy, runtime, settings })
    }

    /// Serves until `stop`, and then lets the requests under way finish.
    async fn serve(&self, mut listener: Listener, routes: Router, stop: impl Future<Output = ()>) -> Result<()> {
        let mut http = auto::Builder::new(TokioExecutor::new()).http1_only();
        http.http1().timer(TokioTimer::new()).header_read_timeout(HEADERS_WAIT).max_buf_size(CONNECTION_BUFFER_BYTES);
        let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
        loop {
            let (socket, _) = tokio::select! {
                // This waits out errors, such as having too many files open.
                accepted = axum::serve::Listener::accept(&mut listener.socket) => accepted,
                () = &mut stop => break,
            };
            // Without this, a small event waits for the one before it to be acknowledged.
            let _ = socket.set_nodelay(true);
            let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
            tokio::spawn(connections.watch(connection.into_owned()));
        }
        drop(listener);
        if tokio::time::timeout(DRAIN_WAIT, connections.shutdown()).await.is_err() {
            tracing::warn!("requests were still under way at shutdown");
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
