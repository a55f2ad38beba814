//! Files that hold a transcript in another shape than its text.

use std::{borrow::Cow, io::Read};

use super::TranscriptError;
use crate::limits::TRANSCRIPT_BYTES;

/// The first bytes of a zstd file, in which Codex packs its older logs.
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// Files that sessions are kept in and foldlog does not open, by their first bytes, and how to get a transcript out.
const OTHER_CONTAINERS: [(&[u8], &str); 2] = [
    (b"\x1f\x8b", "not a transcript but a gzip file; unpack it first"),
    (b"SQLite format 3\0", "not a transcript but a database; if it is opencode's, `opencode export` prints a session"),
];

/// The text of a file, which may be packed with zstd. The limit on a transcript's size holds for both.
pub(super) fn unpack(file: &[u8]) -> Result<Cow<'_, [u8]>, TranscriptError> {
    let refusal = |cause: String| TranscriptError::Invalid { line: 1, column: 1, message: None, cause };
    TRANSCRIPT_BYTES.check(file.len())?;
    if let Some((_, cause)) = OTHER_CONTAINERS.iter().find(|(magic, _)| file.starts_with(magic)) {
        return Err(refusal((*cause).into()));
    }
    if !file.starts_with(ZSTD_MAGIC) {
        return Ok(file.into());
    }
    let mut text = Vec::new();
    zstd::Decoder::new(file)
        .and_then(|decoder| decoder.take(TRANSCRIPT_BYTES.max as u64 + 1).read_to_end(&mut text))
        .map_err(|error| refusal(format!("the zstd file is damaged: {error}")))?;
    TRANSCRIPT_BYTES.check(text.len())?;
    Ok(text.into())
}
