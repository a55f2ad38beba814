//! The stored form of events and snapshots: a version byte, a CRC-32 in four big-endian bytes, then
//! MessagePack with named fields. The checksum covers the version and the MessagePack.

use serde::{Serialize, de::DeserializeOwned};

use super::Event;

const EVENT_VERSION: u8 = 1;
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
    /// The bytes for a [`Store`](crate::store::Store) to keep.
    pub fn encode(&self) -> Vec<u8> {
        encode(EVENT_VERSION, self)
    }

    /// Reads what [`Event::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        decode(EVENT_VERSION, bytes)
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

pub(crate) fn decode<T: DeserializeOwned>(expected: u8, bytes: &[u8]) -> Result<T, RecordError> {
    let ([version, sum @ ..], payload) = bytes.split_first_chunk::<5>().ok_or(RecordError::Checksum)?;
    if *sum != checksum(*version, payload) {
        return Err(RecordError::Checksum);
    }
    if *version != expected {
        return Err(RecordError::Version(*version));
    }
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(payload);
    deserializer.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut deserializer).map_err(|_| RecordError::Malformed)
}
