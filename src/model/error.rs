//! What can go wrong in a session.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    limits::Limit,
    model::{Api, MessageError, Seq, SettingsError, StoreError, SummaryError},
};

/// Why a request to the runtime failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A turn is open, or a compaction holds the lock.
    #[error("the session is busy with a turn or a compaction")]
    Busy,
    /// The caller cancelled.
    #[error("cancelled")]
    Cancelled,
    /// The span changed while it was being summarized.
    #[error("the history changed while it was being summarized")]
    Changed,
    /// A hook vetoed the compaction.
    #[error("a hook vetoed the compaction")]
    Vetoed,
    /// No usable summary was made.
    #[error(transparent)]
    Summary(#[from] SummaryError),
    /// The store failed, or refused.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// What is never compacted leaves no room for a conversation.
    #[error(
        "no room in {}: the system prompt, tools, instructions and pins take {fixed}, and the output cap {max_output}",
        what_is_full(*window)
    )]
    #[non_exhaustive]
    NoRoom {
        /// The window, unless none is known and another of the provider's limits is broken.
        window: Option<u64>,
        /// System prompt, tools, standing instructions and pins.
        fixed: u64,
        /// The output cap.
        max_output: u64,
    },
    /// A range that cannot be compacted.
    #[error(transparent)]
    Range(#[from] RangeError),
    /// Under the `reference` preset, a tool result with no call makes every cut unknowable.
    #[error("the surface has a tool result with no call")]
    OrphanResult,
    /// Every allowed attempt was made, and the request is still at or over the threshold.
    #[error("still at {tokens} tokens after compacting, with a threshold of {threshold}")]
    #[non_exhaustive]
    StillOver {
        /// The request's size.
        tokens: u64,
        /// The threshold.
        threshold: u64,
    },
    /// Pressure cannot be judged, because the route has no window.
    #[error("the route has no context window")]
    NoWindow,
    /// The tail to keep is so large that no compaction could get under the threshold.
    #[error("the retained {retain} tokens are not below the threshold of {threshold}")]
    #[non_exhaustive]
    RetainTooLarge {
        /// The tail's size.
        retain: u64,
        /// The threshold.
        threshold: u64,
    },
    /// The session has no header yet.
    #[error("the session has no header: call set_header first")]
    NoHeader,
    /// The turn is no longer open, or none is.
    #[error("the turn is not open")]
    TurnEnded,
    /// Calls or results in one wire form would be mixed with another, and the header is not
    /// [`translating`](crate::Header::translating).
    #[error("the session is in {session:?} form, and this is in {given:?} form")]
    #[non_exhaustive]
    WrongApi {
        /// The session's form.
        session: Api,
        /// The form that was offered.
        given: Api,
    },
    /// A message is of a shape or role that cannot be used here.
    #[error(transparent)]
    Message(#[from] MessageError),
    /// A session id is empty, holds a control character, or is the one that foldlog keeps for itself.
    #[error("a session id must not be empty or hold control characters, and `foldlog:forgotten` is reserved")]
    InvalidId,
    /// The session belongs to another tenant, or has history and belongs to none.
    #[error("the session does not belong to this tenant")]
    WrongTenant,
    /// The log has no message with this seq.
    #[error("no message has seq {0}")]
    UnknownSeq(Seq),
    /// A sync needs the message at this index of a history, and was given only its fingerprint.
    #[error("message {0} of the history is needed, and only its fingerprint was given")]
    MessageNeeded(usize),
    /// No pin has this id.
    #[error("no pin has id {0}")]
    UnknownPin(Seq),
    /// The text is a word of the log's own format in this event. Nothing was changed.
    #[error("event {0} could not be read without the text")]
    CannotRedact(Seq),
    /// A query, or a text to pin or to redact, is blank.
    #[error("the text is empty")]
    EmptyText,
    /// Pins would take more of the window than `pinRatio` allows.
    #[error("pins would take {tokens} tokens, and at most {allowed} are allowed")]
    #[non_exhaustive]
    PinsTooLarge {
        /// All pins together, with the new one.
        tokens: u64,
        /// The most that is allowed.
        allowed: u64,
    },
    /// No checkpoint is on the surface.
    #[error("there is no compaction to undo")]
    NothingToUndo,
    /// The history that an undo would bring back does not fit.
    #[error("undoing would make the request {tokens} tokens, and {limit} fit")]
    #[non_exhaustive]
    UndoTooLarge {
        /// The request's size after the undo.
        tokens: u64,
        /// The largest prompt that fits.
        limit: u64,
    },
    /// Input passed a limit.
    #[error(transparent)]
    Limit(#[from] Limit),
    /// The settings are not valid.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// A backend of the host's own failed.
    #[error("the backend failed: {0}")]
    Backend(String),
    /// A part of the host's own failed, for the reason that is this error's source. Make one with [`Error::host`].
    #[error("the host's code failed: {0}")]
    Host(#[source] Cause),
    /// No message awaits a reply: the last has been answered, or its turn was stopped.
    #[error("no message awaits a reply")]
    NothingToResume,
    /// A result names a call that the session does not have.
    #[error("no tool call has the id {0:?}: log the reply first, and give its result the call's id")]
    NoSuchCall(String),
    /// An actor died with the request in hand. What it had written is in the log.
    #[error("an actor died while handling the request")]
    Crashed,
    /// The runtime has been shut down.
    #[error("the runtime is shut down")]
    ShutDown,
}

/// Why a range of the surface cannot be compacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RangeError {
    /// An end is not a position on the surface.
    #[error("the range is outside the surface")]
    OutOfBounds,
    /// The start is after the end.
    #[error("the range starts after it ends")]
    Reversed,
    /// A call before the range has its result inside or after it.
    #[error("the range starts between a tool call and its result")]
    UnbalancedStart,
    /// A call in the range has its result after it.
    #[error("the range ends between a tool call and its result")]
    UnbalancedEnd,
}

/// The stable codes with which `/compact` fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FailureCode {
    /// A turn is open, or the lock is held.
    Busy,
    /// The caller cancelled, or a hook vetoed.
    Cancelled,
    /// The span changed while it was being summarized.
    Changed,
    /// No usable summary was made.
    Summary,
    /// The closing records were refused, as when another writer has taken the session.
    Commit,
    /// The store failed to write them.
    Persistence,
}

impl FailureCode {
    /// The code as it is spelt in answers and logs, such as `busy`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The result of a request to the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of the host's, kept whole. Two are equal only if one is a clone of the other.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    /// The host's error, if it is of this type.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Error {
    /// An error for a [`Backend`](crate::Backend) to return, which keeps the host's own as its source.
    pub fn host(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Host(Cause(cause.into().into()))
    }

    /// The code for this error as the outcome of a compaction.
    pub fn code(&self) -> FailureCode {
        match self {
            Self::Busy => FailureCode::Busy,
            Self::Cancelled | Self::Vetoed | Self::ShutDown => FailureCode::Cancelled,
            Self::Changed => FailureCode::Changed,
            Self::Store(error) if error.is_refusal() => FailureCode::Commit,
            Self::Crashed => FailureCode::Commit,
            Self::Store(_) => FailureCode::Persistence,
            _ => FailureCode::Summary,
        }
    }
}

fn what_is_full(window: Option<u64>) -> String {
    match window {
        None => "the provider's limits on a request".into(),
        Some(window) => format!("a window of {window} tokens"),
    }
}

#[cfg(test)]
mod tests {
    use super::Error;

    #[test]
    fn no_room_names_a_window_only_if_one_is_known() {
        let message = |window| Error::NoRoom { window, fixed: 900, max_output: 100 }.to_string();
        assert!(message(Some(1000)).starts_with("no room in a window of 1000 tokens: "));
        assert!(message(None).starts_with("no room in the provider's limits on a request: "));
    }
}
