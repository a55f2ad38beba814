//! Mounts the proxy at `/llm` in a host's own server.

use axum::{Router, routing::get};
use foldlog::{
    proxy::{Proxy, Tenancy, Upstreams},
    store::SqliteStore,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = Proxy::runtime().store(SqliteStore::open("sessions.db").await?).start().await?;
    // The host's own login, in front of this server, says whose request it is.
    let by_account = Tenancy::by(|request| Some(request.headers.get("x-account")?.to_str().ok()?.to_owned()));
    let proxy = Proxy::builder(runtime.clone()).tenancy(by_account).build();
    let app =
        Router::new().route("/", get("the host's own page")).nest_service("/llm", proxy.router(Upstreams::Vendors));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    axum::serve(listener, app).with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) }).await?;
    proxy.shutdown().await;
    runtime.shutdown().await;
    Ok(())
}
