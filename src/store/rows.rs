//! Between events and the rows of a database. SQL has no unsigned integers, so numbers are `i64` here.

use std::collections::HashMap;

use super::{SessionId, SessionInfo, Snapshot, Store, StoreError, read::PAGE};
use crate::{
    log::{
        Event, EventKind, RecordError,
        record::{FORMAT_VERSION, Packer},
    },
    model::Seq,
};

/// A read stops after the event that takes it past this, so that large messages make short pages.
pub(super) const PAGE_BYTES: usize = 8 << 20;
/// Compressing more text than this would hold an async worker for longer than handing it to another thread takes.
const INLINE_BYTES: usize = 32 << 10;
/// How many events back a new header looks for an earlier one to be stored against. Headers that are further apart
/// take little of a log's room.
const HEADER_SEARCH_EVENTS: Seq = 256;

/// What packing an append needs to read from a database.
pub(super) trait Database: Store {
    /// Up to `limit` events from `from` on, as [`Store::read`] describes them.
    async fn page(&self, id: &SessionId, from: Seq, limit: usize) -> Result<EventPage, StoreError>;

    /// The seq of the latest header from `from` on that a [`Packer`] has packed.
    async fn latest_header(&self, id: &SessionId, from: Seq) -> Result<Option<Seq>, StoreError>;
}

/// One append, encoded.
pub(super) struct EncodedBatch {
    /// The seq of the first record, if there is one.
    pub(super) first: Option<i64>,
    pub(super) records: Vec<Vec<u8>>,
    /// Records that take the place of stored ones, with their seqs.
    pub(super) changed: Vec<(i64, Vec<u8>)>,
    /// The time of the last record.
    pub(super) updated_ms: Option<i64>,
    pub(super) snapshot: Option<Vec<u8>>,
}

impl EncodedBatch {
    /// The caller holds the session's epoch. If anybody changes the header that is read here, the batch is refused.
    pub(super) async fn appending(
        database: &impl Database,
        id: &SessionId,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<Self, StoreError> {
        let mut packer = Packer::default();
        if events.iter().any(is_header)
            && events[0].seq > 0
            && let Some(seq) = database.latest_header(id, events[0].seq.saturating_sub(HEADER_SEARCH_EVENTS)).await?
        {
            match database.page(id, seq, 1).await {
                Ok(page) => packer = page.packer,
                // The new header is then stored whole.
                Err(StoreError::Damaged { .. } | StoreError::NoSession) => {}
                Err(error) => return Err(error),
            }
        }
        Self::pack(packer, events, snapshot).await
    }

    /// Every header of the session is packed again, since any of them may be stored against one that changes.
    pub(super) async fn rewriting(
        database: &impl Database,
        id: &SessionId,
        changed: &[Event],
        events: &[Event],
        snapshot: &Snapshot,
    ) -> Result<Self, StoreError> {
        let mut changed: HashMap<Seq, &Event> = changed.iter().map(|event| (event.seq, event)).collect();
        let (mut packer, mut records, mut next) = (Packer::default(), Vec::new(), 0);
        loop {
            let page = match database.read(id, next, PAGE).await {
                Err(StoreError::NoSession) => return Err(StoreError::Fenced),
                page => page?,
            };
            if page.is_empty() {
                return Ok(Self { changed: records, ..Self::pack(packer, events, Some(snapshot)).await? });
            }
            next += page.len() as Seq;
            let to_write = |stored: Event| changed.remove(&stored.seq).cloned().or(Some(stored).filter(is_header));
            let to_write: Vec<_> = page.into_iter().filter_map(to_write).collect();
            (packer, records) = blocking(move || {
                records.extend(to_write.iter().map(|event| (signed(event.seq), packer.pack(event))));
                Ok((packer, records))
            })
            .await?;
        }
    }

    async fn pack(packer: Packer, events: &[Event], snapshot: Option<&Snapshot>) -> Result<Self, StoreError> {
        if !is_run(events) {
            return Err(StoreError::Conflict);
        }
        // A snapshot holds a whole window of text.
        if snapshot.is_none() && events.iter().map(text_bytes).sum::<usize>() <= INLINE_BYTES {
            return Ok(Self::new(packer, events, None));
        }
        // These copies share their text with the originals.
        let events = events.to_vec();
        let snapshot = snapshot.cloned();
        blocking(move || Ok(Self::new(packer, &events, snapshot.as_ref()))).await
    }

    fn new(mut packer: Packer, events: &[Event], snapshot: Option<&Snapshot>) -> Self {
        Self {
            first: events.first().map(|event| signed(event.seq)),
            records: events.iter().map(|event| packer.pack(event)).collect(),
            changed: Vec::new(),
            updated_ms: events.last().map(|event| signed(event.time_ms)),
            snapshot: snapshot.map(Snapshot::encode_compressed),
        }
    }
}

fn is_header(event: &Event) -> bool {
    matches!(event.kind, EventKind::Header { .. })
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
pub(super) struct EventPage {
    next: Seq,
    /// How many events the session's own row says that it has.
    count: u64,
    pub(super) events: Vec<Event>,
    /// The size of the events before compression.
    bytes: usize,
    packer: Packer,
}

impl EventPage {
    pub(super) fn new(from: Seq, count: i64) -> Self {
        Self { next: from, count: unsigned(count), events: Vec::new(), bytes: 0, packer: Packer::default() }
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= PAGE_BYTES
    }

    /// The seq of an earlier record that [`add_base`](Self::add_base) must be given before this one is pushed.
    pub(super) fn missing_base(&self, record: &[u8]) -> Option<Seq> {
        self.packer.missing_base(record)
    }

    /// Damage to the base is reported by the event that needs it.
    pub(super) fn add_base(&mut self, record: &[u8]) {
        let _ = self.packer.unpack(record);
    }

    pub(super) fn push(&mut self, seq: i64, record: &[u8]) -> Result<(), StoreError> {
        if seq != signed(self.next) {
            return Err(self.damaged("it is missing"));
        }
        let (event, bytes) = self.packer.unpack(record).map_err(|error| match error {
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
        self.bytes += bytes;
        self.next += 1;
        Ok(())
    }

    pub(super) fn damaged(&self, reason: impl ToString) -> StoreError {
        StoreError::damaged(self.next, reason)
    }

    /// The page as far as it was read. A failure after some events is left for the next read to report.
    pub(super) fn finish(self, rows: Result<(), StoreError>) -> Result<Self, StoreError> {
        if self.events.is_empty() {
            rows?;
            if self.next < self.count {
                return Err(self.damaged("it is missing"));
            }
        }
        Ok(self)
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
        assert!(EncodedBatch::pack(Packer::default(), &small, None).now_or_never().is_some());
        let large = [event_of("x".repeat(INLINE_BYTES))];
        let mut encoding = Box::pin(EncodedBatch::pack(Packer::default(), &large, None));
        assert!(encoding.as_mut().now_or_never().is_none());
        drop(release);
        assert_eq!(Event::decode(&runtime.block_on(encoding).unwrap().records[0]).as_ref(), Ok(&large[0]));
    }
}
