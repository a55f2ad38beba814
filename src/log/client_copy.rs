//! The history that a stateless client is expected to send again.

use serde::{Deserialize, Serialize};

use super::{Event, EventKind};
use crate::{model::Seq, wire::Fingerprint};

/// The seq and the fingerprint of each message of the current branch that is not hidden, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClientCopy {
    pub(crate) seqs: Vec<Seq>,
    pub(crate) fingerprints: Vec<Fingerprint>,
    latest_revision: Option<Seq>,
}

impl ClientCopy {
    /// Folds in an event of the current branch.
    pub(crate) fn apply(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Message { item, .. } => self.set(event.seq, Some(item.message.fingerprint())),
            EventKind::Shown { message, fingerprint } => self.set(*message, *fingerprint),
            EventKind::Revision { original, revised } => {
                self.set(*original, revised.as_ref().map(|(_, item)| item.message.fingerprint()));
                self.latest_revision = Some(event.seq);
            }
            EventKind::Rewind(rewound) => {
                let kept = self.seqs.partition_point(|seq| *seq < rewound.before);
                self.seqs.truncate(kept);
                self.fingerprints.truncate(kept);
            }
            _ => {}
        }
    }

    /// Whether a rewind along the current branch to this point only takes messages off its end.
    pub(crate) fn can_rewind(&self, before: Seq) -> bool {
        self.latest_revision.is_none_or(|revision| revision < before)
    }

    fn set(&mut self, seq: Seq, fingerprint: Option<Fingerprint>) {
        let fingerprint = fingerprint.filter(|fingerprint| *fingerprint != Fingerprint::BLANK_REPLY);
        match (self.seqs.binary_search(&seq), fingerprint) {
            (Ok(index), Some(fingerprint)) => self.fingerprints[index] = fingerprint,
            (Ok(index), None) => {
                self.seqs.remove(index);
                self.fingerprints.remove(index);
            }
            (Err(index), Some(fingerprint)) => {
                self.seqs.insert(index, seq);
                self.fingerprints.insert(index, fingerprint);
            }
            (Err(_), None) => {}
        }
    }
}
