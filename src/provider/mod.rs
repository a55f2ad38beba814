//! What model providers say, and the summarizers that call them.

mod assembler;
mod error;
#[cfg(feature = "http")]
mod http;
mod summarizer;

#[cfg(feature = "http")]
pub use self::http::{ByteStream, Client, ConfigError, HttpSummarizer, Network, SendError, Transport, TransportError};
#[cfg(feature = "proxy")]
pub(crate) use self::http::{Credentials, PURPOSE, read_whole};
pub(crate) use self::summarizer::Reported;
pub use self::{
    assembler::{StreamAssembler, StreamError},
    summarizer::{Profile, Summarizer, SummaryCall},
};
pub use crate::{
    model::{ProviderError, Summary, SummaryError, Usage},
    wire::Reply,
};

/// The status of an error that comes inside an answer which began as a success.
pub(crate) const IN_STREAM: u16 = 200;
