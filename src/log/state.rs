//! The fold. One `apply` serves a live session, a reload and `verify`, so they cannot disagree.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Answered, Event, EventKind, HeaderSize, Item, Node, Remedy, Source, Summarized, surface::Surface};
use crate::{
    meter::Meter,
    model::{Api, Role, Seq, Todo, Usage},
    settings::Preset,
    wire::{Header, Message},
};

/// All that a session knows, derived from its log alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) next: Seq,
    pub(crate) header: Option<Arc<Header>>,
    pub(crate) lead: HeaderSize,
    pub(crate) surface: Surface,
    pub(crate) meter: Meter,
    /// The latest event that changed a request anywhere but at its end.
    pub(crate) edited: Seq,
    /// The latest event that changed a request at all.
    pub(crate) changed: Seq,
    pub(crate) turn: Option<Seq>,
    /// The user's own messages in the latest turn.
    pub(crate) request: Vec<Seq>,
    /// Whether the user has spoken, or a tool was called, since the model last had its say.
    pub(crate) awaits_reply: bool,
    /// The id of the compaction that holds the lock.
    pub(crate) lock: Option<Seq>,
    /// Its summary, between that event and the checkpoint.
    summary: Option<Arc<Summarized>>,
    pub(crate) compactions: u64,
    pub(crate) pins: Vec<Pinned>,
    /// The latest todo list, and the message that wrote it.
    pub(crate) todos: Option<(Seq, Vec<Todo>)>,
    pub(crate) safe_point: bool,
    pub(crate) overflow_retries: u32,
    /// Set by an undo: history is left alone for as long as the request fits.
    pub(crate) held: bool,
    pub(crate) told_cannot_help: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pinned {
    pub(crate) id: Seq,
    pub(crate) message: Option<Seq>,
    pub(crate) item: Item,
    /// Whether `item` is sent, because the message is not whole on the surface.
    pub(crate) quoted: bool,
}

impl State {
    /// Folds in the next event, or says why it cannot follow those before it.
    pub(crate) fn apply(&mut self, event: &Event) -> Result<(), &'static str> {
        let seq = event.seq;
        ensure(seq == self.next, "it is not the next event")?;
        ensure(
            self.summary.is_none() || matches!(event.kind, EventKind::Checkpoint { .. }),
            "a summary is not followed by its checkpoint",
        )?;
        match &event.kind {
            EventKind::Boundary => (self.lock, self.overflow_retries) = (None, 0),
            EventKind::Header { header, lead } => self.set_header(seq, header, *lead),
            EventKind::TurnStart { resumed } => {
                ensure(self.turn.is_none(), "a turn starts inside another")?;
                self.turn = Some(seq);
                if !resumed {
                    self.request.clear();
                    self.overflow_retries = 0;
                }
            }
            EventKind::TurnEnd { .. } => {
                ensure(self.turn.take().is_some(), "a turn ends that was not open")?;
                self.meter.end_turn();
            }
            EventKind::Message { source, item, usage, answered } => {
                self.push(Node::new(seq, *source, item.clone()), usage.as_deref(), *answered);
            }
            EventKind::Replacement { original, position, rewrite, item } => {
                let found = self.surface.get(*position).is_some_and(|node| node.original == *original);
                ensure(found, "it replaces a message that is not on the surface")?;
                self.surface.replace(*position, seq, *rewrite, item.clone());
                self.note_edit(seq);
            }
            EventKind::CompactionStart { .. } => {
                ensure(self.lock.is_none(), "a compaction starts inside another")?;
                (self.lock, self.safe_point) = (Some(seq), false);
            }
            EventKind::CompactionSummary(summary) => {
                ensure(self.lock == Some(summary.compaction), "a summary is outside its compaction")?;
                self.summary = Some(summary.clone());
            }
            EventKind::Checkpoint { compaction, command, item } => {
                self.fold(Node::new(
                    seq,
                    Source::Checkpoint { compaction: *compaction, command: *command },
                    item.clone(),
                ))?;
            }
            EventKind::CompactionEnd { compaction, .. } => {
                ensure(self.lock == Some(*compaction), "a compaction ends that was not open")?;
                self.lock = None;
            }
            EventKind::Undo { compaction, nodes } => self.unfold(seq, *compaction, nodes)?,
            EventKind::Todos { message, items } => self.todos = Some((*message, items.clone())),
            EventKind::SafePoint => self.safe_point = true,
            EventKind::Pin { message, item } => {
                self.pins.push(Pinned { id: seq, message: *message, item: item.clone(), quoted: false });
                self.place_pins(seq);
            }
            EventKind::Unpin { pin } => {
                if self.pins.extract_if(.., |pinned| pinned.id == *pin).any(|pinned| pinned.quoted) {
                    self.note_new_head(seq);
                }
            }
            EventKind::Remedy(Remedy::Retry) => self.overflow_retries = self.overflow_retries.saturating_add(1),
            EventKind::Remedy(Remedy::CannotHelp { .. }) => self.told_cannot_help = true,
            EventKind::Remedy(remedy) => self.meter.learn(remedy),
            EventKind::Prune { .. }
            | EventKind::CommandRun { .. }
            | EventKind::CommandDone { .. }
            | EventKind::Notice { .. } => {}
        }
        self.next += 1;
        Ok(())
    }

    pub(crate) fn preset(&self) -> Preset {
        self.lead.rules.preset
    }

    /// The wire form of the route, once there is one.
    pub(crate) fn api(&self) -> Option<Api> {
        self.header.as_ref().map(|header| header.route.api)
    }

    /// Whether the log stops between a summary and its checkpoint, which are written together.
    pub(crate) fn is_torn(&self) -> bool {
        self.summary.is_some()
    }

    /// Standing instructions and pins, which come before the surface.
    pub(crate) fn preface(&self) -> impl Iterator<Item = &Message> {
        let instructions = self.header.iter().flat_map(|header| &header.instructions);
        instructions.chain(self.pins.iter().filter(|pin| pin.quoted).map(|pin| &pin.item.message))
    }

    pub(crate) fn is_pinned(&self, node: &Node) -> bool {
        self.pins.iter().any(|pin| pin.message == Some(node.original))
    }

    /// Whether a node is part of the current request.
    pub(crate) fn is_request(&self, node: &Node) -> bool {
        self.turn.is_some() && node.source == Source::User && self.request.binary_search(&node.original).is_ok()
    }

    fn set_header(&mut self, seq: Seq, header: &Arc<Header>, lead: HeaderSize) {
        let old = self.header.replace(header.clone());
        let same_model = old.as_ref().is_some_and(|old| old.route.same_model(&header.route));
        let same_window = old.as_ref().is_some_and(|old| old.route.window == header.route.window);
        self.meter.change_header(same_model && lead.rules.preset == self.preset(), same_window);
        (self.lead, self.told_cannot_help) = (lead, false);
        // History that was loaded before any header is taken to have been made under the first.
        match old {
            Some(_) => self.note_new_head(seq),
            None => (self.edited, self.changed) = (seq, seq),
        }
    }

    fn push(&mut self, mut node: Node, usage: Option<&Usage>, answered: Option<Answered>) {
        let late = node.message().result_ids().iter().filter(|id| !self.surface.is_pending(id));
        let call_of = |id| self.surface.iter().rposition(|call| call.message().call_ids().contains(id));
        if let Some(position) = late.filter_map(call_of).min() {
            // A request has this result next to its call, in place of a stand-in.
            self.surface.unbind(position + 1);
            self.edited = node.seq;
        }
        if node.source == Source::User {
            if self.turn.is_none() {
                self.request.clear();
            }
            self.request.push(node.seq);
        }
        self.changed = node.seq;
        let is_reply = node.role() == Role::Assistant;
        let sent = answered.unwrap_or(Answered { estimate: self.estimate(), stale: false, overtaken: 0 });
        node.thinking_invalid = sent.stale && node.message().is_signed();
        let position = self.surface.len().saturating_sub(sent.overtaken);
        self.awaits_reply = match node.source {
            Source::Model => {
                let unread = &self.surface[position..];
                !node.message().call_ids().is_empty() || unread.iter().any(|node| node.source == Source::User)
            }
            source => self.awaits_reply || source == Source::User,
        };
        self.surface.insert(position, node);
        if is_reply {
            (self.overflow_retries, self.safe_point) = (0, false);
            self.meter.observe(usage, sent, self.estimate(), self.stated_window(), self.cap().unwrap_or(0));
        }
    }

    fn fold(&mut self, mut checkpoint: Node) -> Result<(), &'static str> {
        let summary = self.summary.take().ok_or("a checkpoint has no summary")?;
        let start = self
            .surface
            .iter()
            .position(|node| node.seq == summary.range.0)
            .ok_or("its range is not on the surface")?;
        let mut listed = summary.shadowed.iter().peekable();
        let mut leaves = |node: &Node| listed.next_if_eq(&&node.seq).is_some();
        let seq = checkpoint.seq;
        checkpoint.summary = Some(summary.clone());
        self.surface.splice(start, vec![checkpoint], &mut leaves);
        ensure(listed.next().is_none(), "it shadows a node that is not on the surface")?;
        self.compactions += 1;
        self.note_edit(seq);
        self.held = false;
        self.told_cannot_help &= self.is_pressed();
        Ok(())
    }

    fn unfold(&mut self, seq: Seq, compaction: Seq, nodes: &[Node]) -> Result<(), &'static str> {
        let is_checkpoint = |node: &Node| node.summary.as_ref().is_some_and(|summary| summary.compaction == compaction);
        let position =
            self.surface.iter().position(is_checkpoint).ok_or("it undoes a compaction that is not on the surface")?;
        let restored: HashSet<Seq> = nodes.iter().map(|node| node.original).collect();
        self.surface.splice(position, nodes.to_vec(), |node| is_checkpoint(node) || restored.contains(&node.original));
        self.held = true;
        self.note_edit(seq);
        Ok(())
    }

    fn note_edit(&mut self, seq: Seq) {
        (self.edited, self.changed) = (seq, seq);
        self.meter.note_edit();
        self.place_pins(seq);
    }

    fn note_new_head(&mut self, seq: Seq) {
        self.surface.unbind(0);
        (self.edited, self.changed) = (seq, seq);
    }

    /// Quotes just those pins whose message is not whole on the surface, so that each is sent once.
    fn place_pins(&mut self, seq: Seq) {
        let mut moved = false;
        for pin in &mut self.pins {
            let whole =
                pin.message.and_then(|message| self.surface.find(message)).is_some_and(|node| node.rewrite.is_none());
            moved |= std::mem::replace(&mut pin.quoted, !whole) == whole;
        }
        if moved {
            self.note_new_head(seq);
        }
    }
}

fn ensure(holds: bool, problem: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(problem) }
}
