//! The one way by which foldlog reaches a provider.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{Url, redirect};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::{limits::Limit, net, provider::SendError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The body of a response, as it arrives.
pub type ByteStream = BoxStream<'static, Result<Bytes, TransportError>>;

/// Sends HTTP requests. [`Network`] is foldlog's own, and a host can give the proxy any other client.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Sends a request, whose URI is absolute, and returns once the response's head has come. Any status is a
    /// success. It must not follow a redirect, which would take the key elsewhere.
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<ByteStream>, TransportError>;

    /// Whether it signs anew a request that has an AWS signature. If not, a proxy leaves such a request as it is.
    fn signs_for_aws(&self) -> bool {
        false
    }
}

/// A connection could not be made, or broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TransportError(String);

impl TransportError {
    /// An error with this cause, which is logged and shown to clients. Leave out the URL, which can hold a key.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }

    fn of(error: reqwest::Error) -> Self {
        Self(net::causes(&error.without_url()))
    }
}

/// Sends requests over the network, with the system's certificates and proxy settings. Clones share connections.
#[derive(Clone, Debug, Default)]
pub struct Network {
    plain: Arc<Pool>,
    /// Set up only when it is needed, since a local model must work in a container that has no certificates.
    secure: Arc<Pool>,
}

type Pool = OnceLock<Result<reqwest::Client, TransportError>>;

impl Network {
    /// The connections for URLs of this one's scheme.
    pub(super) fn pool(&self, url: &Url) -> Result<&reqwest::Client, TransportError> {
        let is_secure = url.scheme() == "https";
        let pool = if is_secure { &self.secure } else { &self.plain };
        let start = || {
            let builder =
                reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).redirect(redirect::Policy::none());
            builder
                .tls_backend_preconfigured(tls(is_secure).map_err(TransportError::new)?)
                .build()
                .map_err(TransportError::of)
        };
        pool.get_or_init(start).as_ref().map_err(Clone::clone)
    }
}

#[async_trait]
impl Transport for Network {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<ByteStream>, TransportError> {
        let (head, body) = request.into_parts();
        let url = Url::parse(&head.uri.to_string()).map_err(TransportError::new)?;
        let mut request = self.pool(&url)?.request(head.method, url).headers(head.headers);
        if !body.is_empty() {
            request = request.body(body);
        }
        let mut answer = request.send().await.map_err(TransportError::of)?;
        let (status, headers) = (answer.status(), std::mem::take(answer.headers_mut()));
        let mut response = http::Response::new(answer.bytes_stream().map_err(TransportError::of).boxed());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

fn tls(trusts_system: bool) -> Result<rustls::ClientConfig, rustls::Error> {
    let builder =
        rustls::ClientConfig::builder_with_provider(net::crypto_provider()).with_safe_default_protocol_versions()?;
    let builder = if trusts_system {
        builder.with_platform_verifier()?
    } else {
        builder.with_root_certificates(rustls::RootCertStore::empty())
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

/// Reads a body to its end, unless it is over the limit.
pub(crate) async fn read_whole(mut body: ByteStream, limit: Limit) -> Result<Vec<u8>, SendError> {
    let mut whole = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        limit.check(whole.len() + chunk.len())?;
        whole.extend_from_slice(&chunk);
    }
    Ok(whole)
}
