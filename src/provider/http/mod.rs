//! Calls providers over HTTP. All that differs between them is asked of their wire form.

mod client;
mod credentials;
mod endpoint;
mod event_stream;
#[cfg(any(feature = "aws", feature = "proxy"))]
mod signature;
#[cfg(feature = "aws")]
mod signer;
mod summarizer;
mod transport;

#[cfg(feature = "aws")]
pub use self::signer::AwsSigner;
pub use self::{
    client::Client,
    summarizer::HttpSummarizer,
    transport::{ByteStream, Network, Transport, TransportError},
};
#[cfg(feature = "proxy")]
pub(crate) use self::{
    client::PURPOSE,
    credentials::Credentials,
    event_stream::{reframed, unframed},
    signature::{SESSION_TOKEN, Signature},
    transport::read_whole,
};
