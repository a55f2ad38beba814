//! What model providers say, and the summarizers that call them.

mod error;
#[cfg(feature = "http")]
mod http;
mod summarizer;

#[cfg(all(feature = "http", fuzzing))]
pub use self::http::fuzz_stream;
#[cfg(feature = "http")]
pub use self::http::{Client, ConfigError, HttpSummarizer, SendError};
pub use self::summarizer::{Profile, Summarizer, SummaryCall};
pub use crate::{
    model::{ProviderError, Summary, SummaryError, Usage},
    wire::Reply,
};
