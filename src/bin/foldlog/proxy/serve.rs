//! `foldlog serve`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use foldlog::proxy::{Tenancy, Upstreams};
use tracing_subscriber::EnvFilter;

use super::{Listener, Server, admin, args::Options, pages};
use crate::{launch, terminal};

const ADDRESS: &str = "127.0.0.1:8787";

pub async fn serve(options: Options) -> Result<()> {
    let filter = EnvFilter::try_from_env("FOLDLOG_LOG").unwrap_or_else(|_| EnvFilter::new("warn"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    // Each stream takes two descriptors, and the usual soft limit is 1,024.
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    }

    let upstreams = options.upstream().map_err(anyhow::Error::msg)?.map_or(Upstreams::Vendors, Upstreams::at);
    let stop = stop_signal()?;
    let listener = Listener::bind(options.listen.as_deref().unwrap_or(ADDRESS)).await?;
    let routes = admin::routes(listener.address.ip())?;
    let mut notes = Vec::new();
    let (network, aws) = (launch::own_network(&mut notes)?, options.sign_aws.then(launch::AwsIdentity::default));
    let server = Server::start(&options, Tenancy::credential(), network, aws).await?;
    terminal::aside(format!("foldlog: listening on http://{}", listener.address));
    let (pages, where_to_look) = pages::routes(&server, listener.address)?;
    terminal::aside(format!("foldlog: {where_to_look}"));
    notes.iter().for_each(|note| terminal::aside(format!("foldlog: {note}")));
    server.serve(listener, routes.merge(pages).merge(server.proxy.router(upstreams)), stop).await
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
