//! What a provider's error means.
//!
//! Providers reword their errors often, so nothing here knows a provider. `body` finds the provider's
//! own words, `wording` brings them into one vocabulary, and the verdicts are drawn from that.

mod body;
mod objection;
mod sizes;
mod wording;

use self::{body::ErrorBody, sizes::StatedSizes, wording::Wording};
use crate::model::{ProviderError, text};

const MESSAGE_CHARS: usize = 400;

impl ProviderError {
    /// Reads an error from its HTTP status and its body, which may be JSON, server-sent events or plain
    /// text. For an error inside a stream, pass 200 and the event.
    ///
    /// A limit on bytes, on tokens per minute or on the output cap alone is not an overflow.
    /// [`Turn::request_error`](crate::Turn::request_error) acts on more than overflows, so give it every refusal.
    ///
    /// ```
    /// use foldlog::ProviderError;
    ///
    /// let body = r#"{"error": "This model takes at most 8,192 tokens, but the prompt has 9,100."}"#;
    /// let error = ProviderError::classify(400, body);
    /// assert!(error.overflow && !error.retryable);
    /// assert_eq!((error.limit, error.requested), (Some(8192), Some(9100)));
    /// ```
    pub fn classify(status: u16, body: &str) -> Self {
        let body = ErrorBody::read(body);
        let wording = Wording::new(&body.words());
        // Inside a stream, the status that the error would have had is often given as its code.
        let meant = if status < 400 { body.status.unwrap_or(status) } else { status };
        let with_figures = Wording::new(&body.words_and_figures());
        let sizes = StatedSizes::read(&with_figures);
        let overflow = is_overflow(meant, &wording, &sizes);
        let retry_after = with_figures.wait();
        let retryable = !overflow && is_retryable(meant, &wording, retry_after.is_some());
        Self {
            status,
            message: text::brief(&body.message(), MESSAGE_CHARS),
            overflow,
            retryable,
            rate_limited: retryable && (meant == 429 || wording.names_rate()),
            limit: sizes.limit.filter(|_| overflow),
            requested: sizes.requested.filter(|_| overflow),
            retry_after,
            is_of_input: overflow && wording.limits_input_alone(),
            objection: objection::read(meant, &body, &wording, overflow, retryable),
        }
    }
}

fn is_overflow(status: u16, wording: &Wording, sizes: &StatedSizes) -> bool {
    if wording.names_rate() || wording.names_funds() || matches!(status, 401 | 402) {
        return false;
    }
    if wording.names_output() && (!wording.names_input() || sizes.only_output_is_over) {
        return wording.has_overflow_code() || wording.leaves_no_output();
    }
    if wording.names_window() {
        return wording.names_excess() || sizes.are_over();
    }
    // With no word of the window, these statuses are about allowances, whatever is counted.
    if matches!(status, 403 | 429) || wording.names_quota() {
        return wording.says_input_is_long();
    }
    if wording.names_tokens() {
        return !wording.names_token_setting() && (wording.names_excess() || sizes.are_over());
    }
    !wording.names_other_measure()
        && (wording.says_input_is_long() || wording.names_input_length() && wording.names_excess())
}

fn is_retryable(status: u16, wording: &Wording, states_wait: bool) -> bool {
    if wording.outgrows_allowance() || wording.names_funds() && !states_wait && status < 500 {
        return false;
    }
    match status {
        300..400 | 401 | 402 | 404 | 501 | 505 => false,
        408 | 409 | 425 | 429 | 498 | 500.. => true,
        400.. => wording.names_rate() || wording.names_outage(),
        // The request was accepted, so a failure that does not blame it is the server's.
        _ => wording.names_rate() || wording.names_outage() || !wording.blames_request(),
    }
}
