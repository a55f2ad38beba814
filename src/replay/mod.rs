//! Recorded conversations: reading them, playing them to a session, and estimating their bills.

mod driver;
pub(crate) mod forecast;
mod pairing;
mod player;
#[cfg(test)]
mod tests;
pub(crate) mod transcript;

use self::{driver::Driver, forecast::Forecaster, transcript::Transcript};
pub use self::{
    player::Player,
    transcript::{BilledCalls, TranscriptEntry, TranscriptError},
};
