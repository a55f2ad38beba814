//! Following a log.

use std::{
    pin::Pin,
    sync::{Mutex, PoisonError},
    task::{Context, Poll, ready},
    vec,
};

use futures_util::{FutureExt, Stream, StreamExt, future::BoxFuture};

use crate::{
    actors::session::SessionAddress,
    log::Event,
    model::{Error, Seq},
};

/// How many events are read from the store at once.
const PAGE: usize = 64;

type NextPage = BoxFuture<'static, Result<Vec<Event>, Error>>;

/// A session's events from a seq on, in order and with none missed.
///
/// It is a cursor into the store, so a slow reader holds up nothing and takes no memory. It is woken
/// by this runtime's writes, and not by those of another process.
///
/// As a [`Stream`], it ends when the runtime has shut down and all are read.
pub struct Subscription {
    link: SessionAddress,
    next: Seq,
    page: vec::IntoIter<Event>,
    /// The read of the next page. The lock is never taken, and only lets a subscription be shared.
    reading: Mutex<Option<NextPage>>,
}

impl Subscription {
    pub(super) fn new(link: SessionAddress, from: Seq) -> Self {
        Self { link, next: from, page: vec::IntoIter::default(), reading: Mutex::default() }
    }

    /// The next event, once there is one. Dropping the future loses none. When the runtime has shut
    /// down and all are read, it answers [`Error::ShutDown`].
    pub async fn next(&mut self) -> Result<Event, Error> {
        // A read that an earlier call left waiting would not see what another process has written since.
        self.reading = Mutex::default();
        StreamExt::next(self).await.unwrap_or(Err(Error::ShutDown))
    }
}

impl Stream for Subscription {
    type Item = Result<Event, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let Self { link, next, page, reading } = self.get_mut();
        if page.len() == 0 {
            let reading = reading.get_mut().unwrap_or_else(PoisonError::into_inner);
            let read =
                ready!(reading.get_or_insert_with(|| next_page(link.clone(), *next).boxed()).poll_unpin(context));
            *reading = None;
            *page = read?.into_iter();
        }
        Poll::Ready(page.next().inspect(|event| *next = event.seq + 1).map(Ok))
    }
}

/// Waits for events from this seq on. It gives none only once the runtime has shut down.
async fn next_page(link: SessionAddress, from: Seq) -> Result<Vec<Event>, Error> {
    let mut head = link.watch();
    loop {
        let closed = link.lifecycle().closed.is_cancelled();
        head.mark_unchanged();
        let page = link.store().read(link.id(), from, PAGE).await?;
        if closed || !page.is_empty() {
            return Ok(page);
        }
        link.lifecycle().closed.run_until_cancelled(head.changed()).await;
    }
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Subscription({}, from {})", self.link.id(), self.next)
    }
}
