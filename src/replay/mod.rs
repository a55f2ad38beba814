//! Recorded conversations: reading them, and playing them through the engine.

mod driver;
mod pairing;
#[cfg(test)]
mod tests;
mod transcript;

pub use self::driver::Driver;
pub use self::transcript::{Transcript, TranscriptEntry, TranscriptError};
