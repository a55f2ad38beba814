//! Recorded conversations: reading them, playing them through the engine, and estimating their bills.

mod driver;
mod forecast;
mod pairing;
#[cfg(test)]
mod tests;
mod transcript;

pub use self::driver::Driver;
pub use self::forecast::{Forecast, Forecaster};
pub use self::transcript::{BilledCalls, Transcript, TranscriptEntry, TranscriptError};
