//! Sizes past which input is refused. Each is far above what real conversations bring.

/// Bytes of JSON in one message, or in a header. Providers refuse whole requests of half this size.
pub const MESSAGE_BYTES: Limit = Limit::new("bytes in a message", 64 << 20);
/// A request to the proxy, or a reply that is not streamed. It is twice what Anthropic takes, since a client's whole
/// history is larger than what is sent on.
pub const BODY_BYTES: Limit = Limit::new("bytes in a body", 64 << 20);
/// Bytes in a transcript file.
pub const TRANSCRIPT_BYTES: Limit = Limit::new("bytes in a transcript", 256 << 20);
/// Messages, tools, fields or log records in a transcript. Each takes more memory than its text.
pub const TRANSCRIPT_ENTRIES: Limit = Limit::new("entries in a transcript", 1_000_000);
/// Bytes in one event of a provider's stream, or in a reply that is not streamed.
pub const STREAM_EVENT_BYTES: Limit = Limit::new("bytes in a stream event", 4 << 20);
/// Bytes in a whole stream, in which each token comes with a few hundred bytes of framing.
pub const STREAM_BYTES: Limit = Limit::new("bytes in a stream", 128 << 20);
/// Bytes of text in a streamed summary.
pub const SUMMARY_BYTES: Limit = Limit::new("bytes in a summary", 4 << 20);
/// Levels of arrays and objects in a message or a tool definition.
pub const JSON_DEPTH: Limit = Limit::new("levels of JSON nesting", 100);
/// Bytes in a session id.
pub const ID_BYTES: Limit = Limit::new("bytes in a session id", 256);
/// Bytes in a search query or in the focus of a summary.
pub const QUERY_BYTES: Limit = Limit::new("bytes in a query or focus", 8 << 10);
/// Bytes in a text to redact, which is room for a private key in PEM.
pub const REDACTED_BYTES: Limit = Limit::new("bytes in a text to redact", 8 << 10);
/// Bytes in a settings file.
pub const SETTINGS_BYTES: Limit = Limit::new("bytes of settings", 1 << 20);
/// Requests waiting for one session.
pub const QUEUED_REQUESTS: Limit = Limit::new("queued requests for a session", 1024);

/// A limit, which is also the error for passing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("over the limit of {max} {what}")]
#[non_exhaustive]
pub struct Limit {
    /// What is counted.
    pub what: &'static str,
    /// The most that is accepted.
    pub max: usize,
}

impl Limit {
    const fn new(what: &'static str, max: usize) -> Self {
        Self { what, max }
    }

    /// Refuses an amount above the limit.
    pub fn check(self, amount: usize) -> Result<(), Self> {
        if amount > self.max { Err(self) } else { Ok(()) }
    }
}
