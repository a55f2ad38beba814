//! The proxy as the HTTP client of an agent that is written with `rig` or `async-openai`.
//!
//! [`Adapter`] hands each request to [`Proxy::handle`], in the same process. `docs/adapters.md` has examples.

#[cfg(feature = "async-openai")]
mod async_openai;
mod dropped;
#[cfg(feature = "rig")]
mod rig;
mod usage;

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response};
use reqwest::Url;

#[cfg(feature = "async-openai")]
pub use self::async_openai::{OpenAiService, OpenAiTransport};
#[cfg(feature = "rig")]
pub use self::rig::RigTransport;
use self::{
    dropped::Replies,
    usage::{UsageChunk, UsageRequests},
};
use super::{Proxy, ProxyError, upstream_request::UpstreamRequest};
use crate::{
    net,
    provider::{ByteStream, Credentials, TransportError},
    wire::{Asks, forms},
};

/// Enough for the end of a reply whose client has seen what it needs. A reply that a user has stopped runs on for
/// no more than a few hundred tokens.
const READ_ON: Duration = Duration::from_secs(2);

/// Puts a [`Proxy`] between a client library and its provider. Clones share it, and it serves any number of
/// conversations.
///
/// With the feature `rig` it is an HTTP client for rig. With `async-openai`, its method `openai_service` gives a
/// service for that crate's client.
#[derive(Clone)]
pub struct Adapter {
    proxy: Proxy,
    read_on: Duration,
    replies: Arc<Replies>,
    usage: Arc<UsageRequests>,
}

impl Adapter {
    /// An adapter whose requests go upstream by this proxy's [transport](super::Builder::transport).
    pub fn new(proxy: Proxy) -> Self {
        Self { proxy, read_on: READ_ON, replies: Arc::default(), usage: Arc::default() }
    }

    /// Sets how long a stream that its client has dropped is still read, since its usage comes at its end. The
    /// provider goes on writing, and charging, meanwhile. The default is 2 seconds, and zero hangs up at once.
    #[must_use]
    pub fn read_on(self, time: Duration) -> Self {
        Self { read_on: time, ..self }
    }

    /// Its proxy, which has the [totals](Proxy::totals).
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// Waits for the streams that are still being read, then [shuts the proxy down](Proxy::shutdown). Call it once
    /// requests have stopped, and before the runtime's own `shutdown`.
    pub async fn shutdown(&self) {
        self.replies.wait_for_all(self.read_on).await;
        self.proxy.shutdown().await;
    }

    async fn handle(&self, request: Request<Bytes>, chunk: UsageChunk) -> Result<Response<ByteStream>, ProxyError> {
        let is_step = forms().any(|form| form.asks(request.uri().path()) == Some(Asks::Step));
        if request.method() != Method::POST || !is_step {
            return self.proxy.handle(request).await;
        }
        let client_request = request.body().clone();
        self.replies.wait_for_earlier(&client_request).await;
        let response = self.usage.send(&self.proxy, request, chunk).await?;
        Ok(response.map(|body| self.replies.watch(body, client_request, self.read_on)))
    }

    /// Sends a form with files. It has no conversation, and may be larger than the proxy allows one to be.
    async fn upload(&self, request: Request<Bytes>) -> Result<Response<ByteStream>, ProxyError> {
        let (head, body) = request.into_parts();
        UpstreamRequest::new(&head, body)?.send(&*self.proxy.0.transport).await
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Adapter").field("proxy", &self.proxy).field("read_on", &self.read_on).finish_non_exhaustive()
    }
}

/// What a host's own HTTP client may quote in an error, and the log must not hold.
struct Secrets {
    url: Url,
    credentials: Credentials,
}

impl Secrets {
    fn of(request: &Request<Bytes>) -> Result<Self, TransportError> {
        let url = Url::parse(&request.uri().to_string()).map_err(TransportError::new)?;
        Ok(Self { credentials: Credentials::of(request.headers(), &url), url })
    }

    fn hide_in(&self, error: &dyn std::error::Error) -> TransportError {
        TransportError::new(self.credentials.hide(&net::causes(error).replace(self.url.as_str(), "[hidden]")))
    }
}
