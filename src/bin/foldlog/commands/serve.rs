//! `foldlog serve`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use foldlog::proxy::{Tenancy, Upstreams};
use tracing_subscriber::EnvFilter;

use crate::{
    launch::{self, AwsIdentity},
    server::{Listener, ProxyOptions, Server, ServerRole, admin},
    terminal,
};

const ADDRESS: &str = "127.0.0.1:8787";

pub async fn run(options: ProxyOptions) -> Result<()> {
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

    let upstreams = options.upstream()?.map_or(Upstreams::Vendors, Upstreams::at);
    let stop = stop_signal()?;
    let listener = Listener::bind(options.listen.as_deref().unwrap_or(ADDRESS)).await?;
    let routes = admin::routes(listener.address.ip())?;
    let mut notes = Vec::new();
    let role = ServerRole {
        command: "serve".into(),
        tenancy: Tenancy::credential(),
        network: launch::own_network(&mut notes)?,
        aws: options.sign_aws.then(AwsIdentity::default),
        project: None,
        control_url: None,
    };
    let server = Server::start(&options, &listener, role).await?;
    let listening = format!("listening on http://{}", listener.address);
    [&listening, &server.pages_note]
        .into_iter()
        .chain(&notes)
        .for_each(|note| terminal::stderr(format!("foldlog: {note}")));
    let routes = routes.merge(server.operator_routes.clone()).merge(server.proxy.control_router());
    listener.serve(routes.merge(server.proxy.router(upstreams)), stop).await;
    server.stop().await;
    Ok(())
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
