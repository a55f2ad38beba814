//! What can go wrong in a store.

use super::Seq;

/// Why a store did not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The store does not exist yet, and was opened only to read.
    #[error("there is no store at {0}")]
    NoStore(String),
    /// The location names no kind of store, or cannot be understood. It is not quoted.
    #[error("the store's location cannot be used: {0}")]
    Location(String),
    /// The store has no such session.
    #[error("no such session")]
    NoSession,
    /// A session that was to be created already has events.
    #[error("the session already exists")]
    Exists,
    /// The file or database is something else. It has been left untouched.
    #[error("not a foldlog store: {0}")]
    NotAStore(String),
    /// A newer release wrote it. It has been left untouched.
    #[error(
        "written by a newer release of foldlog: its format is version {found}, and this one reads up to {supported}"
    )]
    Newer {
        /// Its version.
        found: u32,
        /// The newest that this release reads.
        supported: u32,
    },
    /// Another process holds the session's lease.
    #[error("the session is owned by {owner}")]
    Owned {
        /// That process's name for itself.
        owner: String,
    },
    /// Another writer has taken the session, or it was deleted.
    #[error("another writer has taken the session")]
    Fenced,
    /// The events do not continue the log.
    #[error("the log has moved on since it was read")]
    Conflict,
    /// An event is missing, altered or out of place.
    #[error("event {seq} is damaged: {reason}")]
    Damaged {
        /// The first such event.
        seq: Seq,
        /// What is wrong with it.
        reason: String,
    },
    /// The disk is full.
    #[error("the store's disk is full")]
    Full,
    /// The store cannot be written to.
    #[error("the store is read-only")]
    ReadOnly,
    /// Something else held the database's lock for too long.
    #[error("the store is locked by another process")]
    Locked,
    /// A host's own store does not implement this method.
    #[error("the store does not implement `{0}`")]
    Unsupported(&'static str),
    /// Any other failure, such as a lost connection. A write may or may not have been made.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
}

impl StoreError {
    pub(crate) fn damaged(seq: Seq, reason: impl ToString) -> Self {
        Self::Damaged { seq, reason: reason.to_string() }
    }

    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }

    /// Whether the store works and said no.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Fenced | Self::Owned { .. } | Self::Conflict | Self::NoSession)
    }
}
