//! Calls providers over HTTP. All that differs between them is asked of their wire form.

mod answer;
mod client;
mod endpoint;
mod summarizer;

pub use self::{
    client::{Client, ConfigError, SendError},
    summarizer::HttpSummarizer,
};
