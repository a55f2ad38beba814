//! A history as a stateless client sends it, and how it lines up with a session's.

use std::sync::Arc;

use crate::{
    log::ClientCopy,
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
    /// How many messages before that point the client has changed or left out.
    pub revised: usize,
    /// How many of the session's messages come after that point. A sync discards them.
    pub discarded: usize,
}

/// An overlap, with the place of each difference.
#[derive(Default)]
pub(crate) struct Alignment {
    pub(crate) overlap: Overlap,
    pub(crate) differences: Vec<Difference>,
    /// Whether the shared part holds a long random id or signature that the model gave to this session.
    pub(crate) is_proven: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Difference {
    /// The message's index in the session's copy.
    pub(crate) logged: usize,
    /// Its index in the history, or where it would be if the client has left it out.
    pub(crate) sent: usize,
    pub(crate) is_left_out: bool,
}

impl Alignment {
    /// The index in the session's copy of the shared message that has this index in the history.
    pub(super) fn logged_index(&self, sent: usize) -> usize {
        sent + self.differences.iter().filter(|difference| difference.is_left_out && difference.sent <= sent).count()
    }
}

impl History {
    /// Takes the fingerprint of each message.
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

    /// How it stands to a session that has these [`fingerprints`](crate::Session::fingerprints). A sync may keep
    /// less than this says, because it also looks at what was made from each changed message.
    pub fn overlap(&self, session: &[Fingerprint]) -> Overlap {
        self.line_up(session.len(), |index| (session[index], true)).overlap
    }

    pub(crate) fn align(&self, session: &ClientCopy) -> Alignment {
        let entries = &session.entries;
        self.line_up(entries.len(), |index| (entries[index].fingerprint, entries[index].witnessed))
    }

    pub(super) fn message(&self, index: usize) -> Result<&Message, Error> {
        let first_given = self.fingerprints.len() - self.messages.len();
        index.checked_sub(first_given).map(|index| &self.messages[index]).ok_or(Error::MessageNeeded(index))
    }

    /// With no proof that they are one conversation, the two part at their first difference. The one exception
    /// is the session's last reply, which the client may have written its own way. With proof, they run together
    /// up to the last reply that both have.
    ///
    /// `logged_at` gives each of the session's fingerprints, and whether the session witnessed that reply.
    fn line_up(&self, length: usize, logged_at: impl Fn(usize) -> (Fingerprint, bool)) -> Alignment {
        let mut found =
            Alignment { overlap: Overlap { discarded: length, ..Overlap::default() }, ..Alignment::default() };
        let mut differences = Vec::new();
        let mut is_proven = false;
        let mut logged = 0;
        for (sent, ours) in self.fingerprints.iter().enumerate() {
            // Some clients end each request with a reminder that they leave out of the next.
            while ours.is_reply() && logged < length && matches!(logged_at(logged).0.role(), Role::User | Role::System)
            {
                differences.push(Difference { logged, sent, is_left_out: true });
                logged += 1;
            }
            let Some((theirs, witnessed)) = (logged < length).then(|| logged_at(logged)) else { break };
            let is_equal = theirs == *ours;
            if theirs.role() != ours.role() || (ours.is_reply() && !is_equal && !ours.resembles(&theirs)) {
                break;
            }
            is_proven |= witnessed && ours.shares_proof(&theirs);
            let follows_on = differences.len() == found.overlap.revised;
            if !is_equal {
                differences.push(Difference { logged, sent, is_left_out: false });
            }
            logged += 1;
            let is_echo = ours.is_reply() && logged == length;
            if (follows_on && (is_equal || is_echo)) || (is_proven && ours.is_reply()) {
                found.overlap = Overlap { shared: sent + 1, revised: differences.len(), discarded: length - logged };
                found.is_proven = is_proven;
            }
        }
        differences.truncate(found.overlap.revised);
        Alignment { differences, ..found }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A letter is a message. A small one is the user's, and a capital the model's. `P` has a random signature,
    /// and `_` is `C` with a space after it.
    fn history(letters: &str) -> History {
        let signed = json!([{ "type": "thinking", "thinking": "", "signature": "Lta870jtUAum2hiRE04bZWO2" }]);
        let message = |letter: char| match letter {
            'P' => Message::from_value(&json!({ "role": "assistant", "content": signed })).unwrap(),
            '_' => Message::assistant("C "),
            'A'..='Z' => Message::assistant(letter.to_string()),
            _ => Message::user(letter.to_string()),
        };
        History::new(letters.chars().map(message).collect())
    }

    #[test]
    fn a_difference_is_stepped_over_only_on_proof() {
        for (session, sent, shared, revised, discarded) in [
            ("aAbBcC", "aAbBcCd", 6, 0, 0),
            ("aAbBcC", "aAbBc", 5, 0, 1),
            ("aAbBcC", "aAx", 2, 0, 4),
            ("aAbBcC", "xAbBcCd", 0, 0, 6),
            ("aAbBcC", "aABcC", 2, 0, 4),
            ("aAbBcC", "aAbBc_d", 6, 1, 0),
            ("aCbB", "a_bB", 1, 0, 3),
            ("aAbPcC", "xAbPcCd", 6, 1, 0),
            ("aPbBcC", "aPxBcD", 5, 1, 1),
            ("aPbBcC", "aPBcC", 5, 1, 0),
            ("aPbBcC", "aPbXcC", 3, 0, 3),
            ("aPbBcC", "aPx", 2, 0, 4),
            ("aAbBcC", "", 0, 0, 6),
        ] {
            let found = history(sent).overlap(history(session).fingerprints());
            assert_eq!(found, Overlap { shared, revised, discarded }, "{sent} against {session}");
        }
    }
}
