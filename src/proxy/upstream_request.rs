//! A client's request on its way upstream, and the headers that go with it.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, Uri, header, request::Parts};
use reqwest::Url;

use super::ProxyError;
use crate::provider::{ByteStream, Transport};

/// Headers that describe one connection.
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Copilot bills a request that a person began, and says in this header whether one did.
const INITIATOR: HeaderName = HeaderName::from_static("x-initiator");

/// A request, addressed to the upstream.
#[derive(Clone)]
pub(super) struct UpstreamRequest {
    pub(super) method: Method,
    uri: Uri,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl UpstreamRequest {
    pub(super) fn new(head: &Parts, body: Bytes) -> Result<Self, ProxyError> {
        let url = Url::parse(&head.uri.to_string()).ok().filter(|_| head.method != Method::CONNECT);
        let url = url.ok_or(ProxyError::NoUpstream)?;
        Ok(Self { method: head.method.clone(), uri: head.uri.clone(), url, headers: end_to_end(&head.headers), body })
    }

    /// The same with a body that the proxy has written.
    pub(super) fn with_body(mut self, body: impl Into<Bytes>) -> Self {
        self.headers.remove(header::CONTENT_LENGTH);
        self.headers.remove(header::CONTENT_ENCODING);
        Self { body: body.into(), ..self }
    }

    /// The same for an answer that the proxy must read.
    pub(super) fn for_reading(mut self) -> Self {
        self.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self
    }

    /// The same as a further call, which must not be taken for a repeat of the first, or billed as the user's.
    pub(super) fn further(mut self) -> Self {
        self.headers.remove("idempotency-key");
        self.headers.remove("x-idempotency-key");
        if self.headers.contains_key(INITIATOR) {
            self.headers.insert(INITIATOR, HeaderValue::from_static("agent"));
        }
        self
    }

    /// Sends it, and gives the answer as it comes.
    pub(super) async fn send(self, transport: &dyn Transport) -> Result<Response<ByteStream>, ProxyError> {
        let mut request = http::Request::new(self.body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (self.method, self.uri, self.headers);
        let sent = transport.send(request).await;
        let mut answer =
            sent.inspect_err(|_| metrics::counter!("foldlog_proxy_upstream_failures_total").increment(1))?;
        *answer.headers_mut() = end_to_end(answer.headers());
        Ok(answer)
    }
}

/// A body that is all there.
pub(super) fn whole(body: impl Into<Bytes>) -> ByteStream {
    stream::iter([Ok(body.into())]).boxed()
}

/// The headers that a proxy passes on.
fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let mut kept = headers.clone();
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|names| names.to_str().ok());
    for name in listed.flat_map(|names| names.split(',')).map(str::trim).chain(HOP_BY_HOP) {
        kept.remove(name);
    }
    kept
}
