//! Reads on in a stream that its client has dropped, so that the proxy still learns what the call cost.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::{runtime::Handle, time::timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{
    lock::lock,
    provider::ByteStream,
    proxy::tuning::HANG_UP_WAIT,
    wire::{Pieces, forms},
};

/// Requests that share this many entries at their start may be of one conversation. The first may be a system prompt.
const OPENING_ENTRIES: usize = 2;

/// The replies that have not ended.
#[derive(Default)]
pub(super) struct Replies {
    open: TaskTracker,
    dropped: Mutex<Vec<Dropped>>,
}

/// A reply that is being read for no client.
#[derive(Clone)]
struct Dropped {
    /// The body of its request.
    client_request: Bytes,
    ended: CancellationToken,
}

impl Replies {
    /// The same body, which is read for up to `read_on` longer if it is dropped before its end.
    pub(super) fn watch(self: &Arc<Self>, body: ByteStream, client_request: Bytes, read_on: Duration) -> ByteStream {
        if read_on.is_zero() {
            return body;
        }
        let open = Some(self.open.token());
        Watched { body, client_request, read_on, open, replies: self.clone(), tokio: Handle::current() }.boxed()
    }

    /// Waits for the dropped replies of this request's conversation. The proxy would take a request that came beside
    /// one for a branch, and fork the session.
    pub(super) async fn wait_for_earlier(&self, client_request: &[u8]) {
        // async-openai reads a stream in a task of its own, which must run to notice that the stream was dropped.
        tokio::task::yield_now().await;
        let dropped = lock(&self.dropped).clone();
        for earlier in dropped {
            if !earlier.ended.is_cancelled() && begin_alike(&earlier.client_request, client_request) {
                earlier.ended.cancelled().await;
            }
        }
    }

    /// Waits for every reply to end. A client may hold one that it never reads, so the wait has a limit.
    pub(super) async fn wait_for_all(&self, read_on: Duration) {
        self.open.close();
        let _ = timeout(read_on.saturating_add(HANG_UP_WAIT), self.open.wait()).await;
    }
}

fn begin_alike(one: &[u8], other: &[u8]) -> bool {
    let read = |body| Pieces::of(str::from_utf8(body).ok()?, forms()).ok()?;
    read(one).zip(read(other)).is_some_and(|(one, other)| {
        one.entries.iter().zip(&other.entries).take(OPENING_ENTRIES).all(|(one, other)| one.get() == other.get())
    })
}

struct Watched {
    body: ByteStream,
    client_request: Bytes,
    read_on: Duration,
    /// `None` once the body has ended.
    open: Option<TaskTrackerToken>,
    replies: Arc<Replies>,
    /// It may be dropped on a thread that has no runtime.
    tokio: Handle,
}

impl Stream for Watched {
    type Item = <ByteStream as Stream>::Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let next = ready!(self.body.poll_next_unpin(context));
        if !matches!(next, Some(Ok(_))) {
            self.open = None;
        }
        Poll::Ready(next)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let Some(open) = self.open.take() else { return };
        let mut body = mem::replace(&mut self.body, stream::empty().boxed());
        let (replies, read_on, ended) = (self.replies.clone(), self.read_on, CancellationToken::new());
        lock(&replies.dropped)
            .push(Dropped { client_request: mem::take(&mut self.client_request), ended: ended.clone() });
        let ending = ended.drop_guard();
        self.tokio.spawn(async move {
            let _ = timeout(read_on, async move { while let Some(Ok(_)) = body.next().await {} }).await;
            drop((ending, open));
            lock(&replies.dropped).retain(|dropped| !dropped.ended.is_cancelled());
        });
    }
}
