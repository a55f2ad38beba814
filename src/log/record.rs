//! The stored form of events and snapshots: a version byte, a CRC-32 in four big-endian bytes, then a body. The
//! checksum covers the version and the body.
//!
//! The payload is MessagePack with named fields. The body's first byte says how the body holds the payload:
//!
//! | First byte | The rest of the body |
//! |---|---|
//! | [`COMPRESSED`], [`BASE_HEADER`] | A zstd frame, made against a fixed dictionary |
//! | [`CHANGED_HEADER`] | The seq of a base header in eight big-endian bytes, then a frame made against its payload |
//! | Any other | The whole body is the payload, as in versions 1 to 3 |

use std::{borrow::Cow, ops::RangeInclusive};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Event, EventKind,
    compression::{compress, expand},
};
use crate::model::Seq;

/// The version of the format that this release writes, in every record and in every store that it opens to write.
pub(crate) const FORMAT_VERSION: u8 = 4;
/// The oldest version that it reads.
const FIRST_VERSION: u8 = 1;
/// The version and the checksum.
const ENVELOPE_BYTES: usize = 5;
/// Far above the nesting of any event, and far below what would exhaust the stack.
const MAX_DEPTH: usize = 32;

/// Marks a compressed record that no other record depends on.
const COMPRESSED: u8 = 1;
/// Marks a header event that later ones may be stored against. The databases' queries have this number too.
const BASE_HEADER: u8 = 2;
/// Marks a header event that is stored as its difference from the latest base header before it. The databases'
/// queries have this number too.
const CHANGED_HEADER: u8 = 3;
/// A client that changes its header at every step logs one about every this many events.
const EVENTS_PER_HEADER: usize = 4;

/// Why stored bytes cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The bytes are not those that were written.
    #[error("its checksum does not match")]
    Checksum,
    /// A release with another format wrote them.
    #[error("it has format version {0}, which this release does not read")]
    Version(u8),
    /// They are intact, and not a record.
    #[error("it cannot be decoded")]
    Malformed,
    /// They hold only a header's difference from an earlier header, which could not be read.
    #[error("the earlier header that it is stored against cannot be read")]
    NoBase,
}

impl Event {
    /// The bytes for a [`Store`](crate::store::Store) to keep. The first is the version of the format. They are
    /// not compressed.
    pub fn encode(&self) -> Vec<u8> {
        encode(FORMAT_VERSION, self)
    }

    /// Reads what [`Event::encode`] wrote, in this release or an earlier one.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        decode(FIRST_VERSION..=FORMAT_VERSION, bytes)
    }
}

/// Compresses or expands one session's events, in the order of their seqs.
///
/// A client may change a few words of its system prompt at every step, and repeat the rest and all of its tools. So
/// a header is stored as its difference from an earlier one. Changing a stored header therefore means packing
/// every header of the session again.
#[derive(Default)]
pub(crate) struct Packer {
    base: Option<BaseHeader>,
}

struct BaseHeader {
    seq: Seq,
    payload: Vec<u8>,
    record_bytes: usize,
}

impl Packer {
    /// The record for a database to keep.
    pub(crate) fn pack(&mut self, event: &Event) -> Vec<u8> {
        if !matches!(event.kind, EventKind::Header { .. }) {
            return encode_compressed(FORMAT_VERSION, event);
        }
        let payload = serialize(event);
        if let Some(record) = self.base.as_ref().and_then(|base| base.difference(event.seq, &payload)) {
            return record;
        }
        let Some(frame) = compress(&payload, None) else { return seal(FORMAT_VERSION, &[&payload]) };
        let record = seal(FORMAT_VERSION, &[&[BASE_HEADER], &frame]);
        self.base = Some(BaseHeader { seq: event.seq, payload, record_bytes: record.len() });
        record
    }

    /// The seq of a record that must be unpacked before this one can be.
    pub(crate) fn missing_base(&self, record: &[u8]) -> Option<Seq> {
        let (seq, _) = split_difference(record.get(ENVELOPE_BYTES..)?)?;
        self.base.as_ref().is_none_or(|base| base.seq != seq).then_some(seq)
    }

    /// The event in a record of any version, and the size of its payload.
    pub(crate) fn unpack(&mut self, record: &[u8]) -> Result<(Event, usize), RecordError> {
        let body = unseal(FIRST_VERSION..=FORMAT_VERSION, record)?;
        let payload = payload_of(body, self.base.as_ref())?;
        let (event, bytes): (Event, _) = (deserialize(&payload)?, payload.len());
        if body.first() == Some(&BASE_HEADER) {
            self.base = Some(BaseHeader { seq: event.seq, payload: payload.into_owned(), record_bytes: record.len() });
        }
        Ok((event, bytes))
    }
}

impl BaseHeader {
    /// The record of a later header, unless that header had better be a new base. A new base is due once differences
    /// of this size, at every step since the old base, would have taken more room than a base takes.
    fn difference(&self, seq: Seq, payload: &[u8]) -> Option<Vec<u8>> {
        let steps = usize::try_from(seq.checked_sub(self.seq)?).ok()?.div_ceil(EVENTS_PER_HEADER);
        let frame = compress(payload, Some(&self.payload))?;
        (frame.len().saturating_mul(steps) < self.record_bytes)
            .then(|| seal(FORMAT_VERSION, &[&[CHANGED_HEADER], &self.seq.to_be_bytes(), &frame]))
    }
}

/// A record that is not compressed.
pub(crate) fn encode(version: u8, value: &impl Serialize) -> Vec<u8> {
    seal(version, &[&serialize(value)])
}

/// A record that is compressed if that makes it smaller, and that depends on no other record.
pub(crate) fn encode_compressed(version: u8, value: &impl Serialize) -> Vec<u8> {
    let payload = serialize(value);
    match compress(&payload, None).filter(|frame| frame.len() < payload.len()) {
        Some(frame) => seal(version, &[&[COMPRESSED], &frame]),
        None => seal(version, &[&payload]),
    }
}

pub(crate) fn decode<T: DeserializeOwned>(versions: RangeInclusive<u8>, record: &[u8]) -> Result<T, RecordError> {
    deserialize(&payload_of(unseal(versions, record)?, None)?)
}

fn payload_of<'a>(body: &'a [u8], base: Option<&BaseHeader>) -> Result<Cow<'a, [u8]>, RecordError> {
    match (body, split_difference(body)) {
        (_, Some((seq, frame))) => {
            let base = base.filter(|base| base.seq == seq).ok_or(RecordError::NoBase)?;
            expand(frame, Some(&base.payload)).map(Cow::Owned).ok_or(RecordError::NoBase)
        }
        ([COMPRESSED | BASE_HEADER, frame @ ..], _) => {
            expand(frame, None).map(Cow::Owned).ok_or(RecordError::Malformed)
        }
        (payload, _) => Ok(payload.into()),
    }
}

/// The base's seq and the frame, if this is the body of a changed header.
fn split_difference(body: &[u8]) -> Option<(Seq, &[u8])> {
    let (seq, frame) = body.strip_prefix(&[CHANGED_HEADER])?.split_first_chunk()?;
    Some((Seq::from_be_bytes(*seq), frame))
}

fn checksum(version: u8, body: &[&[u8]]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&[version]);
    body.iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_be_bytes()
}

/// Puts the version and the checksum before the parts of a body.
fn seal(version: u8, body: &[&[u8]]) -> Vec<u8> {
    [&[&[version][..], &checksum(version, body)], body].concat().concat()
}

/// The body of a record that is intact and of one of these versions.
fn unseal(versions: RangeInclusive<u8>, record: &[u8]) -> Result<&[u8], RecordError> {
    let ([version, sum @ ..], body) = record.split_first_chunk::<ENVELOPE_BYTES>().ok_or(RecordError::Checksum)?;
    if *sum != checksum(*version, &[body]) {
        return Err(RecordError::Checksum);
    }
    if versions.contains(version) { Ok(body) } else { Err(RecordError::Version(*version)) }
}

fn serialize(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("events and states always serialize")
}

fn deserialize<T: DeserializeOwned>(payload: &[u8]) -> Result<T, RecordError> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(payload);
    deserializer.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut deserializer).map_err(|_| RecordError::Malformed)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::log::{Remedy, Trigger, TurnOutcome};

    /// An event as a later release might write it in this version.
    fn later(kind: Value) -> Vec<u8> {
        encode(FORMAT_VERSION, &json!({"seq": 0, "time_ms": 1, "kind": kind}))
    }

    #[test]
    fn the_format_has_room_for_new_triggers_and_outcomes() {
        let start = Event::decode(&later(json!({"compaction/start": {"trigger": "idle", "command": null}}))).unwrap();
        assert!(matches!(start.kind, EventKind::CompactionStart { trigger: Trigger::Unknown, .. }));
        let end = Event::decode(&later(json!({"turn/end": {"outcome": "timed_out", "after": 3}}))).unwrap();
        assert!(matches!(end.kind, EventKind::TurnEnd { outcome: TurnOutcome::Unknown }));
    }

    #[test]
    fn new_remedies_and_notes_are_written_again_as_they_came() {
        let kinds = [
            json!({"remedy": "napped"}),
            json!({"remedy": {"napped": {"millis": 5}}}),
            json!({"note": {"name": "rating", "data": {"stars": [4, 5]}}}),
        ];
        for bytes in kinds.map(later) {
            assert_eq!(Event::decode(&bytes).unwrap().encode(), bytes);
        }
    }

    #[test]
    fn a_known_remedy_stays_known() {
        let rewrote = Remedy::Rewrote { rewrite: crate::log::Rewrite::Masked, messages: 2, freed: 9 };
        for remedy in [Remedy::Retry, rewrote] {
            let event = Event::decode(&later(json!({ "remedy": remedy }))).unwrap();
            assert_eq!(event.kind, EventKind::Remedy(remedy));
        }
    }
}
