//! Between events and the rows of a database. SQL has no unsigned integers, so numbers are `i64` here.

use super::{SessionId, SessionInfo, Snapshot, StoreError};
use crate::{
    log::{Event, EventKind, RecordError, record::FORMAT_VERSION},
    model::Seq,
};

/// A read stops after the record that takes it past this, so that large messages make short pages.
pub(super) const PAGE_BYTES: usize = 8 << 20;
/// Encoding more text than this would hold an async worker for longer than handing it to another thread takes.
const INLINE_BYTES: usize = 256 << 10;

/// One append, encoded.
pub(super) struct Batch {
    /// The seq of the first record, if there is one.
    pub(super) first: Option<i64>,
    pub(super) records: Vec<Vec<u8>>,
    /// Records that take the place of stored ones, with their seqs.
    pub(super) changed: Vec<(i64, Vec<u8>)>,
    /// The time of the last record.
    pub(super) updated_ms: Option<i64>,
    pub(super) snapshot: Option<Vec<u8>>,
}

impl Batch {
    pub(super) async fn encode(events: &[Event], snapshot: Option<&Snapshot>) -> Result<Self, StoreError> {
        if !is_run(events) {
            return Err(StoreError::Conflict);
        }
        // A snapshot holds a whole window of text.
        if snapshot.is_none() && events.iter().map(text_bytes).sum::<usize>() <= INLINE_BYTES {
            return Ok(Self::new(events, None));
        }
        // These copies share their text with the originals.
        let events = events.to_vec();
        let snapshot = snapshot.cloned();
        blocking(move || Ok(Self::new(&events, snapshot.as_ref()))).await
    }

    pub(super) async fn rewriting(
        changed: &[Event],
        events: &[Event],
        snapshot: &Snapshot,
    ) -> Result<Self, StoreError> {
        let batch = Self::encode(events, Some(snapshot)).await?;
        let changed = changed.to_vec();
        let encode = move || Ok(changed.iter().map(|event| (signed(event.seq), event.encode())).collect());
        Ok(Self { changed: blocking(encode).await?, ..batch })
    }

    fn new(events: &[Event], snapshot: Option<&Snapshot>) -> Self {
        Self {
            first: events.first().map(|event| signed(event.seq)),
            records: events.iter().map(Event::encode).collect(),
            changed: Vec::new(),
            updated_ms: events.last().map(|event| signed(event.time_ms)),
            snapshot: snapshot.map(Snapshot::encode),
        }
    }
}

/// The size of the messages in an event, which is nearly all of a large one.
fn text_bytes(event: &Event) -> usize {
    match &event.kind {
        EventKind::Message { item, .. }
        | EventKind::Replacement { item, .. }
        | EventKind::Checkpoint { item, .. }
        | EventKind::Pin { item, .. } => item.message.json().len(),
        EventKind::Header { header, .. } => header.bytes(),
        EventKind::Undo { nodes, .. } => nodes.iter().map(|node| node.item.message.json().len()).sum(),
        _ => 0,
    }
}

/// Whether each event's seq is one more than that of the event before it.
pub(super) fn is_run(events: &[Event]) -> bool {
    events.windows(2).all(|pair| pair[0].seq.checked_add(1) == Some(pair[1].seq))
}

/// The answer to one read, built from a session's rows in the order of their seqs.
pub(super) struct Page {
    next: Seq,
    /// How many events the session's own row says that it has.
    count: u64,
    events: Vec<Event>,
}

impl Page {
    pub(super) fn new(from: Seq, count: i64) -> Self {
        Self { next: from, count: unsigned(count), events: Vec::new() }
    }

    pub(super) fn push(&mut self, seq: i64, record: &[u8]) -> Result<(), StoreError> {
        if seq != signed(self.next) {
            return Err(self.damaged("it is missing"));
        }
        let event = Event::decode(record).map_err(|error| match error {
            RecordError::Version(found) if found > FORMAT_VERSION => newer(found.into()),
            error => self.damaged(error),
        })?;
        if event.seq != self.next {
            return Err(self.damaged(format_args!("event {} is in its place", event.seq)));
        }
        if event.seq >= self.count {
            return Err(self.damaged(format_args!("the session is recorded as having {} events", self.count)));
        }
        self.events.push(event);
        self.next += 1;
        Ok(())
    }

    pub(super) fn damaged(&self, reason: impl ToString) -> StoreError {
        StoreError::damaged(self.next, reason)
    }

    /// The events that were read. A failure after some events is left for the next read to report.
    pub(super) fn finish(self, rows: Result<(), StoreError>) -> Result<Vec<Event>, StoreError> {
        if self.events.is_empty() {
            rows?;
            if self.next < self.count {
                return Err(self.damaged("it is missing"));
            }
        }
        Ok(self.events)
    }
}

/// The error for a store or a record whose version is above the newest.
pub(super) fn newer(found: u32) -> StoreError {
    StoreError::Newer { found, supported: FORMAT_VERSION.into() }
}

pub(super) fn session_info(id: &str, events: i64, updated_ms: i64) -> Result<SessionInfo, StoreError> {
    let id = SessionId::new(id).map_err(|_| StoreError::unavailable(format_args!("it lists a session as {id:?}")))?;
    Ok(SessionInfo::new(id, unsigned(events), unsigned(updated_ms)))
}

pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn unsigned(number: i64) -> u64 {
    number.try_into().unwrap_or(0)
}

/// Runs `work` off the async workers.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::unavailable)?
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn event_of(text: String) -> Event {
        let item = serde_json::json!({ "message": { "role": "user", "content": text }, "tokens": 1 });
        let kind = serde_json::json!({ "message": { "source": "user", "item": item } });
        Event::new(0, 0, serde_json::from_value(kind).unwrap())
    }

    #[test]
    fn only_a_large_message_is_encoded_on_another_thread() {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        let _inside = runtime.enter();
        // While the only other thread is busy, work that is handed to it cannot finish.
        let (release, busy) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || busy.recv());

        let small = [event_of("Hello.".into())];
        assert!(Batch::encode(&small, None).now_or_never().is_some());
        let large = [event_of("x".repeat(INLINE_BYTES))];
        let mut encoding = Box::pin(Batch::encode(&large, None));
        assert!(encoding.as_mut().now_or_never().is_none());
        drop(release);
        assert_eq!(runtime.block_on(encoding).unwrap().records, [large[0].encode()]);
    }
}
