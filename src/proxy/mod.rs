//! A proxy that folds the conversations of clients which know nothing of it.
//!
//! [`Proxy::handle`] takes a request and gives the response, and sends what it must by a
//! [`Transport`]. It has no socket, so it can be wrapped round any HTTP client.
//! [`Proxy::router`] serves it from a host's own server:
//!
//! ```no_run
#![doc = include_str!("../../examples/mounted_proxy.rs")]
//! ```
//!
//! `docs/proxy.md` has the rules that it keeps.

// A step's way through the files:
//
// handler -> client_request -> session_resolver -> step -> attempts -> folded_body -> upstream_request -> relay
//                                                   ^                                                       |
//                                                   +------------------ refusal, recall --------------------+

#[cfg(any(feature = "async-openai", feature = "rig"))]
pub mod adapters;
mod attempts;
mod budget;
mod claim;
mod client_messages;
mod client_request;
mod control;
mod conversation;
mod encoding;
mod error;
mod fallbacks;
mod folded_body;
mod handler;
mod index;
mod local_servers;
mod pass_through;
mod recent_summaries;
mod relay;
mod response_sender;
mod router;
mod scope;
mod session_header;
mod session_resolver;
mod side_requests;
mod status;
mod steering;
mod step;
mod storage;
mod summaries;
mod tally;
mod tenancy;
mod tenant;
mod tenants;
mod token_holder;
mod tuning;
mod upstream_auth;
mod upstream_request;
mod upstreams;
mod window;

use std::{
    fmt,
    sync::{Arc, Weak},
    thread::available_parallelism,
};

use bytes::Bytes;
pub use reqwest::Url;
use tokio::sync::Semaphore;

use self::{
    budget::BodyBudget,
    local_servers::LocalServers,
    storage::Storage,
    tally::ProxyTally,
    tenants::Tenants,
    tuning::{BODY_MEMORY, LARGE_SYNCS_PER_CORE, SUMMARY_WAIT, SWEEP_EVERY},
};
pub use self::{
    error::ProxyError,
    status::ConversationStatus,
    tally::Totals,
    tenancy::Tenancy,
    upstreams::{Mount, Upstreams},
};
pub use crate::wire::PassReason;
use crate::{
    actors::{self, Runtime},
    provider::{ByteStream, Network, Transport},
};

/// Folds the requests that it is handed, in every wire form. Clones share it.
#[derive(Clone)]
pub struct Proxy(Arc<ProxyState>);

struct ProxyState {
    runtime: Runtime,
    transport: Arc<dyn Transport>,
    tenancy: Tenancy,
    /// The window of every model, if the host has given one.
    window: Option<u64>,
    storage: Storage,
    tenants: Tenants,
    tally: Arc<ProxyTally>,
    /// Turns at a sync that has much to count.
    large_syncs: Semaphore,
    bodies: BodyBudget,
    local_servers: LocalServers,
    is_shadow: bool,
    project: Option<String>,
}

/// Sets a [`Proxy`] up.
#[must_use]
pub struct Builder {
    runtime: Runtime,
    transport: Arc<dyn Transport>,
    tenancy: Tenancy,
    window: Option<u64>,
    body_memory: usize,
    is_shadow: bool,
    project: Option<String>,
}

impl Proxy {
    /// A runtime's builder that suits a proxy. A step waits for a summary only as long as clients wait for a step,
    /// and the settings may name a cheaper model of any vendor's for summaries.
    pub fn runtime() -> actors::Builder {
        summaries::stand_ins().fold(Runtime::builder().step_deadline(SUMMARY_WAIT), actors::Builder::summarizer)
    }

    /// A proxy whose sessions are in this runtime, with its store, settings and hooks.
    ///
    /// Summaries are asked for as each client asks for its steps, with its key. Only a tenant that the host has
    /// [registered](Runtime::set_tenant) has summarizers of the host's choosing.
    pub fn builder(runtime: Runtime) -> Builder {
        Builder {
            runtime,
            transport: Arc::new(Network::default()),
            tenancy: Tenancy::credential(),
            window: None,
            body_memory: BODY_MEMORY,
            is_shadow: false,
            project: None,
        }
    }

    /// Serves a request whose URI is the provider's, and returns once the response's head is known. Dropping the
    /// future or the body hangs up on the provider.
    ///
    /// A provider's refusal is a response. Whatever goes wrong with a session or the store, the request is sent.
    pub async fn handle(&self, request: http::Request<Bytes>) -> Result<http::Response<ByteStream>, ProxyError> {
        handler::handle(self.0.clone(), request).await
    }

    /// A router that serves every path, and sends each request to its upstream. Nest it to give it a folder.
    pub fn router(&self, upstreams: Upstreams) -> axum::Router {
        router::router(self.clone(), upstreams)
    }

    /// What it has done so far.
    pub fn totals(&self) -> Totals {
        self.0.tally.totals()
    }

    /// Stores what is only in memory, and forgets the clients' keys. Call it once requests have stopped, and before
    /// the runtime's [`shutdown`](Runtime::shutdown).
    pub async fn shutdown(&self) {
        tenants::sweep(&self.0, std::time::Duration::ZERO).await;
    }
}

impl Builder {
    /// Sets the window of every model. Without it, a local server is asked for its own, and any other is assumed from
    /// the model's name until a refusal states it.
    pub fn window(self, tokens: impl Into<Option<u64>>) -> Self {
        Self { window: tokens.into().filter(|tokens| *tokens > 0), ..self }
    }

    /// Sets how many bytes the bodies of all requests under way may have together. The default is 256 MiB, and the
    /// least is 128 MiB. Past it a request waits for up to five seconds, and then gets [`ProxyError::Busy`].
    ///
    /// It counts what the [router](Proxy::router) receives, and what is decompressed.
    pub fn body_memory(self, bytes: impl Into<Option<usize>>) -> Self {
        Self { body_memory: bytes.into().unwrap_or(BODY_MEMORY), ..self }
    }

    /// In shadow mode the proxy changes no request and makes no call of its own. It still logs each conversation, and
    /// prices what folding would have sent.
    pub fn shadow(self, is_shadow: bool) -> Self {
        Self { is_shadow, ..self }
    }

    /// Names the project that its new sessions belong to, such as the folder in which the agent works.
    pub fn project(self, project: impl Into<Option<String>>) -> Self {
        Self { project: project.into(), ..self }
    }

    /// Sets how tenants are told apart. By default each credential is one.
    pub fn tenancy(self, tenancy: Tenancy) -> Self {
        Self { tenancy, ..self }
    }

    /// Sets the HTTP client by which requests and summary calls go upstream.
    pub fn transport(self, transport: impl Transport) -> Self {
        Self { transport: Arc::new(transport), ..self }
    }

    /// Starts the proxy.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn build(self) -> Proxy {
        let Self { runtime, transport, tenancy, window, body_memory, is_shadow, project } = self;
        runtime.load_tokenizer();
        let bodies = BodyBudget::new(body_memory);
        let large_syncs = Semaphore::new(available_parallelism().map_or(1, usize::from) * LARGE_SYNCS_PER_CORE);
        let (storage, tenants, tally, local_servers) = Default::default();
        let shared = Arc::new(ProxyState {
            runtime,
            transport,
            tenancy,
            window,
            storage,
            tenants,
            tally,
            large_syncs,
            bodies,
            local_servers,
            is_shadow,
            project,
        });
        tokio::spawn(keep_sweeping(Arc::downgrade(&shared)));
        Proxy(shared)
    }
}

async fn keep_sweeping(proxy: Weak<ProxyState>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(proxy) = proxy.upgrade() else { return };
        tenants::sweep(&proxy, tuning::IDLE).await;
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Proxy").field("window", &self.0.window).finish_non_exhaustive()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Builder").field("window", &self.window).finish_non_exhaustive()
    }
}
