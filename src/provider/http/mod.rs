//! Calls providers over HTTP. All that differs between them is asked of their wire form.

mod client;
mod credentials;
mod endpoint;
mod summarizer;
mod transport;

pub use self::{
    client::Client,
    summarizer::HttpSummarizer,
    transport::{ByteStream, Network, Transport, TransportError},
};
#[cfg(feature = "proxy")]
pub(crate) use self::{client::PURPOSE, credentials::Credentials, transport::read_whole};
