//! Calling OpenAI-compatible and Anthropic APIs.

mod answer;
mod cache;
mod client;
mod endpoint;
mod stream;
mod summarizer;

#[cfg(fuzzing)]
pub use self::stream::fuzz_stream;
pub use self::{
    client::{Client, ConfigError, SendError},
    summarizer::HttpSummarizer,
};
