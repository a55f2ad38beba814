//! Where earlier requests left entries in a cache that stores a prefix only at a mark.
//!
//! Each step marks its end, and the step after an edit also marks the place before which the next edit is
//! unlikely to fall. Both places follow from the seqs on the surface, so nothing is remembered, and a
//! session that is opened again sends the same bytes.

use crate::{
    log::Node,
    model::{Role, Seq, tuning::cache::*},
};

/// Two cuts of the surface, each as the number of nodes before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Cuts {
    /// The longest prefix that an earlier step stored, and that has not changed since.
    pub(super) stored: Option<usize>,
    /// The prefix that the latest edit has settled, so that it should outlast the next.
    pub(super) settled: Option<usize>,
}

impl Cuts {
    /// The cuts for a step.
    pub(super) fn of(nodes: &[Node]) -> Self {
        Self::within(nodes, nodes.len())
    }

    /// The cuts for a request that has the nodes before `end`.
    pub(super) fn within(nodes: &[Node], end: usize) -> Self {
        let mut replies: Vec<Seq> = nodes.iter().filter(|node| is_reply(node)).map(|node| node.original).collect();
        replies.sort_unstable();
        // Edits with no reply between them were first sent by the same step.
        let steps_before = |seq: Seq| replies.partition_point(|reply| *reply < seq);

        let mut cuts = Self::default();
        // The step that first sent the nodes so far as they are now, if any of them was edited.
        let mut first_sent = None;
        for (position, node) in nodes.iter().enumerate().take(end + 1) {
            if is_reply(node) && Some(steps_before(node.original)) >= first_sent {
                cuts.stored = cuts.stored.max(Some(position));
            }
            let step = is_edited(node).then(|| steps_before(node.seq));
            if step > first_sent {
                first_sent = step;
                let is_later = |node: &Node| is_edited(node) && Some(steps_before(node.seq)) > step;
                cuts.settled = Some(settled_from(nodes, position, is_later)).filter(|cut| *cut <= end);
                if step < Some(replies.len()) {
                    cuts.stored = cuts.stored.max(cuts.settled);
                }
            }
        }
        cuts
    }

    /// The cuts once the nodes from `start` on have been appended.
    pub(super) fn extended(self, nodes: &[Node], start: usize) -> Self {
        let latest_reply = (start..nodes.len()).rfind(|position| is_reply(&nodes[*position]));
        Self { stored: self.stored.max(latest_reply), ..self }
    }
}

/// The end of the edited nodes from `start` on, short of the first node that was left for a later edit.
fn settled_from(nodes: &[Node], start: usize, is_later: impl Fn(&Node) -> bool) -> usize {
    let untouched = nodes[start..].iter().take_while(|node| !is_later(node) && !may_be_masked(node)).count();
    let mut cut = nodes[start..start + untouched].iter().rposition(is_edited).map_or(start, |last| start + last + 1);
    // Results are sent with their calls.
    while cut > 0 && nodes.get(cut).is_some_and(|node| node.role() == Role::Tool) {
        cut -= 1;
    }
    cut
}

fn is_reply(node: &Node) -> bool {
    node.role() == Role::Assistant
}

fn is_edited(node: &Node) -> bool {
    node.seq != node.original || node.is_checkpoint()
}

fn may_be_masked(node: &Node) -> bool {
    let least = if is_reply(node) { SETTLED_ARGUMENTS } else { SETTLED_RESULT };
    node.item.tools().iter().any(|part| !part.masked && part.size > least)
}
