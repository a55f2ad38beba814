//! What model providers say, and the summarizers that call them.

mod error;
#[cfg(feature = "http")]
mod http;
mod reply;
mod summarizer;
mod usage;

#[cfg(all(feature = "http", fuzzing))]
pub use self::http::fuzz_stream;
#[cfg(feature = "http")]
pub use self::http::{Client, ConfigError, HttpSummarizer, SendError};
pub use self::{
    error::ProviderError,
    reply::Reply,
    summarizer::{Profile, Summarizer, Summary, SummaryCall, SummaryError},
    usage::Usage,
};
