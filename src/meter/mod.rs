//! Sizes: counting messages, calibrating by a provider's usage, and the limits of a window.
//!
//! An [`Estimate`](crate::model::Estimate) is a sum of stored counts. [`Tokens`](crate::model::Tokens)
//! are what the provider is expected to count: the estimate, calibrated by the usage that it last reported.

mod calibration;
mod context;
pub(crate) mod cut;
pub(crate) mod file_use;
mod gauge;
pub(crate) mod guidance;
pub(crate) mod lifetime;
pub(crate) mod limits;
mod plateau;
mod sizer;
mod unseen;

pub(crate) use self::{
    calibration::{Calibration, Observation},
    context::Context,
    gauge::{Measuring, Meter},
    sizer::{Counting, Sizer, TOKENIZER_INLINE_BYTES},
};
pub use self::{gauge::Status, sizer::TokenCounter};
