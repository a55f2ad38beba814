//! The stored form of events and snapshots: a version byte, a CRC-32 in four big-endian bytes, then
//! MessagePack with named fields. The checksum covers the version and the MessagePack.

use std::ops::RangeInclusive;

use serde::{Serialize, de::DeserializeOwned};

use super::Event;

/// The version of the format that this release writes, in every record and in every store that it opens to write.
pub(crate) const FORMAT_VERSION: u8 = 3;
/// The oldest version that it reads.
const FIRST_VERSION: u8 = 1;
/// Far above the nesting of any event, and far below what would exhaust the stack.
const MAX_DEPTH: usize = 32;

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
}

impl Event {
    /// The bytes for a [`Store`](crate::store::Store) to keep. The first is the version of the format.
    pub fn encode(&self) -> Vec<u8> {
        encode(FORMAT_VERSION, self)
    }

    /// Reads what [`Event::encode`] wrote, in this release or an earlier one.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        decode(FIRST_VERSION..=FORMAT_VERSION, bytes)
    }
}

fn checksum(version: u8, payload: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&[version]);
    hasher.update(payload);
    hasher.finalize().to_be_bytes()
}

pub(crate) fn encode(version: u8, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![version, 0, 0, 0, 0];
    rmp_serde::encode::write_named(&mut bytes, value).expect("events and states always serialize");
    let sum = checksum(version, &bytes[5..]);
    bytes[1..5].copy_from_slice(&sum);
    bytes
}

pub(crate) fn decode<T: DeserializeOwned>(versions: RangeInclusive<u8>, bytes: &[u8]) -> Result<T, RecordError> {
    let ([version, sum @ ..], payload) = bytes.split_first_chunk::<5>().ok_or(RecordError::Checksum)?;
    if *sum != checksum(*version, payload) {
        return Err(RecordError::Checksum);
    }
    if !versions.contains(version) {
        return Err(RecordError::Version(*version));
    }
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(payload);
    deserializer.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut deserializer).map_err(|_| RecordError::Malformed)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::log::{EventKind, Remedy, Trigger, TurnOutcome};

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
