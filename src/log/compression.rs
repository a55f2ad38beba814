//! Compressing one record's payload with zstd, against bytes that its reader has too.

use std::{cell::RefCell, sync::LazyLock};

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, ResetDirective};

/// zstd's default. On records of a few kilobytes, higher levels gain about 2% for several times the work.
const LEVEL: i32 = 3;
/// Neither database takes a larger value, and a damaged frame must not make a reader allocate more.
const MOST_PAYLOAD_BYTES: usize = 1 << 30;

/// The outlines of common events, in MessagePack. Most records are too short to repeat their own field names, so
/// they are compressed against these. The bytes are part of the stored format, and never change.
static DICTIONARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let outlines: serde_json::Value = serde_json::from_str(include_str!("dictionary.json")).expect("it is JSON");
    rmp_serde::to_vec(&outlines).expect("JSON always serializes")
});

/// A thread keeps a compressor only for payloads up to this size, since one holds memory in proportion.
const SMALL_PAYLOAD_BYTES: usize = 16 << 10;

thread_local! {
    // Making a context asks the processor for its features, which in a virtual machine takes longer than a small record.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::default();
    static EXPANDER: RefCell<DCtx<'static>> = RefCell::default();
}

/// A zstd frame of `payload`, which may copy from `base`, or from the dictionary if there is no base.
pub(super) fn compress(payload: &[u8], base: Option<&[u8]>) -> Option<Vec<u8>> {
    match base {
        _ if payload.len() > MOST_PAYLOAD_BYTES => None,
        None if payload.len() <= SMALL_PAYLOAD_BYTES => {
            COMPRESSOR.with_borrow_mut(|context| compress_by(context, payload, None))
        }
        _ => compress_by(&mut CCtx::try_create()?, payload, base),
    }
}

/// The payload that [`compress`] was given with the same `base`.
pub(super) fn expand(frame: &[u8], base: Option<&[u8]>) -> Option<Vec<u8>> {
    match base {
        None => EXPANDER.with_borrow_mut(|context| expand_by(context, frame, &DICTIONARY)),
        Some(base) => expand_by(&mut DCtx::try_create()?, frame, base),
    }
}

fn compress_by<'a>(context: &mut CCtx<'a>, payload: &[u8], base: Option<&'a [u8]>) -> Option<Vec<u8>> {
    context.reset(ResetDirective::SessionOnly).ok()?;
    context.set_parameter(CParameter::CompressionLevel(LEVEL)).ok()?;
    // A record's own checksum cannot show that it was expanded against the wrong base.
    context.set_parameter(CParameter::ChecksumFlag(base.is_some())).ok()?;
    context.ref_prefix(base.unwrap_or(&DICTIONARY)).ok()?;
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(payload.len()));
    context.compress2(&mut frame, payload).ok()?;
    Some(frame)
}

fn expand_by<'a>(context: &mut DCtx<'a>, frame: &[u8], base: &'a [u8]) -> Option<Vec<u8>> {
    let length = usize::try_from(zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
    let mut payload = Vec::with_capacity((length <= MOST_PAYLOAD_BYTES).then_some(length)?);
    context.reset(ResetDirective::SessionOnly).ok()?;
    context.ref_prefix(base).ok()?;
    context.decompress(&mut payload, frame).ok()?;
    Some(payload)
}

#[cfg(test)]
mod tests {
    /// Stored records cannot be read against any other bytes.
    #[test]
    fn the_dictionary_never_changes() {
        assert_eq!((super::DICTIONARY.len(), crc32fast::hash(&super::DICTIONARY)), (4913, 59_289_672));
    }
}
