//! Stored records, and the fold of the events in them.

#![no_main]

use foldlog::{Event, SessionView, store::Snapshot};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (Event::decode(bytes), Snapshot::decode(bytes));

    let mut view = SessionView::default();
    // MessagePack has no use for this byte as a marker, so here it parts one record from the next.
    for record in bytes.split(|byte| *byte == 0xc1).map(seal) {
        if let Ok(snapshot) = Snapshot::decode(&record) {
            assert_eq!(Snapshot::decode(&snapshot.encode()).unwrap().next_seq(), snapshot.next_seq());
        }
        let Ok(mut event) = Event::decode(&record) else { continue };
        assert_eq!(Event::decode(&event.encode()).unwrap().encode(), event.encode());
        event.seq = view.status().next_seq;
        if view.apply(&event).is_err() {
            return;
        }
    }
    let _ = (view.status(), view.request().map(|request| request.to_json()));
});

/// Adds the version and the checksum, which a fuzzer would never hit upon.
fn seal(payload: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(&[&[1], payload].concat());
    [&[1][..], &checksum.to_be_bytes(), payload].concat()
}
