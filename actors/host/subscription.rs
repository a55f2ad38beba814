//! Following a log.

use std::vec;

use crate::{
    actors::session::Link,
    log::Event,
    model::{Error, Seq},
};

/// How many events are read from the store at once.
const PAGE: usize = 64;

/// A session's events from a seq on, in order and with none missed.
///
/// It is a cursor into the store, so a slow reader holds up nothing and takes no memory. It is woken
/// by this runtime's writes, and not by those of another process.
pub struct Subscription {
    link: Link,
    next: Seq,
    page: vec::IntoIter<Event>,
}

impl Subscription {
    pub(super) fn new(link: Link, from: Seq) -> Self {
        Self { link, next: from, page: vec::IntoIter::default() }
    }

    /// The next event, once there is one. Dropping the future loses none. When the runtime has shut
    /// down and all are read, it answers [`Error::ShutDown`].
    pub async fn next(&mut self) -> Result<Event, Error> {
        let mut head = self.link.watch();
        loop {
            if let Some(event) = self.page.next() {
                self.next = event.seq + 1;
                return Ok(event);
            }
            let closed = self.link.lifecycle().closed.is_cancelled();
            head.mark_unchanged();
            self.page = self.link.store().read(self.link.id(), self.next, PAGE).await?.into_iter();
            match self.page.len() {
                0 if closed => return Err(Error::ShutDown),
                0 => _ = self.link.lifecycle().closed.run_until_cancelled(head.changed()).await,
                _ => {}
            }
        }
    }
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Subscription({}, from {})", self.link.id(), self.next)
    }
}
