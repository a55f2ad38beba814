//! The adapter as an HTTP client for rig, and rig's HTTP clients as transports.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderValue, Request, Response, header};
use rig_http::http_client::{DynHttpClient, Error, HttpClientExt, LazyBody, MultipartForm, StreamingResponse};

use super::{Adapter, Secrets, UsageChunk};
use crate::{
    provider::{ByteStream, Transport, TransportError},
    proxy::upstream_request::whole,
};

type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of the proxy's own is an [`Error::Instance`] that holds a [`ProxyError`](crate::proxy::ProxyError).
impl HttpClientExt for Adapter {
    fn send<T, U>(&self, request: Request<T>) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        T: Into<Bytes> + Send,
        U: From<Bytes> + Send + 'static,
    {
        let (adapter, request) = (self.clone(), request.map(Into::into));
        async move {
            let response = adapter.handle(request, UsageChunk::Shown).await.map_err(Error::instance)?;
            Ok(successful(response).await?.map(lazy))
        }
    }

    fn send_multipart<U>(
        &self,
        request: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        U: From<Bytes> + Send + 'static,
    {
        let adapter = self.clone();
        async move {
            let (mut head, form) = request.into_parts();
            let (boundary, body) = form.encode();
            let kind = HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}"))?;
            head.headers.insert(header::CONTENT_TYPE, kind);
            let response = adapter.upload(Request::from_parts(head, body)).await.map_err(Error::instance)?;
            Ok(successful(response).await?.map(lazy))
        }
    }

    async fn send_streaming<T: Into<Bytes> + Send>(&self, request: Request<T>) -> Result<StreamingResponse> {
        let response = self.handle(request.map(Into::into), UsageChunk::Shown).await.map_err(Error::instance)?;
        Ok(successful(response).await?.map(|body| Box::pin(body.map_err(Error::instance)) as _))
    }
}

/// rig takes a refusal as an error, and reads its status, headers and body from that.
async fn successful(response: Response<ByteStream>) -> Result<Response<ByteStream>> {
    if response.status().is_success() {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let text = match lazy::<Bytes>(body).await {
        Ok(body) => String::from_utf8_lossy(&body).into(),
        Err(error) => format!("the body of the refusal could not be read: {error}"),
    };
    Err(Error::non_success_with_details(head.status, head.headers, text))
}

fn lazy<U: From<Bytes> + 'static>(body: ByteStream) -> LazyBody<U> {
    Box::pin(async move {
        let chunks: Vec<_> = body.try_collect().await.map_err(Error::instance)?;
        Ok(Bytes::from(chunks.concat()).into())
    })
}

/// An HTTP client of rig's as the proxy's [transport](crate::proxy::Builder::transport), for an agent that has set up
/// its own. Redirects are followed if that client follows them.
#[derive(Clone, Debug)]
pub struct RigTransport(DynHttpClient);

impl RigTransport {
    /// Sends by this client.
    pub fn new(client: impl HttpClientExt + 'static) -> Self {
        Self(DynHttpClient::new(client))
    }
}

#[async_trait]
impl Transport for RigTransport {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<ByteStream>, TransportError> {
        let secrets = Secrets::of(&request)?;
        match self.0.send_streaming(request).await {
            Ok(response) => Ok(response.map(|body| body.map_err(move |error| secrets.hide_in(&error)).boxed())),
            Err(Error::InvalidStatusCodeWithDetails { status, body, mut headers }) => {
                // rig has made text of the body, which may have changed its length.
                headers.remove(header::CONTENT_LENGTH);
                let mut response = Response::new(whole(body));
                (*response.status_mut(), *response.headers_mut()) = (status, headers);
                Ok(response)
            }
            Err(error) => Err(secrets.hide_in(&error)),
        }
    }
}
