//! The socket, and the connections that it accepts.

use std::{
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::Router;
use foldlog::CancellationToken;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::timeout,
};

/// Under the 30 seconds that Kubernetes gives a process to stop.
const DRAIN_WAIT: Duration = Duration::from_secs(25);
/// The kernel lowers this to its own limit. The default of 128 drops connections in a burst.
const BACKLOG: u32 = 4096;
/// How long a client may take to send a request's headers. It also ends an idle connection, so it is over the 60 to 90
/// seconds for which balancers and HTTP clients keep theirs.
const HEADERS_WAIT: Duration = Duration::from_secs(100);
/// Each connection keeps a buffer of up to this size, which also bounds a request's headers. nginx takes as much.
const CONNECTION_BUFFER_BYTES: usize = 32 << 10;
const HTTP2_START: &[u8; 14] = b"PRI * HTTP/2.0";

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: &str) -> Result<Self> {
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

    /// Where this machine's own programs reach it, also if it listens on every address.
    pub fn own_address(&self) -> SocketAddr {
        if self.address.ip().is_unspecified() {
            (Ipv4Addr::LOCALHOST, self.address.port()).into()
        } else {
            self.address
        }
    }

    /// Serves until `stop`, and then lets the requests under way finish.
    pub async fn serve(mut self, routes: Router, stop: impl Future<Output = ()>) {
        let (connections, stopping, mut stop) = (GracefulShutdown::new(), CancellationToken::new(), pin!(stop));
        loop {
            let (socket, _) = tokio::select! {
                // This waits out errors, such as having too many files open.
                accepted = axum::serve::Listener::accept(&mut self.socket) => accepted,
                () = &mut stop => break,
            };
            // Without this, a small event waits for the one before it to be acknowledged.
            let _ = socket.set_nodelay(true);
            let (watcher, stopping, routes) = (connections.watcher(), stopping.clone(), routes.clone());
            tokio::spawn(async move {
                let Some(Some(http)) = stopping.run_until_cancelled(protocol_of(&socket)).await else { return };
                let _ =
                    watcher.watch(http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes))).await;
            });
        }
        drop(self);
        stopping.cancel();
        if timeout(DRAIN_WAIT, connections.shutdown()).await.is_err() {
            tracing::warn!("requests were still under way at shutdown");
        }
    }
}

/// HTTP/2 or HTTP/1, by what the client sends first. hyper can tell too, but would wait for that for ever.
async fn protocol_of(socket: &TcpStream) -> Option<auto::Builder<TokioExecutor>> {
    let mut start = [0; HTTP2_START.len()];
    timeout(HEADERS_WAIT, socket.peek(&mut start)).await.ok()?.ok()?;
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(HEADERS_WAIT).max_buf_size(CONNECTION_BUFFER_BYTES);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(HEADERS_WAIT);
    Some(if start == *HTTP2_START { http.http2_only() } else { http.http1_only() })
}
