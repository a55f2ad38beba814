//! The way from the task that serves a request to its client.

use std::io;

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use futures_util::stream;
use tokio::sync::{mpsc, oneshot};

use super::tuning::QUEUED_CHUNKS;

type Chunk = io::Result<Bytes>;

enum Head {
    Whole(Response),
    Stream(StatusCode, HeaderMap),
}

pub struct Outlet {
    head: Option<oneshot::Sender<Head>>,
    chunks: mpsc::Sender<Chunk>,
}

/// What the client has yet to get. It is sent once the reply is logged, so that the next request finds it.
pub enum Ending {
    Whole(Response),
    /// The last events of a stream.
    Events(Vec<u8>),
    /// The upstream's stream broke, so the client's must.
    Broken,
}

impl Outlet {
    /// An outlet, and the response that is sent through it. That is `None` if the outlet is dropped unused.
    pub fn new() -> (Self, impl Future<Output = Option<Response>>) {
        let (head, sent_head) = oneshot::channel();
        let (chunks, mut sent_chunks) = mpsc::channel(QUEUED_CHUNKS);
        let response = async move {
            Some(match sent_head.await.ok()? {
                Head::Whole(response) => response,
                Head::Stream(status, headers) => {
                    let body = Body::from_stream(stream::poll_fn(move |context| sent_chunks.poll_recv(context)));
                    (status, headers, body).into_response()
                }
            })
        };
        (Self { head: Some(head), chunks }, response)
    }

    /// Ends when the client has hung up.
    pub fn hang_up(&self) -> impl Future<Output = ()> + use<> {
        let chunks = self.chunks.clone();
        async move { chunks.closed().await }
    }

    pub fn is_streaming(&self) -> bool {
        self.head.is_none()
    }

    /// Starts a stream, unless one has been started.
    pub fn start(&mut self, status: StatusCode, headers: HeaderMap) {
        self.send_head(Head::Stream(status, headers));
    }

    pub async fn send(&self, events: Vec<u8>) {
        if !events.is_empty() {
            // A client that has gone is noticed by `hang_up`.
            let _ = self.chunks.send(Ok(events.into())).await;
        }
    }

    pub async fn end(mut self, ending: Ending) {
        match ending {
            Ending::Whole(response) => self.send_head(Head::Whole(response)),
            Ending::Events(events) => self.send(events).await,
            Ending::Broken => drop(self.chunks.send(Err(io::ErrorKind::UnexpectedEof.into())).await),
        }
    }

    fn send_head(&mut self, head: Head) {
        if let Some(sender) = self.head.take() {
            let _ = sender.send(head);
        }
    }
}
