//! What model providers say, and the summarizers that call them.

mod answer;
mod assembler;
mod error;
#[cfg(feature = "http")]
mod http;
mod model;
pub(crate) mod summarizer;

#[cfg(feature = "aws")]
pub use self::http::AwsSigner;
#[cfg(feature = "async-openai")]
pub(crate) use self::http::streamed;
#[cfg(feature = "http")]
pub use self::http::{
    ByteStream, Client, HttpSummarizer, Network, NetworkBuilder, NetworkError, Transport, TransportError,
};
#[cfg(feature = "proxy")]
pub(crate) use self::http::{Credentials, PURPOSE, SESSION_TOKEN, Signature, read_whole, reframed, unframed};
pub use self::{
    assembler::{StreamAssembler, StreamError},
    model::{ConfigError, Model, ReplyBytes, SendError},
    summarizer::Profile,
};
pub(crate) use self::{
    model::summarize,
    summarizer::{Reported, Summarizer, SummaryCall},
};
pub use crate::wire::{Delta, Reply};

/// The status of an error that comes inside an answer which began as a success.
pub(crate) const IN_STREAM: u16 = 200;
