//! Recorded conversations.

mod transcript;

pub use self::transcript::{Transcript, TranscriptEntry, TranscriptError};
