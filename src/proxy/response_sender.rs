//! The way from the task that serves a request to its client.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Response, response::Parts};
use tokio::sync::{mpsc, oneshot};

use super::{ProxyError, tuning::QUEUED_CHUNKS};
use crate::provider::{ByteStream, TransportError};

pub(super) type ClientResponse = Result<Response<ByteStream>, ProxyError>;

/// What the client has yet to get. It is sent once the reply is logged, so that the next request finds it.
pub(super) enum ResponseTail {
    /// All of it, since nothing has been sent.
    Whole(ClientResponse),
    /// The rest of a stream that has begun.
    Rest(ByteStream),
}

pub(super) struct ResponseSender {
    head: Option<oneshot::Sender<ResponseHead>>,
    chunks: mpsc::Sender<Result<Bytes, TransportError>>,
}

enum ResponseHead {
    Whole(ClientResponse),
    Stream(Parts),
}

impl ResponseSender {
    /// An outlet, and the answer that is sent through it. That is `None` if the outlet is dropped unused.
    pub(super) fn new() -> (Self, impl Future<Output = Option<ClientResponse>>) {
        let (head, sent_head) = oneshot::channel();
        let (chunks, mut sent_chunks) = mpsc::channel(QUEUED_CHUNKS);
        let answer = async move {
            Some(match sent_head.await.ok()? {
                ResponseHead::Whole(answer) => answer,
                ResponseHead::Stream(head) => Ok(Response::from_parts(
                    head,
                    stream::poll_fn(move |context| sent_chunks.poll_recv(context)).boxed(),
                )),
            })
        };
        (Self { head: Some(head), chunks }, answer)
    }

    /// Ends when the client has hung up.
    pub(super) fn hang_up(&self) -> impl Future<Output = ()> + use<> {
        let chunks = self.chunks.clone();
        async move { chunks.closed().await }
    }

    pub(super) fn is_streaming(&self) -> bool {
        self.head.is_none()
    }

    /// Starts a stream, unless one has been started.
    pub(super) fn start(&mut self, head: Parts) {
        self.send_head(ResponseHead::Stream(head));
    }

    pub(super) async fn send(&self, events: Vec<u8>) {
        // A client that has gone is noticed by `hang_up`.
        let _ = self.chunks.send(Ok(events.into())).await;
    }

    pub(super) async fn end(mut self, ending: ResponseTail) {
        match ending {
            ResponseTail::Whole(answer) => self.send_head(ResponseHead::Whole(answer)),
            ResponseTail::Rest(rest) => {
                let mut rest = std::pin::pin!(rest.take_until(self.chunks.closed()));
                while let Some(chunk) = rest.next().await {
                    let _ = self.chunks.send(chunk).await;
                }
            }
        }
    }

    fn send_head(&mut self, head: ResponseHead) {
        if let Some(sender) = self.head.take() {
            let _ = sender.send(head);
        }
    }
}
