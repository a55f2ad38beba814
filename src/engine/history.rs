//! A history as a stateless client sends it, and how it lines up with a session's.

use std::sync::Arc;

use crate::{
    model::{Error, Role},
    wire::{Fingerprint, Message},
};

/// A client's whole conversation, for [`Session::sync`](crate::Session::sync). Clones share it.
#[derive(Clone, Debug)]
pub struct History {
    fingerprints: Arc<[Fingerprint]>,
    /// The messages of the last of those.
    messages: Arc<[Message]>,
}

/// How a history stands to a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overlap {
    /// How many messages at the history's start the session has. A sync appends the others.
    pub shared: usize,
    /// How many messages before that point the client has changed or left out, though it kept a later reply.
    pub revised: usize,
    /// How many of the session's messages come after that point. A sync discards them.
    pub discarded: usize,
}

/// An overlap, with the place of each revision.
#[derive(Default)]
pub(super) struct Alignment {
    pub(super) overlap: Overlap,
    pub(super) revisions: Vec<Revision>,
}

pub(super) struct Revision {
    /// The message's index among the session's fingerprints.
    pub(super) logged: usize,
    /// Its index in the history, unless the client has left it out.
    pub(super) sent: Option<usize>,
}

impl History {
    /// Takes the fingerprint of each message, which costs less than parsing it did.
    pub fn new(messages: Vec<Message>) -> Self {
        Self::continuing(&[], messages)
    }

    /// A history whose start is given by the [`fingerprints`](Self::fingerprints) of an earlier one, so
    /// that it need not be parsed again. A sync that needs one of those messages answers
    /// [`Error::MessageNeeded`] and changes nothing.
    pub fn continuing(start: &[Fingerprint], rest: Vec<Message>) -> Self {
        let fingerprints = start.iter().copied().chain(rest.iter().map(Message::fingerprint)).collect();
        Self { fingerprints, messages: rest.into() }
    }

    /// One for each message.
    pub fn fingerprints(&self) -> &[Fingerprint] {
        &self.fingerprints
    }

    /// What a sync would do to a session that has these [`fingerprints`](crate::Session::fingerprints).
    pub fn overlap(&self, session: &[Fingerprint]) -> Overlap {
        self.align(session).overlap
    }

    pub(super) fn message(&self, index: usize) -> Result<&Message, Error> {
        let first_given = self.fingerprints.len() - self.messages.len();
        index.checked_sub(first_given).map(|index| &self.messages[index]).ok_or(Error::MessageNeeded(index))
    }

    /// A difference is a revision if the same reply follows on both sides, since that reply was written
    /// in this conversation. Otherwise the two part there.
    pub(super) fn align(&self, session: &[Fingerprint]) -> Alignment {
        let mut overlap = Overlap { discarded: session.len(), ..Overlap::default() };
        let mut revisions = Vec::new();
        let mut last_reply_differs = false;
        let mut logged = 0;
        for (sent, ours) in self.fingerprints.iter().enumerate() {
            if *ours == Fingerprint::BLANK_REPLY {
                continue;
            }
            let is_reply = ours.role() == Role::Assistant;
            if is_reply {
                // Some clients end each request with a reminder that they leave out of the next.
                let is_input = |theirs: &&Fingerprint| matches!(theirs.role(), Role::User | Role::System);
                let next_other = logged + session[logged..].iter().take_while(is_input).count();
                revisions.extend((logged..next_other).map(|logged| Revision { logged, sent: None }));
                logged = next_other;
            }
            let Some(theirs) = session.get(logged).filter(|theirs| theirs.role() == ours.role()) else { break };
            let differs = theirs != ours;
            if is_reply && differs && last_reply_differs {
                break;
            }
            if is_reply {
                last_reply_differs = differs;
            }
            if differs {
                revisions.push(Revision { logged, sent: Some(sent) });
            }
            logged += 1;
            if !differs && (is_reply || revisions.len() == overlap.revised) {
                overlap = Overlap { shared: sent + 1, revised: revisions.len(), discarded: session.len() - logged };
            }
        }
        revisions.truncate(overlap.revised);
        Alignment { overlap, revisions }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is a message: a capital is the model's, and any other is the user's.
    fn history(letters: &str) -> History {
        let message = |letter: char| match letter {
            '_' => Message::assistant(""),
            'A'..='Z' => Message::assistant(letter.to_string()),
            _ => Message::user(letter.to_string()),
        };
        History::new(letters.chars().map(message).collect())
    }

    #[test]
    fn a_difference_is_a_revision_only_if_the_same_reply_follows() {
        for (sent, shared, revised, discarded) in [
            ("aAbBcC", 6, 0, 0),
            ("aAbBcCd", 6, 0, 0),
            ("aAbBc", 5, 0, 1),
            ("aAx", 2, 0, 4),
            ("aAxXc", 2, 0, 4),
            ("xAbBcCd", 6, 1, 0),
            ("xAyBcD", 5, 2, 1),
            ("aXbBcC", 6, 1, 0),
            ("aXbYcC", 1, 0, 5),
            ("aXb", 1, 0, 5),
            ("aABcC", 5, 1, 0),
            ("aAX", 2, 0, 4),
            ("aAbxBcC", 3, 0, 3),
            ("a_AbBcC", 7, 0, 0),
            ("x", 0, 0, 6),
            ("", 0, 0, 6),
        ] {
            let found = history(sent).overlap(history("aAbBcC").fingerprints());
            assert_eq!(found, Overlap { shared, revised, discarded }, "{sent}");
        }
    }
}
