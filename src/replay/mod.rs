//! Recorded conversations: reading them, playing them to a session, and estimating their bills.

mod driver;
mod forecast;
mod pairing;
mod player;
#[cfg(test)]
mod tests;
mod transcript;

use self::driver::Driver;
pub use self::{
    forecast::Forecaster,
    player::Player,
    transcript::{BilledCalls, Transcript, TranscriptEntry, TranscriptError},
};
