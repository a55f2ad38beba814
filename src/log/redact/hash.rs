//! Knowing a text again without keeping it.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The multiplier of the rolling hash. It is odd, so no byte drops out, and its bits are well mixed: it is
/// 2³² over the golden ratio. It is a part of the stored format.
const MULTIPLIER: u32 = 0x9e37_79b1;

/// Random bytes, enough that no two hashes ever share them, so that each must be guessed at by itself.
pub(crate) type Salt = [u8; 16];

/// All that is kept of a redacted text. It can confirm a guess at the text, so `Debug` shows none of it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TextHash {
    /// The text's length in bytes.
    pub(super) length: usize,
    /// Its rolling hash, which says where the full one is worth working out. With 16 bits that is so in one
    /// place of 65,536 by chance. More bits would help whoever tries to guess the text.
    pub(super) hint: u16,
    salt: Salt,
    /// The SHA-256 of the salt and the text.
    sha256: [u8; 32],
}

impl TextHash {
    pub(super) fn new(text: &str, salt: Salt) -> Self {
        let text = text.as_bytes();
        let hint = hints(text, text.len()).next().unwrap_or_default();
        Self { length: text.len(), hint, salt, sha256: sha256(salt, text) }
    }

    pub(super) fn is_of(&self, text: &[u8]) -> bool {
        text.len() == self.length && sha256(self.salt, text) == self.sha256
    }
}

impl fmt::Debug for TextHash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("TextHash")
    }
}

fn sha256(salt: Salt, text: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(text).finalize().into()
}

/// The hint of each run of `length` bytes in `text`, from the first on. Each takes constant time.
pub(super) fn hints(text: &[u8], length: usize) -> impl Iterator<Item = u16> {
    let add = |hash: u32, byte: &u8| hash.wrapping_add((*byte).into()).wrapping_mul(MULTIPLIER);
    let (start, rest) = text.split_at(length.saturating_sub(1).min(text.len()));
    // What the first byte of a run has been multiplied by when the last is added.
    let weight = start.iter().fold(MULTIPLIER, |weight, _| weight.wrapping_mul(MULTIPLIER));
    let mut hash = start.iter().fold(0, add);
    rest.iter().zip(text).map(move |(last, first)| {
        let whole = add(hash, last);
        hash = whole.wrapping_sub(weight.wrapping_mul((*first).into()));
        // The high half, which every byte has a part in.
        (whole >> u16::BITS) as u16
    })
}
