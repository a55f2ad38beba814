//! What model providers say, and the summarizers that call them.

mod error;
#[cfg(feature = "http")]
mod http;
mod summarizer;
mod usage;

#[cfg(all(feature = "http", fuzzing))]
pub use self::http::fuzz_stream;
#[cfg(feature = "http")]
pub use self::http::{Client, ConfigError, HttpSummarizer, Reply, SendError};
pub use self::{
    error::ProviderError,
    summarizer::{Profile, Summarizer, Summary, SummaryCall, SummaryError},
    usage::Usage,
};
