//! The one way by which foldlog reaches a provider.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{limits::Limit, provider::SendError};

/// The body of a response, as it arrives.
pub type ByteStream = BoxStream<'static, Result<Bytes, TransportError>>;

/// Sends HTTP requests. [`Network`](super::Network) is foldlog's own, and a host can give the proxy any other client.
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
}

/// A response of reqwest's as a transport gives it. `describe` is for an error in the middle of the body.
pub(crate) fn streamed(
    mut answer: reqwest::Response,
    describe: impl Fn(reqwest::Error) -> TransportError + Send + 'static,
) -> http::Response<ByteStream> {
    let (status, headers) = (answer.status(), std::mem::take(answer.headers_mut()));
    let mut response = http::Response::new(answer.bytes_stream().map_err(describe).boxed());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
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
