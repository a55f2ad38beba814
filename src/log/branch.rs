//! Which events a rewind has discarded or a revision has replaced, and what a rewind brought back.

use std::{collections::BTreeSet, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use super::{Event, EventKind, Node};
use crate::model::{Seq, Todo};

/// A rewind, with the conversation that it restores. The log is not read again to apply it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rewound {
    /// The conversation is again as it was just before the event with this seq.
    pub before: Seq,
    /// The last message of the conversation now, if it has any.
    pub last_message: Option<Seq>,
    /// The last message of the branch that was left. A rewind to just after it returns there.
    pub left: Option<Seq>,
    /// How many nodes at the start of the surface stay as they are.
    pub(crate) kept: usize,
    /// The nodes that take the place of all the others.
    pub(crate) nodes: Vec<Node>,
    pub(crate) user_request: Vec<Seq>,
    pub(crate) awaits_reply: bool,
    pub(crate) todos: Option<(Seq, Vec<Todo>)>,
}

impl std::fmt::Debug for Rewound {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Rewound(to before #{}, keeping {} nodes and restoring {})", self.before, self.kept, self.nodes.len())
    }
}

/// The events that lead to the conversation as it is now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Branch {
    /// For each rewind, the events from the point that it went back to, up to its own.
    rewinds: Vec<RangeInclusive<Seq>>,
    /// Those of `rewinds` that no later one has itself discarded, in order.
    discarded: Vec<RangeInclusive<Seq>>,
    pub(crate) last_message: Option<Seq>,
    /// Each revised message, with the event that revised it.
    pub(super) revisions: BTreeSet<(Seq, Seq)>,
}

impl Branch {
    /// The event that has the present text of the message that was first logged at `original`.
    pub(crate) fn present(&self, original: Seq) -> Seq {
        let mut revisions = self.revisions.range((original, 0)..=(original, Seq::MAX)).map(|(_, revision)| *revision);
        revisions.rfind(|revision| !self.is_discarded(*revision)).unwrap_or(original)
    }

    /// Whether an event is part of the conversation: neither discarded, nor a text that has been revised since.
    pub(crate) fn holds(&self, event: &Event) -> bool {
        let original = if let EventKind::Revision { original, .. } = event.kind { original } else { event.seq };
        !self.is_discarded(event.seq) && self.present(original) == event.seq
    }

    pub(crate) fn is_discarded(&self, seq: Seq) -> bool {
        let first_not_before = self.discarded.partition_point(|range| *range.end() < seq);
        self.discarded.get(first_not_before).is_some_and(|range| range.contains(&seq))
    }

    pub(super) fn rewind(&mut self, seq: Seq, rewound: &Rewound) {
        self.rewinds.push(rewound.before..=seq);
        self.last_message = rewound.last_message;
        // Going back through the log, each rewind that is met leads on from the point that it went back to.
        self.discarded.clear();
        for rewind in self.rewinds.iter().rev() {
            if self.discarded.last().is_none_or(|later| rewind.end() < later.start()) {
                self.discarded.push(rewind.clone());
            }
        }
        self.discarded.reverse();
    }
}
