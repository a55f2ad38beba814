//! Puts a streamed reply together, for a host that reads the stream itself.

use std::fmt;

use crate::{
    limits::Limit,
    model::{Api, ProviderError, Usage},
    wire::{Delta, Message, Reply, StreamFault, StreamReader},
};

/// Turns the events of one streamed reply into a whole [`Reply`], with its calls, thinking, signatures
/// and usage. It does no I/O, so it works with any HTTP client.
///
/// ```
/// use foldlog::{Api, provider::StreamAssembler};
///
/// let mut assembler = StreamAssembler::new(Api::OpenAi);
/// assembler.push(b"data: {\"choices\":[{\"delta\":{\"content\":\"Hel\"}}]}\n\ndata: {\"choi")?;
/// assembler.push(b"ces\":[{\"delta\":{\"content\":\"lo\"},\"finish_reason\":\"stop\"}]}\n\n")?;
/// assert_eq!(assembler.finish()?.message.text(), "Hello");
/// # Ok::<(), foldlog::provider::StreamError>(())
/// ```
pub struct StreamAssembler {
    reader: StreamReader,
    error: Option<StreamError>,
}

/// Why a stream gave no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// The provider sent an error. Hand it to `Turn::request_error`.
    #[error(transparent)]
    Provider(#[from] ProviderError),
    /// The stream ended before the reply did, or has an event that cannot be read. The same request
    /// may succeed later.
    #[error("the stream broke off: {0}")]
    Cut(String),
    /// It is not a reply in this wire form.
    #[error("the stream cannot be read: {0}")]
    Malformed(String),
    /// It, or one of its events, is too large.
    #[error(transparent)]
    Limit(#[from] Limit),
}

impl StreamAssembler {
    /// An assembler for one reply in this wire form.
    pub fn new(api: Api) -> Self {
        Self { reader: StreamReader::with_deltas(api), error: None }
    }

    /// Takes in the next bytes of the response's body, wherever they were split. After an error, every
    /// call gives that error.
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), StreamError> {
        self.feed(|reader| reader.push(bytes))
    }

    /// Takes in the JSON of one event, for a host whose client has already split the stream.
    pub fn push_event(&mut self, json: &str) -> Result<(), StreamError> {
        self.feed(|reader| reader.push_event(json))
    }

    /// The text and thinking that have come since this was last called, to show.
    pub fn deltas(&mut self) -> Vec<Delta> {
        self.reader.take_deltas()
    }

    /// The model's words so far, for [`Turn::abort`](crate::Turn::abort). It has no thinking and no calls.
    pub fn partial(&self) -> Option<Message> {
        self.reader.partial()
    }

    /// Whether the stream has said that the reply and its usage have come, so that the rest need not be read.
    /// Some servers never say so, and only end the body.
    pub fn is_whole(&self) -> bool {
        self.reader.is_whole()
    }

    /// What the provider has reported so far, also after an error. It is what a step that broke off or
    /// was stopped is known to have cost.
    pub fn usage(&self) -> Option<Usage> {
        self.reader.usage()
    }

    /// The reply, once the body has ended. A stream that was cut is an error, never half a message.
    /// A reply that reached the output cap is whole, and says so in its `finish_reason`.
    pub fn finish(self) -> Result<Reply, StreamError> {
        self.error.map_or(Ok(()), Err)?;
        self.reader.finish().map_err(classified)
    }

    fn feed(&mut self, push: impl FnOnce(&mut StreamReader) -> Result<(), StreamFault>) -> Result<(), StreamError> {
        self.error.clone().map_or(Ok(()), Err)?;
        push(&mut self.reader).map_err(classified).inspect_err(|error| self.error = Some(error.clone()))
    }
}

impl fmt::Debug for StreamAssembler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("StreamAssembler").finish_non_exhaustive()
    }
}

fn classified(fault: StreamFault) -> StreamError {
    match fault {
        StreamFault::Provider(error) => ProviderError::classify(super::IN_STREAM, &error).into(),
        StreamFault::Cut(cause) => StreamError::Cut(cause),
        StreamFault::Malformed(cause) => StreamError::Malformed(cause),
        StreamFault::Limit(limit) => limit.into(),
    }
}
