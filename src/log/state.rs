//! The fold. One `apply` serves a live session, a reload and `verify`, so they cannot disagree.
//!
//! It records only what the events say. No tuning number and no policy has a part in it.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Answered, Event, EventKind, HeaderSize, Item, Node, Remedy, Rewound, Scrubber, Source, Summarized, TurnOutcome,
    branch::Branch, cache_use::CacheUse, surface::Surface,
};
use crate::{
    model::{Api, Bill, Error, Role, Route, Seq, SessionId, ThinkingRule, Todo},
    wire::{Header, Message, Relay},
};

/// Why an event cannot follow those before it.
pub(crate) type Inconsistency = &'static str;

/// All that a session knows, derived from its log alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    /// The seq that the next event must have.
    pub(crate) next: Seq,
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) header: Option<Arc<Header>>,
    /// The header's size, and the rules under which it was set.
    pub(crate) lead: HeaderSize,
    /// The header under which the surface's signed thinking was made, while the session is in another form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    thinking_header: Option<Arc<Header>>,
    pub(crate) surface: Surface,
    pub(crate) branch: Branch,
    /// The latest event that changed a request anywhere but at its end.
    pub(crate) edited: Seq,
    /// The latest event that changed a request at all.
    pub(crate) changed: Seq,
    /// The id of the open turn.
    pub(crate) turn: Option<Seq>,
    /// The user's own messages in the latest turn.
    pub(crate) user_request: Vec<Seq>,
    /// Whether the user has spoken, or a tool was called, since the model last answered.
    pub(crate) awaits_reply: bool,
    /// The id of the compaction that holds the lock.
    pub(crate) lock: Option<Seq>,
    /// Its summary, between that event and the checkpoint.
    summary: Option<Arc<Summarized>>,
    /// How many compactions have succeeded.
    pub(crate) compactions: u64,
    pub(crate) pins: Vec<Pinned>,
    /// The latest todo list, and the message that wrote it.
    pub(crate) todos: Option<(Seq, Vec<Todo>)>,
    /// Whether the next step is a good moment to compact.
    pub(crate) safe_point: bool,
    /// How often the current step has been sent again after a refusal.
    pub(crate) overflow_retries: u32,
    /// Whether a compaction was undone, and none has been made since.
    pub(crate) undone: bool,
    /// Whether requests differ from the history that was logged: by a fold, by thinking that was refused, or
    /// for a proxy by a pin.
    pub(crate) is_folded: bool,
    has_mended_thinking: bool,
    /// The latest reply to a request of this session's own, and not of one that it was forked from.
    answered: Option<Seq>,
    /// Whether some of its history may have been sized under other rules than the header's.
    counted_otherwise: bool,
    /// The latest redaction.
    redacted: Option<Seq>,
    scrubber: Scrubber,
    pub(crate) bill: Bill,
    pub(crate) cache: CacheUse,
    /// The session that this one was forked from.
    pub(crate) parent: Option<SessionId>,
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
    /// Folds in the next event.
    pub(crate) fn apply(&mut self, event: &Event) -> Result<(), Inconsistency> {
        let seq = event.seq;
        ensure(seq == self.next, "it is not the next event")?;
        ensure(
            self.summary.is_none() || matches!(event.kind, EventKind::Checkpoint { .. }),
            "a summary is not followed by its checkpoint",
        )?;
        match &event.kind {
            EventKind::Boundary => {
                self.lock = None;
                self.overflow_retries = 0;
            }
            EventKind::Tenant { name } => {
                ensure(self.tenant.replace(name.clone()).is_none(), "it has a tenant already")?
            }
            EventKind::Header { header, lead } => self.set_header(seq, header, *lead),
            EventKind::TurnStart { resumed } => {
                ensure(self.turn.is_none(), "a turn starts inside another")?;
                self.turn = Some(seq);
                if !resumed {
                    self.user_request.clear();
                    self.overflow_retries = 0;
                }
            }
            EventKind::TurnEnd { outcome } => {
                ensure(self.turn.take().is_some(), "a turn ends that was not open")?;
                if *outcome == TurnOutcome::Aborted {
                    self.user_request.clear();
                    self.awaits_reply = false;
                }
            }
            EventKind::Message { source, item, answered, .. } => {
                self.answered = answered.filter(|answered| !answered.stale).map(|_| seq).or(self.answered);
                self.add_message(Node::new(seq, *source, item.clone()), answered.unwrap_or_default());
            }
            EventKind::Replacement { original, position, rewrite, item } => {
                let found = self.surface.get(*position).is_some_and(|node| node.original == *original);
                ensure(found, "it replaces a message that is not on the surface")?;
                self.surface.replace(*position, seq, *rewrite, item.clone());
                self.note_edit(seq);
            }
            EventKind::CompactionStart { .. } => {
                ensure(self.lock.is_none(), "a compaction starts inside another")?;
                self.lock = Some(seq);
                self.safe_point = false;
            }
            EventKind::CompactionSummary(summary) => {
                ensure(self.lock == Some(summary.compaction), "a summary is outside its compaction")?;
                self.summary = Some(summary.clone());
            }
            EventKind::Checkpoint { compaction, command, item } => {
                let source = Source::Checkpoint { compaction: *compaction, command: *command };
                self.add_checkpoint(Node::new(seq, source, item.clone()))?;
            }
            EventKind::CompactionEnd { compaction, .. } => {
                ensure(self.lock == Some(*compaction), "a compaction ends that was not open")?;
                self.lock = None;
            }
            EventKind::Undo { compaction, nodes } => self.remove_checkpoint(seq, *compaction, nodes)?,
            EventKind::Rewind(rewound) => self.rewind(seq, rewound)?,
            EventKind::Revision { original, revised, checked } => {
                self.branch.revisions.insert((*original, seq));
                self.revise(seq, *original, revised.clone(), *checked);
            }
            EventKind::Shown { .. } => event.kind.hidden_message().into_iter().for_each(|seq| self.surface.hide(seq)),
            EventKind::Todos { message, items } => self.todos = Some((*message, items.clone())),
            EventKind::Redaction(redaction) => {
                self.redacted = Some(seq);
                if let Some(hash) = redaction.hash.clone() {
                    self.scrubber.add(*hash);
                }
                self.note_new_preface(seq);
            }
            EventKind::SafePoint => self.safe_point = true,
            EventKind::Pin { message, item } => {
                self.pins.push(Pinned { id: seq, message: *message, item: item.clone(), quoted: false });
                self.place_pins(seq);
                self.note_whether_folded();
            }
            EventKind::Unpin { pin } => {
                if self.pins.extract_if(.., |pinned| pinned.id == *pin).any(|pinned| pinned.quoted) {
                    self.note_new_preface(seq);
                    self.note_whether_folded();
                }
            }
            EventKind::Remedy(Remedy::Retry) => self.overflow_retries = self.overflow_retries.saturating_add(1),
            EventKind::Remedy(Remedy::ThinkingLearnt { rule }) => {
                self.surface.learn_thinking_rule(*rule);
                self.has_mended_thinking = true;
                self.note_edit(seq);
            }
            EventKind::Remedy(_)
            | EventKind::Prune { .. }
            | EventKind::CommandRun { .. }
            | EventKind::CommandDone { .. }
            | EventKind::Spend(_)
            | EventKind::Note { .. }
            | EventKind::Notice { .. } => {}
        }
        self.add_to_bill(event);
        self.cache.apply(event);
        self.next += 1;
        Ok(())
    }

    /// Refuses what was worked out when the log's next seq was `then`, if it may hold a text that has
    /// been redacted since.
    pub(crate) fn check_unredacted_since(&self, then: Seq) -> Result<(), Error> {
        if self.redacted >= Some(then) { Err(Error::Changed) } else { Ok(()) }
    }

    /// Removes the texts that were redacted in this session.
    pub(crate) fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    /// `value` without those texts, unless it has none.
    pub(crate) fn scrubbed<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Option<T>, Error> {
        self.scrubber.value(value).map_err(|_| Error::CannotRedact(self.next))
    }

    pub(crate) fn route(&self) -> Option<&Route> {
        self.header.as_ref().map(|header| &header.route)
    }

    /// The wire form of the route, once there is one.
    pub(crate) fn api(&self) -> Option<Api> {
        self.route().map(|route| route.api)
    }

    /// Whether it may be for one request only: it is relayed, and its history has not been seen to go on.
    pub(crate) fn may_be_single(&self) -> bool {
        self.relay().is_some() && self.answered.is_none_or(|reply| self.branch.is_discarded(reply))
    }

    /// What the header says of the proxy that relays its requests, if one does.
    pub(crate) fn relay(&self) -> Option<Relay> {
        self.header.as_ref()?.relay
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.header.as_ref().is_some_and(|header| header.dry_run.is_some())
    }

    /// Whether a proxy in shadow mode has it, so that no call may be made for it.
    pub(crate) fn is_shadow(&self) -> bool {
        self.is_dry_run() && self.relay().is_some()
    }

    /// Whether a message begins a turn. The user's words do, unless the agent is at work: then they add to its task.
    pub(crate) fn begins_turn(&self, message: &Message) -> bool {
        message.role() == Role::User && !self.awaits_reply
    }

    /// Whether anything has been masked or summarized, or thinking has been mended.
    pub(crate) fn has_folds(&self) -> bool {
        self.has_mended_thinking || self.surface.iter().any(Node::is_fold)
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

    /// Whether a node is part of what the user asked in the open turn.
    pub(crate) fn is_user_request(&self, node: &Node) -> bool {
        self.turn.is_some() && node.source == Source::User && self.user_request.binary_search(&node.original).is_ok()
    }

    /// The checkpoint of the latest compaction that has not been undone.
    pub(crate) fn latest_checkpoint(&self) -> Option<&Node> {
        self.surface.iter().filter(|node| node.is_checkpoint()).max_by_key(|node| node.original)
    }

    fn add_to_bill(&mut self, event: &Event) {
        if let Some(fork) = &event.fork {
            self.parent = Some(fork.parent.clone());
            self.bill = Bill::default();
            self.answered = None;
        } else if let Some(charge) = event.kind.charge(self.route()) {
            self.bill.add(charge);
        }
    }

    fn set_header(&mut self, seq: Seq, header: &Arc<Header>, lead: HeaderSize) {
        if self.header.is_none() || !self.lead.rules.counts_like(lead.rules) {
            self.surface.divide_sizes();
            self.counted_otherwise |= !self.surface.is_empty();
        }
        match self.header.replace(header.clone()) {
            Some(old) => self.carry_thinking(old, header, lead.rules.thinking),
            // History that was loaded before any header is taken to have been made under the first.
            None => self.surface.assume_thinking_rule(lead.rules.thinking, true),
        }
        self.lead = lead;
        self.edited = seq;
        self.changed = seq;
    }

    /// Decides what a new header does to signed thinking. `rule` is the one assumed of its model.
    ///
    /// While the session is away in another wire form, that thinking is not sent. It is valid again
    /// under the header that it was made under.
    fn carry_thinking(&mut self, old: Arc<Header>, new: &Header, rule: ThinkingRule) {
        let may_return = self.thinking_header.is_some() || (new.translating && old.form().rules().signs_thinking);
        let made_under = self.thinking_header.take().unwrap_or(old);
        if may_return && made_under.route.api != new.route.api {
            self.thinking_header = Some(made_under);
        } else if !made_under.route.same_model(&new.route) || made_under.route.thinking != new.route.thinking {
            self.surface.assume_thinking_rule(rule, false);
        } else if !made_under.opens_like(new) {
            self.surface.invalidate_thinking(0);
        }
    }

    fn add_message(&mut self, mut node: Node, answered: Answered) {
        self.note_late_results(&node);
        self.branch.last_message = Some(node.seq);
        if node.source == Source::User {
            if self.turn.is_none() {
                self.user_request.clear();
            }
            self.user_request.push(node.seq);
        }
        if node.role() == Role::Assistant {
            self.overflow_retries = 0;
            self.safe_point = false;
        }
        self.changed = node.seq;
        node.thinking_invalid = answered.stale && node.message().is_signed() && self.surface.thinking_rule().is_bound();
        // A reply goes before the messages that came in while it was being written.
        let position = self.surface.len().saturating_sub(answered.overtaken);
        self.awaits_reply = match node.source {
            Source::Model => {
                let unread = &self.surface[position..];
                !node.message().call_ids().is_empty() || unread.iter().any(|node| node.source == Source::User)
            }
            source => self.awaits_reply || source == Source::User,
        };
        self.surface.insert(position, node);
    }

    /// A result for an earlier reply is sent next to its call, in place of a stand-in. That is an edit.
    fn note_late_results(&mut self, node: &Node) {
        let late = node.message().result_ids().iter().filter(|id| !self.surface.is_pending(id));
        let call_of = |id| self.surface.iter().rposition(|call| call.message().call_ids().contains(id));
        if let Some(position) = late.filter_map(call_of).min() {
            self.surface.invalidate_thinking(position + 1);
            self.edited = node.seq;
        }
    }

    fn add_checkpoint(&mut self, mut checkpoint: Node) -> Result<(), Inconsistency> {
        let summary = self.summary.take().ok_or("a checkpoint has no summary")?;
        let start = self.surface.iter().position(|node| node.seq == summary.range.0);
        let start = start.ok_or("its range is not on the surface")?;
        let mut shadowed = summary.shadowed.iter().peekable();
        let seq = checkpoint.seq;
        checkpoint.summary = Some(summary.clone());
        self.surface.splice(start, vec![checkpoint], |node| shadowed.next_if_eq(&&node.seq).is_some());
        ensure(shadowed.next().is_none(), "it shadows a node that is not on the surface")?;
        self.compactions += 1;
        self.undone = false;
        self.note_edit(seq);
        Ok(())
    }

    fn remove_checkpoint(&mut self, seq: Seq, compaction: Seq, nodes: &[Node]) -> Result<(), Inconsistency> {
        let is_checkpoint = |node: &Node| node.summary.as_ref().is_some_and(|summary| summary.compaction == compaction);
        let position = self.surface.iter().position(is_checkpoint);
        let position = position.ok_or("it undoes a compaction that is not on the surface")?;
        let restored: HashSet<Seq> = nodes.iter().map(|node| node.original).collect();
        self.surface.splice(position, nodes.to_vec(), |node| is_checkpoint(node) || restored.contains(&node.original));
        if self.counted_otherwise {
            self.surface.divide_sizes();
        }
        self.undone = true;
        self.note_edit(seq);
        Ok(())
    }

    fn rewind(&mut self, seq: Seq, rewound: &Rewound) -> Result<(), Inconsistency> {
        ensure(self.turn.is_none() && self.lock.is_none(), "it rewinds inside a turn or a compaction")?;
        ensure(rewound.before <= seq && rewound.kept <= self.surface.len(), "it rewinds to a point that never was")?;
        self.branch.rewind(seq, rewound);
        self.surface.restore(rewound.kept, &rewound.nodes);
        self.user_request.clone_from(&rewound.user_request);
        self.awaits_reply = rewound.awaits_reply;
        self.todos.clone_from(&rewound.todos);
        self.safe_point = false;
        self.overflow_retries = 0;
        self.undone = false;
        let is_discarded = |pin: &mut Pinned| pin.message.is_some_and(|message| self.branch.is_discarded(message));
        if self.pins.extract_if(.., is_discarded).filter(|pin| pin.quoted).count() > 0 {
            self.note_new_preface(seq);
        }
        self.note_edit(seq);
        Ok(())
    }

    /// A message that a checkpoint stands for stays folded, and one that was made smaller stays so.
    fn revise(&mut self, seq: Seq, original: Seq, revised: Option<(Source, Item)>, checked: bool) {
        let Some(position) = self.surface.iter().position(|node| node.original == original) else { return };
        let old = &self.surface[position];
        let keeps_fold = |(source, item): &(Source, Item)| {
            let is_same_result =
                [old.source, *source] == [Source::Tool; 2] && item.message.result_ids() == old.message().result_ids();
            old.rewrite.is_some() && (checked || is_same_result)
        };
        match revised {
            Some(revised) if keeps_fold(&revised) => return,
            // No request has had the latest reply yet, so nothing that was sent has changed.
            Some((source, item)) if checked && source == Source::Model && position + 1 == self.surface.len() => {
                self.surface.rewrite_in_place(position, original, source, item);
                self.changed = seq;
                return;
            }
            Some((source, item)) if checked => self.surface.rewrite_in_place(position, seq, source, item),
            _ => {
                let new = revised.map(|(source, item)| Node { original, ..Node::new(seq, source, item) });
                self.surface.splice(position, new.into_iter().collect(), |node| node.original == original);
            }
        }
        self.note_edit(seq);
    }

    fn note_edit(&mut self, seq: Seq) {
        // An edit may bring back a reply from before a redaction, whose thinking is signed over the old text.
        if let Some(redacted) = self.redacted
            && let Some(old) =
                self.surface.iter().position(|node| node.original < redacted && node.has_valid_thinking())
        {
            self.surface.invalidate_thinking(old);
        }
        self.edited = seq;
        self.changed = seq;
        self.place_pins(seq);
        self.note_whether_folded();
    }

    fn note_whether_folded(&mut self) {
        let was_folded = self.is_folded;
        self.is_folded = self.has_folds() || (self.relay().is_some() && self.pins.iter().any(|pin| pin.quoted));
        // A relayed session gains foldlog's tools with its first fold, and thinking is signed over the tools.
        let gains_tools = |header: &Arc<Header>| header.relay.is_some() && !header.model_tools.is_empty();
        if self.is_folded && !was_folded && self.header.as_ref().is_some_and(gains_tools) {
            self.surface.invalidate_thinking(0);
        }
    }

    fn note_new_preface(&mut self, seq: Seq) {
        self.surface.invalidate_thinking(0);
        self.edited = seq;
        self.changed = seq;
    }

    /// Quotes just those pins whose message is not whole on the surface, so that each is sent once.
    fn place_pins(&mut self, seq: Seq) {
        let mut moved = false;
        for pin in &mut self.pins {
            let node = pin.message.and_then(|message| self.surface.find(message));
            let quoted = node.is_none_or(|node| node.rewrite.is_some());
            moved |= pin.quoted != quoted;
            pin.quoted = quoted;
        }
        if moved {
            self.note_new_preface(seq);
        }
    }
}

fn ensure(holds: bool, problem: Inconsistency) -> Result<(), Inconsistency> {
    if holds { Ok(()) } else { Err(problem) }
}
