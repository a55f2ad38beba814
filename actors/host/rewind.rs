//! Rewinding a session, and syncing it with a stateless client's history.

use std::sync::Arc;

use super::{Session, Turn};
use crate::{
    actors::session::SessionMessage,
    engine::{History, Overlap, RewindTo},
    log::Rewound,
    model::Error,
    wire::{Fingerprint, Header},
};

/// What [`Session::sync`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Synced {
    /// The open turn, on which to call [`pre_step`](Turn::pre_step).
    pub turn: Turn,
    /// What the session had of the history.
    pub overlap: Overlap,
}

impl Session {
    /// Puts the conversation back as it was at a message, with the compactions that it had then.
    ///
    /// To edit a message, rewind to before it and begin a turn. To regenerate a reply, rewind to before it
    /// and resume the turn. What is discarded stays in the log, and a rewind to one of its messages
    /// returns to it. It answers [`Error::Busy`] in a turn, and calls off a compaction that is under way.
    pub async fn rewind(&self, to: RewindTo) -> Result<Arc<Rewound>, Error> {
        if self.admitted()?.engine().await?.state().turn.is_some() {
            return Err(Error::Busy);
        }
        let link = self.port.link();
        self.clear_of_compactions(|| link.ask_retrying(move |answer| SessionMessage::Rewind(to, answer))).await
    }

    /// Brings the session in line with a client's whole history, in one transaction: it rewinds to where
    /// the two part, sets the header, and appends what is new. Messages are compared by [`Fingerprint`],
    /// and one that the client has changed is never served from its old text.
    ///
    /// A new request of the user's begins a turn. Otherwise the open turn goes on, or the last is resumed.
    /// Any earlier handle to the open turn answers [`Error::TurnEnded`] from now on, and dropping it ends
    /// nothing. Keep the turn until the next sync for as long as the model calls tools: only in a turn is
    /// the user's request safe from a summary.
    pub async fn sync(&self, header: Header, history: &History) -> Result<Synced, Error> {
        let header = Arc::new(header);
        let link = self.admitted()?;
        let ask = || {
            link.ask_retrying(|answer| {
                let session = self.clone();
                let synced = |(claim, overlap)| Synced { turn: Turn::new(session, claim), overlap };
                SessionMessage::Sync(header.clone(), history.clone(), answer.converting(synced))
            })
        };
        self.clear_of_compactions(ask).await
    }

    /// The fingerprints of the history that a client is expected to send again, for [`History::overlap`].
    ///
    /// The first call, or the first sync, reads the log. From then on the session keeps them.
    pub async fn fingerprints(&self) -> Result<Vec<Fingerprint>, Error> {
        self.admitted()?.ask_retrying(SessionMessage::Fingerprints).await
    }

    /// Asks once more if a compaction was in the way, after calling it off.
    async fn clear_of_compactions<T, F>(&self, ask: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        match ask().await {
            Err(Error::Busy) => {
                self.cancel().await;
                ask().await
            }
            outcome => outcome,
        }
    }
}
