//! The nodes that a model is sent, with running totals.

use std::{
    collections::HashSet,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};

use super::{Rewrite, Source, Summarized};
use crate::{
    model::{
        Role, Seq,
        files::{self, Line},
    },
    render,
    wire::{Message, Piece},
};

/// A message with its size, which is counted once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    /// The message.
    pub message: Message,
    /// Its size in tokens, before calibration.
    pub tokens: u64,
    /// What the default preset knows of its pieces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<Arc<Detail>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Detail {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) reasoning: u64,
    /// One for each call or result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tools: Vec<ToolPart>,
    /// The whole paths that a ledger in the message lists, the most useful first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ledger: Vec<String>,
    #[serde(skip)]
    lines: LineCache,
}

/// The lines of each call or result, found when they are first needed. It is no part of the state.
#[derive(Clone, Debug, Default)]
struct LineCache(OnceLock<Vec<Box<[Line]>>>);

impl PartialEq for LineCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolPart {
    pub(crate) tokens: u64,
    /// Whether masking has nothing more to take from it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) masked: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) files: Option<FileUse>,
}

/// What a call does with files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileUse {
    pub(crate) edits: bool,
    pub(crate) paths: Vec<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Item {
    pub(crate) fn tools(&self) -> &[ToolPart] {
        self.detail.as_ref().map_or(&[], |detail| &detail.tools)
    }

    /// The lines of one call or result. A masked one has none.
    pub(crate) fn lines(&self, part: usize) -> &[Line] {
        let is_whole = |detail: &&Detail| detail.tools.get(part).is_some_and(|part| !part.masked);
        let Some(detail) = self.detail.as_deref().filter(is_whole) else { return &[] };
        let find = || self.message.tool_parts().map(|part| files::lines_in(&part.to_plain_text())).collect();
        detail.lines.0.get_or_init(find).get(part).map_or(&[], |lines| lines)
    }

    pub(crate) fn ledger(&self) -> &[String] {
        self.detail.as_ref().map_or(&[], |detail| &detail.ledger)
    }

    pub(crate) fn detail_mut(&mut self) -> &mut Detail {
        Arc::make_mut(self.detail.get_or_insert_default())
    }

    pub(crate) fn piece_tokens(&self, piece: Piece) -> u64 {
        let reasoning = self.detail.as_ref().map_or(0, |detail| detail.reasoning);
        match piece {
            Piece::Reasoning => reasoning,
            Piece::Tool(index) => self.tools().get(index).map_or(0, |part| part.tokens),
            Piece::Body => {
                self.tokens.saturating_sub(reasoning + self.tools().iter().map(|part| part.tokens).sum::<u64>())
            }
        }
    }
}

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
    /// Whether something before its thinking blocks has changed, so that they cannot be sent.
    #[serde(rename = "unbound")]
    pub(crate) thinking_invalid: bool,
}

impl Node {
    pub(crate) fn new(seq: Seq, source: Source, item: Item) -> Self {
        Self { seq, original: seq, source, item, rewrite: None, summary: None, thinking_invalid: false }
    }

    pub(crate) fn message(&self) -> &Message {
        &self.item.message
    }

    pub(crate) fn role(&self) -> Role {
        self.item.message.role()
    }

    /// Its size as the default preset sends it.
    pub(crate) fn sent_tokens(&self) -> u64 {
        let left_out = if self.thinking_invalid { self.item.piece_tokens(Piece::Reasoning) } else { 0 };
        self.item.tokens.saturating_sub(left_out)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Surface {
    nodes: Vec<Node>,
    totals: Totals,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Totals {
    tokens: u64,
    sent: u64,
    /// An upper bound on what repairs add to a request, `pending` apart.
    repairs: u64,
    /// The calls of the latest reply that have no result yet.
    pending: HashSet<Box<str>>,
    /// Whether a user message would need a reply put before it.
    needs_bridge: bool,
    /// How many nodes have thinking that can still be sent.
    bound: usize,
}

impl Totals {
    fn add(&mut self, node: &Node) {
        let message = node.message();
        self.tokens += node.item.tokens;
        self.sent += node.sent_tokens();
        self.bound += usize::from(message.is_signed() && !node.thinking_invalid);
        match node.role() {
            Role::Assistant => {
                let before = std::mem::replace(&mut self.pending, message.call_ids().iter().cloned().collect());
                let repeated = message.call_ids().len() - self.pending.len();
                self.repairs += (before.len() + repeated) as u64 * render::STAND_IN_TOKENS;
                // A blank reply is not sent, and a reply with calls is followed by results.
                self.needs_bridge = (self.needs_bridge && message.is_blank()) || !self.pending.is_empty();
            }
            Role::Tool => {
                let strays = message.result_ids().iter().filter(|id| !self.pending.remove(*id)).count();
                self.repairs += strays as u64 * (render::STAND_IN_TOKENS + render::BRIDGE_TOKENS);
                self.needs_bridge = true;
            }
            // A blank one gets a few words in its place, or is left out.
            Role::User if std::mem::replace(&mut self.needs_bridge, true) || message.is_blank() => {
                self.repairs += render::BRIDGE_TOKENS;
            }
            Role::User | Role::System => {}
        }
    }
}

impl Surface {
    pub(crate) fn tokens(&self) -> u64 {
        self.totals.tokens
    }

    /// Its size as the default preset sends it: repaired, and without thinking that is unbound.
    pub(crate) fn sent_tokens(&self) -> u64 {
        self.totals.sent + self.totals.repairs + self.totals.pending.len() as u64 * render::STAND_IN_TOKENS
    }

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

    fn recount(&mut self) {
        self.totals = Totals::default();
        self.nodes.iter().for_each(|node| self.totals.add(node));
    }

    pub(super) fn replace(&mut self, position: usize, seq: Seq, rewrite: Rewrite, item: Item) {
        self.unbind(position);
        let node = &mut self.nodes[position];
        self.totals.tokens -= node.item.tokens;
        self.totals.sent -= node.sent_tokens();
        let thinking_invalid = item.message.is_signed();
        *node = Node { seq, item, rewrite: Some(rewrite), thinking_invalid, ..node.clone() };
        self.totals.tokens += node.item.tokens;
        self.totals.sent += node.sent_tokens();
    }

    /// Puts `new` at `position`, and removes the nodes from there on that `leaves` picks.
    pub(super) fn splice(&mut self, position: usize, new: Vec<Node>, mut leaves: impl FnMut(&Node) -> bool) {
        let rest = self.nodes.split_off(position);
        self.nodes.extend(new.into_iter().chain(rest.into_iter().filter(|node| !leaves(node))));
        self.nodes.shrink_to_fit();
        self.recount();
        self.unbind(position);
    }

    /// Notes that the request has changed at `position`, which voids all thinking from there on.
    pub(super) fn unbind(&mut self, position: usize) {
        if self.totals.bound == 0 {
            return;
        }
        for node in
            self.nodes[position..].iter_mut().filter(|node| node.message().is_signed() && !node.thinking_invalid)
        {
            self.totals.sent -= node.sent_tokens();
            node.thinking_invalid = true;
            self.totals.sent += node.sent_tokens();
            self.totals.bound -= 1;
        }
    }
}

impl Deref for Surface {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.nodes
    }
}
