//! The nodes that a model is sent, with running totals.

use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Item, Rewrite, Source, Summarized};
use crate::{
    model::{Estimate, Role, Seq, ThinkingRule, hash::FastSet},
    wire::{Message, Piece},
};

/// One message of the surface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// The event that put it on the surface in this form.
    pub seq: Seq,
    /// The event that has the whole message. It differs from `seq` after a rewrite.
    pub original: Seq,
    /// Whose it is.
    pub source: Source,
    /// The message and its size.
    pub item: Item,
    /// How it was last made smaller, if it was.
    pub rewrite: Option<Rewrite>,
    /// For a checkpoint, what it stands for.
    pub summary: Option<Arc<Summarized>>,
    /// Whether its thinking is left out, because the provider has refused it or would.
    #[serde(rename = "unbound")]
    pub(crate) thinking_invalid: bool,
    /// Whether a stateless client does not have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) hidden: bool,
}

impl Node {
    pub(crate) fn new(seq: Seq, source: Source, item: Item) -> Self {
        Self { seq, original: seq, source, item, rewrite: None, summary: None, thinking_invalid: false, hidden: false }
    }

    pub(crate) fn message(&self) -> &Message {
        &self.item.message
    }

    pub(crate) fn role(&self) -> Role {
        self.item.message.role()
    }

    pub(crate) fn is_checkpoint(&self) -> bool {
        self.summary.is_some()
    }

    /// The latest message that it was made from.
    pub(crate) fn reach(&self) -> Seq {
        self.summary.as_ref().and_then(|summary| summary.reach).unwrap_or(self.original)
    }

    /// Whether foldlog has written or changed it.
    pub(crate) fn is_fold(&self) -> bool {
        self.is_checkpoint() || self.rewrite.is_some()
    }

    pub(crate) fn is_digest(&self) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.digest)
    }

    /// Its size without thinking that is invalid.
    pub(crate) fn sent_size(&self) -> Estimate {
        let left_out = if self.thinking_invalid { self.item.piece_size(Piece::Reasoning) } else { Estimate::ZERO };
        self.item.size() - left_out
    }

    pub(crate) fn has_valid_thinking(&self) -> bool {
        self.message().is_signed() && !self.thinking_invalid
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Surface {
    nodes: Vec<Node>,
    totals: SurfaceTotals,
    thinking_rule: ThinkingRule,
}

/// At most how many messages a request needs added to be well formed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repairs {
    /// Results for calls that have none, and labels for results that have no call.
    pub(crate) stand_ins: u64,
    /// Short replies between user messages.
    pub(crate) bridges: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct SurfaceTotals {
    size: Estimate,
    sent_size: Estimate,
    /// Without stand-ins for `pending`.
    repairs: Repairs,
    /// The calls of the latest reply that have no result yet.
    pending: FastSet<Box<str>>,
    /// Whether a user message would need a reply put before it.
    needs_bridge: bool,
    /// How many nodes have valid thinking.
    thinking: usize,
}

impl SurfaceTotals {
    fn add(&mut self, node: &Node) {
        let message = node.message();
        self.size += node.item.size();
        self.sent_size += node.sent_size();
        self.thinking += usize::from(node.has_valid_thinking());
        match node.role() {
            Role::Assistant => {
                let unanswered = self.pending.len();
                self.pending = message.call_ids().iter().cloned().collect();
                let repeated = message.call_ids().len() - self.pending.len();
                self.repairs.stand_ins += (unanswered + repeated) as u64;
                // A blank reply is not sent, and a reply with calls is followed by results.
                self.needs_bridge = (self.needs_bridge && message.is_blank()) || !self.pending.is_empty();
            }
            Role::Tool => {
                // A result with no call is sent as a user message.
                let strays = message.result_ids().iter().filter(|id| !self.pending.remove(*id)).count() as u64;
                self.repairs.stand_ins += strays;
                self.repairs.bridges += strays;
                self.needs_bridge = true;
            }
            Role::User => {
                // A blank message gets a few words in its place, which cost as much as a bridge.
                self.repairs.bridges += u64::from(self.needs_bridge || message.is_blank());
                self.needs_bridge = true;
            }
            Role::System => {}
        }
    }
}

impl Surface {
    pub(crate) fn size(&self) -> Estimate {
        self.totals.size
    }

    /// Its size without thinking that is invalid.
    pub(crate) fn sent_size(&self) -> Estimate {
        self.totals.sent_size
    }

    pub(crate) fn repairs(&self) -> Repairs {
        let SurfaceTotals { repairs, pending, .. } = &self.totals;
        Repairs { stand_ins: repairs.stand_ins + pending.len() as u64, ..*repairs }
    }

    /// Whether the latest reply made this call, and it has no result yet.
    pub(crate) fn is_pending(&self, call: &str) -> bool {
        self.totals.pending.contains(call)
    }

    pub(crate) fn find(&self, original: Seq) -> Option<&Node> {
        self.nodes.iter().rfind(|node| node.original == original)
    }

    /// The position of the latest reply. The model has not read what follows it.
    pub(crate) fn latest_reply(&self) -> Option<usize> {
        self.nodes.iter().rposition(|node| node.role() == Role::Assistant)
    }

    pub(super) fn insert(&mut self, position: usize, node: Node) {
        if position == self.nodes.len() {
            self.totals.add(&node);
            self.nodes.push(node);
        } else {
            self.nodes.insert(position, node);
            self.recount();
        }
    }

    pub(super) fn replace(&mut self, position: usize, seq: Seq, rewrite: Rewrite, item: Item) {
        self.invalidate_thinking(position);
        let node = &mut self.nodes[position];
        self.totals.size -= node.item.size();
        self.totals.sent_size -= node.sent_size();
        self.totals.thinking -= usize::from(node.has_valid_thinking());
        let thinking_invalid = node.thinking_invalid || (self.thinking_rule.is_bound() && item.message.is_signed());
        *node = Node { seq, item, rewrite: Some(rewrite), thinking_invalid, ..node.clone() };
        self.totals.thinking += usize::from(node.has_valid_thinking());
        self.totals.size += node.item.size();
        self.totals.sent_size += node.sent_size();
    }

    /// Puts another writing of the same message at `position`. Only what follows it has a changed prompt.
    pub(super) fn rewrite_in_place(&mut self, position: usize, seq: Seq, source: Source, item: Item) {
        let node = &mut self.nodes[position];
        *node = Node { seq, source, item, ..node.clone() };
        self.recount();
        self.invalidate_thinking(position + 1);
    }

    pub(super) fn hide(&mut self, original: Seq) {
        self.nodes.iter_mut().rfind(|node| node.original == original).into_iter().for_each(|node| node.hidden = true);
    }

    /// Puts `new` at `position`, and removes the nodes from there on that `leaves` picks.
    pub(super) fn splice(&mut self, position: usize, new: Vec<Node>, mut leaves: impl FnMut(&Node) -> bool) {
        let rest = self.nodes.split_off(position);
        self.nodes.extend(new.into_iter().chain(rest.into_iter().filter(|node| !leaves(node))));
        self.nodes.shrink_to_fit();
        self.recount();
        self.invalidate_thinking(position);
    }

    /// Puts `nodes`, exactly as they are, in place of all but the first `kept`.
    pub(super) fn restore(&mut self, kept: usize, nodes: &[Node]) {
        self.nodes.truncate(kept);
        self.nodes.extend_from_slice(nodes);
        self.recount();
    }

    /// Whether an edit could void any thinking.
    pub(crate) fn has_bound_thinking(&self) -> bool {
        self.totals.thinking > 0 && self.thinking_rule.is_bound()
    }

    pub(crate) fn thinking_rule(&self) -> ThinkingRule {
        self.thinking_rule
    }

    /// Takes the rule that is assumed of another model, to which earlier signatures mean nothing.
    pub(super) fn assume_thinking_rule(&mut self, rule: ThinkingRule, is_first_model: bool) {
        if !is_first_model {
            self.thinking_rule = ThinkingRule::Bound;
            self.invalidate_thinking(0);
        }
        self.thinking_rule = rule;
    }

    /// Takes the rule that a refusal has shown. All thinking so far is left out, or all is sent.
    pub(super) fn learn_thinking_rule(&mut self, rule: ThinkingRule) {
        self.thinking_rule = rule;
        for node in self.nodes.iter_mut().filter(|node| node.role() == Role::Assistant) {
            node.thinking_invalid = rule.is_bound();
        }
        self.recount();
    }

    /// Notes that the request has changed at `position`. Thinking is signed over all that precedes it.
    pub(crate) fn invalidate_thinking(&mut self, position: usize) {
        if !self.has_bound_thinking() {
            return;
        }
        for node in self.nodes[position..].iter_mut().filter(|node| node.has_valid_thinking()) {
            self.totals.sent_size -= node.sent_size();
            node.thinking_invalid = true;
            self.totals.sent_size += node.sent_size();
            self.totals.thinking -= 1;
        }
    }

    /// Sizes the pieces of messages that were logged under rules that size only the whole.
    pub(super) fn divide_sizes(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.item.divide_size());
        self.recount();
    }

    fn recount(&mut self) {
        self.totals = SurfaceTotals::default();
        self.nodes.iter().for_each(|node| self.totals.add(node));
    }
}

impl Deref for Surface {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.nodes
    }
}
