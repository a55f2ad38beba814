//! The transcript readers, and whatever reads the messages that they accept.

#![no_main]

use foldlog::{Message, Transcript};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(transcript) = Transcript::parse(bytes) else { return };
    for message in transcript.entries().iter().map(|entry| &entry.message) {
        let _ = (message.text(), message.calls(), message.to_plain_text());
        assert_eq!(Message::parse(message.json()).as_ref(), Ok(message));
    }

    assert!(transcript.entries().is_sorted_by(|entry, next| entry.index < next.index));

    let text = String::from_utf8_lossy(bytes);
    let saved_on_windows = format!("\u{feff}{}\r\n", text.trim_start_matches('\u{feff}').replace('\n', "\r\n"));
    let again = Transcript::parse(saved_on_windows.as_bytes()).unwrap();
    assert_eq!(again.entries(), transcript.entries());
    assert!(again.left_out().eq(transcript.left_out()));
});
