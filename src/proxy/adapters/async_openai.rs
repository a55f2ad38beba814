//! The adapter as a tower service for async-openai, and that crate's services as transports.

use std::{
    fmt,
    task::{Context, Poll},
};

use async_openai::{
    error::OpenAIError,
    middleware::{
        HttpRequestFactory,
        retry::{OpenAIRetry, OpenAIRetryLayer},
    },
};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, header};
use tower::{Layer, Service, ServiceExt};

use super::{Adapter, Secrets, UsageChunk};
use crate::{
    provider::{ByteStream, Transport, TransportError, streamed},
    proxy::{ProxyError, error::error_body, upstream_request::whole},
    wire::guess_form,
};

impl Adapter {
    /// A service for async-openai's `Client::with_http_service`. That method takes the client's own retries away, so
    /// this has the same ones.
    pub fn openai_service(&self) -> OpenAIRetry<OpenAiService> {
        OpenAIRetryLayer::default().layer(OpenAiService::new(self.clone()))
    }
}

/// The last service of an async-openai stack, in the place of `ReqwestService`. It does not retry.
///
/// An error of the proxy's own is a response with [its status](ProxyError::status), so a layer that retries server
/// errors also retries a connection that failed.
#[derive(Clone, Debug)]
pub struct OpenAiService(Adapter);

impl OpenAiService {
    /// Sends by this adapter.
    pub fn new(adapter: Adapter) -> Self {
        Self(adapter)
    }
}

impl Service<HttpRequestFactory> for OpenAiService {
    type Response = reqwest::Response;
    type Error = OpenAIError;
    type Future = BoxFuture<'static, Result<reqwest::Response, OpenAIError>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), OpenAIError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, factory: HttpRequestFactory) -> Self::Future {
        Box::pin(serve(self.0.clone(), factory))
    }
}

async fn serve(adapter: Adapter, factory: HttpRequestFactory) -> Result<reqwest::Response, OpenAIError> {
    let (head, body) = Request::<reqwest::Body>::try_from(factory.build().await?)?.into_parts();
    // Only a form with files is built as a stream.
    let is_upload = body.as_bytes().is_none();
    let body = axum::body::to_bytes(axum::body::Body::new(body), usize::MAX).await;
    let request = Request::from_parts(head, body.map_err(|error| OpenAIError::Boxed(error.into_inner()))?);
    let form = guess_form(request.uri().path(), |name| request.headers().contains_key(name));
    let answer =
        if is_upload { adapter.upload(request).await } else { adapter.handle(request, UsageChunk::Hidden).await };
    let response = answer.unwrap_or_else(|error: ProxyError| {
        let mut response = Response::new(whole(error_body(form, &error).to_string()));
        *response.status_mut() = error.status();
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    });
    Ok(response.map(reqwest::Body::wrap_stream).into())
}

/// A service of async-openai's as the proxy's [transport](crate::proxy::Builder::transport), for an agent that has set
/// up its own HTTP client. Redirects are followed if that client follows them.
#[derive(Clone)]
pub struct OpenAiTransport<S>(S);

impl<S> OpenAiTransport<S> {
    /// Sends by this service, such as `ReqwestService::new(client)`.
    pub fn new(service: S) -> Self {
        Self(service)
    }
}

impl<S> fmt::Debug for OpenAiTransport<S> {
    // An HTTP client may show its default headers, with a key among them.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("OpenAiTransport").finish_non_exhaustive()
    }
}

#[async_trait]
impl<S> Transport for OpenAiTransport<S>
where
    S: Service<HttpRequestFactory, Response = reqwest::Response> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<OpenAIError>,
{
    async fn send(&self, request: Request<Bytes>) -> Result<Response<ByteStream>, TransportError> {
        let secrets = Secrets::of(&request)?;
        let factory = HttpRequestFactory::new(move || {
            std::future::ready(reqwest::Request::try_from(request.clone()).map_err(OpenAIError::from))
        });
        let answer = self.0.clone().oneshot(factory).await.map_err(|error| secrets.hide_in(&error.into()))?;
        Ok(streamed(answer, move |error| secrets.hide_in(&error)))
    }
}
