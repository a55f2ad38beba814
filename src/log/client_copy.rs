//! The history that a stateless client is expected to send again.

use serde::{Deserialize, Serialize};

use super::{Event, EventKind};
use crate::{
    model::{Estimate, Role, Seq},
    wire::Fingerprint,
};

/// Each message of the current branch that is not hidden, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClientCopy {
    pub(crate) entries: Vec<Entry>,
    /// The messages that the client never had, in order.
    hidden: Vec<Seq>,
    latest_revision: Option<Seq>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) seq: Seq,
    pub(crate) fingerprint: Fingerprint,
    /// Its size before any fold.
    pub(crate) size: Estimate,
    /// Whether it is a reply that the model gave to this session. Only that can prove whose a history is: one
    /// that a client brought may be from a template that many people share.
    pub(crate) witnessed: bool,
    /// Whether the client was shown something other than the logged message.
    pub(crate) shown_otherwise: bool,
}

impl ClientCopy {
    /// Folds in an event of the current branch.
    pub(crate) fn apply(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Message { item, usage, answered, .. } => self.entries.push(Entry {
                seq: event.seq,
                fingerprint: item.message.fingerprint(),
                size: item.size(),
                witnessed: usage.is_some() || answered.is_some_and(|answered| !answered.stale),
                shown_otherwise: false,
            }),
            EventKind::Shown { message, .. } if event.kind.hidden_message().is_some() => {
                self.entries.retain(|entry| entry.seq != *message);
                self.hidden.push(*message);
            }
            EventKind::Shown { message, shown, .. } => self.change(*message, |entry| {
                entry.fingerprint = shown.unwrap_or(Fingerprint::unknown(Role::Assistant));
                entry.shown_otherwise = true;
            }),
            EventKind::Revision { original, revised, checked } => {
                self.latest_revision = Some(event.seq);
                match revised {
                    _ if !checked => self.change(*original, |entry| {
                        entry.fingerprint = Fingerprint::unknown(entry.fingerprint.role());
                    }),
                    Some((_, item)) => self.change(*original, |entry| {
                        (entry.fingerprint, entry.size) = (item.message.fingerprint(), item.size());
                    }),
                    None => self.entries.retain(|entry| entry.seq != *original),
                }
            }
            EventKind::Rewind(rewound) => {
                self.entries.retain(|entry| entry.seq < rewound.before);
                self.hidden.retain(|seq| *seq < rewound.before);
            }
            _ => {}
        }
    }

    pub(crate) fn fingerprints(&self) -> Vec<Fingerprint> {
        self.entries.iter().map(|entry| entry.fingerprint).collect()
    }

    /// Whether a rewind along the current branch to this point only takes messages off its end.
    pub(crate) fn can_rewind(&self, before: Seq) -> bool {
        self.latest_revision.is_none_or(|revision| revision < before)
    }

    /// The message before which to rewind so as to discard the entry at `index`. The hidden steps that led to a
    /// reply go with it.
    pub(crate) fn start_of(&self, index: usize) -> Option<Seq> {
        let entry = self.entries.get(index)?;
        let previous = index.checked_sub(1).map(|index| self.entries[index].seq);
        let leads_to_it = |hidden: &&Seq| Some(**hidden) > previous && **hidden < entry.seq;
        Some(*self.hidden.iter().find(leads_to_it).filter(|_| entry.fingerprint.is_reply()).unwrap_or(&entry.seq))
    }

    /// The latest message that the client never had.
    pub(crate) fn latest_hidden(&self) -> Option<Seq> {
        self.hidden.last().copied()
    }

    fn change(&mut self, seq: Seq, change: impl FnOnce(&mut Entry)) {
        if let Ok(index) = self.entries.binary_search_by_key(&seq, |entry| entry.seq) {
            change(&mut self.entries[index]);
        }
    }
}
