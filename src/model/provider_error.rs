//! A provider's error, as a value. `provider::error` reads it from a response.

use std::time::Duration;

use super::Objection;

/// A provider's refusal or failure, classified.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("the provider answered {status}: {message}")]
#[non_exhaustive]
pub struct ProviderError {
    /// The HTTP status. 200 is an error inside a stream.
    pub status: u16,
    /// The provider's own words, cut to a few hundred characters.
    pub message: String,
    /// Whether the request was too long for the model's window.
    pub overflow: bool,
    /// Whether the same request may succeed later.
    pub retryable: bool,
    /// Whether it is a rate limit, which other calls to the provider would meet too.
    pub rate_limited: bool,
    /// The window that an overflow states, in tokens.
    pub limit: Option<u64>,
    /// The size that an overflow states, in tokens. Some providers include the output cap.
    pub requested: Option<u64>,
    /// How long the provider asks to be left alone. It can be as long as a day.
    pub retry_after: Option<Duration>,
    /// Whether `limit` and `requested` are of the prompt alone.
    pub(crate) is_of_input: bool,
    /// What else about the request was refused.
    pub(crate) objection: Option<Objection>,
}

impl ProviderError {
    /// Whether the provider found fault with the request's own content.
    pub(crate) fn is_bad_request(&self) -> bool {
        matches!(self.status, 400 | 422) && !self.retryable
    }
}
