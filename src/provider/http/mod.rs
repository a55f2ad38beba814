//! Calls providers over HTTP. All that differs between them is asked of their wire form.

mod answer;
mod client;
mod credentials;
mod endpoint;
mod summarizer;
mod transport;

pub use self::{
    client::{Client, ConfigError, SendError},
    summarizer::HttpSummarizer,
    transport::{ByteStream, Network, Transport, TransportError},
};
#[cfg(feature = "proxy")]
pub(crate) use self::{credentials::Credentials, summarizer::PURPOSE, transport::read_whole};
