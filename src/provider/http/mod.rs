//! Calls providers over HTTP. All that differs between them is asked of their wire form.

mod client;
mod credentials;
mod endpoint;
mod event_stream;
mod network;
#[cfg(any(feature = "aws", feature = "proxy"))]
mod signature;
#[cfg(feature = "aws")]
mod signer;
mod summarizer;
mod transport;

#[cfg(feature = "aws")]
pub use self::signer::AwsSigner;
#[cfg(feature = "async-openai")]
pub(crate) use self::transport::streamed;
pub use self::{
    client::Client,
    network::{Network, NetworkBuilder, NetworkError},
    summarizer::HttpSummarizer,
    transport::{ByteStream, Transport, TransportError},
};
#[cfg(feature = "proxy")]
pub(crate) use self::{
    client::PURPOSE,
    credentials::Credentials,
    event_stream::{reframed, unframed},
    signature::{SESSION_TOKEN, Signature},
    transport::read_whole,
};
