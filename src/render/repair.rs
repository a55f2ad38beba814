//! The repairs and the translation that a request gets. The log gets neither.

use std::{collections::HashMap, sync::Arc};

use super::{
    ids::Ids,
    layout::Layout,
    notes,
    pairing::Pairing,
    quotes,
    results::{self, OutgoingMessage},
    server_tools, unchanged,
};
use crate::{
    log::{About, Node, State},
    model::{Role, Route, ThinkingRule, catalogue},
    wire::{Header, Message, Neighbours},
};

const BRIDGE: &str = "Noted.";
const BLANK: &str = "[An empty message.]";
/// What the user is made to say where a form needs input and there is none.
pub(super) const GO_ON: &str = "Continue.";

/// The messages of a request, repaired so that a strict provider accepts them.
#[derive(Default)]
pub(crate) struct Repaired {
    messages: Arc<Vec<Message>>,
    /// Whether the last message that is not a system message is the user's or a result.
    after_input: bool,
    /// Whether foldlog has added or left out a message since the last one that a proxy's client wrote.
    at_seam: bool,
    /// Where the latest reply is in `messages`.
    latest_reply: Option<usize>,
    ids: Ids,
    /// The calls whose results so far say that more will follow, each with the id under which it was sent.
    running: HashMap<String, String>,
    /// Whether a call that the server runs is open at the end of `messages`.
    server_call_open: bool,
    /// Whether a user message will follow the nodes.
    input_follows: bool,
    /// The number of messages before each node, and after the last.
    starts: Vec<usize>,
}

/// What a request is made for.
#[derive(Clone, Copy)]
pub(super) struct RepairTarget<'a> {
    pub(super) header: &'a Header,
    /// Whether to put a reply between two user messages, in a form that may need it.
    pub(super) alternate_roles: bool,
    /// Whether the provider has refused a call that had no thinking.
    pub(super) requires_thinking: bool,
}

impl Layout for Repaired {
    fn messages(&self) -> Arc<Vec<Message>> {
        self.messages.clone()
    }

    fn messages_before(&self, nodes: usize) -> Option<usize> {
        self.starts.get(nodes).copied()
    }

    fn expect_input(&mut self) {
        self.input_follows = true;
    }

    fn extend(&mut self, state: &State, nodes: &[Node], whole: bool) -> bool {
        let pairing = Pairing::of(nodes);
        let is_stray =
            |position: usize| nodes[position].role() == Role::Tool && pairing.partners(position).contains(&None);
        if !whole && (self.server_call_open || (0..nodes.len()).any(is_stray)) {
            return false;
        }
        let before_gaps = notes::before_gaps(nodes);
        let nodes = quotes::without_pinned(state, unchanged::noted(state, notes::added(nodes)));
        let sendable = server_tools::sendable(&nodes, &pairing, self.input_follows);
        self.server_call_open = sendable.ends_open;
        let nodes = &*sendable.nodes;
        let by_client = |node: &Node| state.relay().is_some() && !node.hidden && !node.is_checkpoint();
        let partners = |position: usize| pairing.partners(position).iter().flatten().map(|partner| partner.node);
        // A reply and all its results are sent as the client wrote them, or are repaired together.
        let has_clients_partners = |position: usize| partners(position).all(|partner| by_client(&nodes[partner]));
        let entries = nodes.iter().enumerate().map(|(position, node)| OutgoingMessage {
            is_clients: by_client(node)
                && has_clients_partners(position)
                && partners(position).all(has_clients_partners),
            message: node.message(),
            thinking_invalid: node.thinking_invalid,
            gap_follows: node.role() != Role::Tool && before_gaps.contains(&node.original),
        });
        with_target(state, |target| self.add_all(target, &entries.collect::<Vec<_>>(), &pairing));
        true
    }

    fn push(&mut self, state: &State, message: Message) {
        with_target(state, |target| self.add_input(target, &message));
    }
}

/// A session that has no header yet is rendered in the form of its messages.
fn with_target(state: &State, render: impl FnOnce(RepairTarget)) {
    if let Some(header) = &state.header {
        let requires_thinking = state.surface.thinking_rule() == ThinkingRule::Required;
        return render(RepairTarget { header, alternate_roles: state.lead.rules.alternate_roles, requires_thinking });
    }
    let api = crate::wire::hinted_api(&[], state.surface.iter().map(Node::message)).unwrap_or_default();
    render(RepairTarget {
        header: &Header::new(Route::new(api, "", "")),
        alternate_roles: false,
        requires_thinking: false,
    });
}

/// Whether the model takes a system message after the user's input, in a form whose older models take none.
fn takes_system_messages(header: &Header) -> bool {
    header.form().rules().has_system_options
        && catalogue::find(&header.route.model).is_some_and(|found| found.model.takes_system_messages)
}

impl Repaired {
    pub(super) fn add_all(&mut self, target: RepairTarget, entries: &[OutgoingMessage], pairing: &Pairing) {
        let mut sent_whole = None;
        if self.starts.is_empty() {
            self.starts.push(self.messages.len());
        }
        for (position, entry @ OutgoingMessage { message, gap_follows, .. }) in entries.iter().enumerate() {
            let is_unpaired = pairing.partners(position).iter().all(Option::is_none);
            let is_server_summary = message.bonds().is_some_and(|bonds| bonds.must_be_first);
            match message.role() {
                Role::Tool if sent_whole == Some(position) => {}
                _ if entry.is_clients && !is_server_summary => self.add_clients(target, entry),
                Role::Tool if is_unpaired && self.add_progress(target, message) => {}
                Role::Assistant | Role::User if is_server_summary && message.call_ids().is_empty() => {
                    self.add_server_summary(target, message);
                }
                Role::Tool => {
                    if let Some(rest) = results::remainder(target.header, message, pairing.partners(position)) {
                        self.add(target, rest);
                    }
                }
                Role::Assistant => sent_whole = self.add_reply(target, entries, pairing, position),
                Role::User | Role::System => self.add_input(target, message),
            }
            if *gap_follows {
                self.add_words(target, notes::text(About::Gap));
            }
            self.starts.push(self.messages.len());
        }
    }

    /// Adds a message as a proxy's client wrote it. Only after one of foldlog's own is the order of roles mended.
    fn add_clients(&mut self, target: RepairTarget, entry: &OutgoingMessage) {
        let form = target.header.form();
        let mut message = entry.message.clone();
        if entry.thinking_invalid {
            let neighbours = Neighbours { reply_before: false, reply_after: false };
            let Some(rest) = form.prepare_reply(message.without_thinking(), neighbours) else {
                self.at_seam = true;
                return;
            };
            message = rest;
        }
        if target.requires_thinking && message.role() == Role::Assistant {
            message = form.with_empty_thinking(&message).unwrap_or(message);
        }
        if self.at_seam {
            self.prepare_for(target, &message);
        }
        let at_seam = self.at_seam;
        self.at_seam &= message.role() == Role::System;
        self.put(target, message, at_seam);
    }

    /// Adds a user or system message.
    fn add_input(&mut self, target: RepairTarget, message: &Message) {
        let form = target.header.form();
        let needs_system_role = message.bonds().is_some_and(|bonds| bonds.needs_system_role);
        let sent = match message.role() {
            Role::System if needs_system_role && form.rules().has_system_options => Some(message.clone()),
            Role::System if needs_system_role => {
                message.translate(form, if form.rules().has_system_role { Role::System } else { Role::User }, &[])
            }
            _ if message.is_blank() => None,
            Role::System if self.after_input && takes_system_messages(target.header) => {
                message.in_form_of(target.header)
            }
            Role::System if !form.rules().has_system_role => message.translate(form, Role::User, &[]),
            _ => message.in_form_of(target.header),
        };
        match sent {
            Some(sent) => self.add(target, sent),
            None if message.role() == Role::User && !self.after_input => self.add_words(target, BLANK),
            None => {}
        }
    }

    /// Adds the reply at `position` and an answer to each of its calls. Returns the position of the
    /// message that was sent as it is, if one held all those answers in the right place.
    fn add_reply(
        &mut self,
        target: RepairTarget,
        entries: &[OutgoingMessage],
        pairing: &Pairing,
        position: usize,
    ) -> Option<usize> {
        let RepairTarget { header, .. } = target;
        let OutgoingMessage { message, thinking_invalid, .. } = entries[position];
        let in_form = if !header.form().takes(message, header) {
            let ids = self.ids.for_translated(message);
            message.translate(header.form(), Role::Assistant, &ids)?
        } else if thinking_invalid {
            self.ids.renamed(message.without_thinking(), header.form())
        } else {
            self.ids.renamed(message.clone(), header.form())
        };
        let is_sent_reply = |entry: &OutgoingMessage| {
            let next = entry.message;
            next.role() == Role::Assistant && !next.is_blank() && next.written_in() == message.written_in()
        };
        let neighbours = Neighbours {
            reply_before: self.messages.last().is_some_and(|last| last.role() == Role::Assistant),
            reply_after: entries.get(position + 1).is_some_and(is_sent_reply),
        };
        let mut reply = header.form().prepare_reply(in_form, neighbours)?;
        if target.requires_thinking {
            reply = header.form().with_empty_thinking(&reply).unwrap_or(reply);
        }
        self.add(target, reply.clone());
        if reply.call_ids().is_empty() {
            return None;
        }
        self.note_running(&reply, entries, pairing, position);
        if let Some(whole) = results::whole(header, &reply, entries, pairing, position) {
            self.add(target, whole.clone());
            return Some(position + 1);
        }
        for answer in results::answers(header, &reply, entries, pairing, position) {
            self.add(target, answer);
        }
        None
    }

    /// Adds a further result of calls that are still running, if the message is only that and can stand here.
    fn add_progress(&mut self, target: RepairTarget, message: &Message) -> bool {
        let ids: Option<Vec<_>> = message.answers().map(|id| self.running.get(id).cloned()).collect();
        // No text may come before a result in the user's turn.
        let follows_words = self.after_input && self.messages.last().is_some_and(Message::has_text);
        let is_sendable = !message.has_text() && !follows_words && target.header.form().takes(message, target.header);
        let (Some(ids), true) = (ids, is_sendable) else { return false };
        self.add(target, target.header.form().with_ids(message, &ids));
        let still_running = message.bonds().map_or(&[][..], |bonds| &bonds.running);
        for id in message.answers().filter(|id| still_running.iter().all(|running| running != id)) {
            self.running.remove(id);
        }
        true
    }

    /// Notes the calls of the reply at `position` whose first result says that more will follow.
    fn note_running(&mut self, reply: &Message, entries: &[OutgoingMessage], pairing: &Pairing, position: usize) {
        let ids = entries[position].message.call_ids().iter().zip(reply.call_ids());
        for ((own, sent), result) in ids.zip(pairing.partners(position)) {
            let bonds = result.and_then(|result| entries[result.node].message.bonds());
            if bonds.is_some_and(|bonds| bonds.running.iter().any(|running| **running == **own)) {
                self.running.insert(own.to_string(), sent.to_string());
            } else {
                self.running.remove(&**own);
            }
        }
    }

    /// Puts the server's own summary before the preface if it opens the surface, and else sends its text.
    fn add_server_summary(&mut self, target: RepairTarget, message: &Message) {
        let form = target.header.form();
        let opens_surface = self.starts.len() == 1;
        if opens_surface && form.takes(message, target.header) {
            Arc::make_mut(&mut self.messages).insert(0, message.mended());
        } else {
            self.add_words(target, &message.readable_text());
        }
    }

    /// Adds a user message of foldlog's own.
    fn add_words(&mut self, target: RepairTarget, text: &str) {
        if let Some(message) = Message::user(text).in_form_of(target.header) {
            self.add(target, message);
        }
    }

    /// Adds a message that is in the request's form, and before it any that the form's order of roles needs.
    fn add(&mut self, target: RepairTarget, message: Message) {
        self.prepare_for(target, &message);
        self.put(target, message.mended(), true);
        self.at_seam = true;
    }

    /// Adds what the form's order of roles needs before `message`.
    fn prepare_for(&mut self, target: RepairTarget, message: &Message) {
        let form = target.header.form();
        let rules = form.rules();
        match message.role() {
            // Some chat templates refuse a user message after another or after a result.
            Role::User if self.after_input && target.alternate_roles && rules.may_need_alternation => {
                let bridge = form.bridge(BRIDGE, self.latest_reply.map(|position| &self.messages[position]));
                Arc::make_mut(&mut self.messages).push(bridge);
            }
            Role::Assistant => {
                if rules.input_must_lead && !self.after_input && !message.call_ids().is_empty() {
                    self.add_words(target, GO_ON);
                }
                if self.latest_reply.is_none() && rules.may_need_alternation {
                    // The replies so far are foldlog's own, and had no model's reply to follow in shape.
                    let sent = Arc::make_mut(&mut self.messages).iter_mut();
                    for bridge in sent.filter(|sent| sent.role() == Role::Assistant) {
                        *bridge = form.bridge(BRIDGE, Some(message));
                    }
                }
            }
            Role::User | Role::Tool | Role::System => {}
        }
    }

    /// Puts a message at the end, or if it `may_move`, before system messages that must be the last before a reply.
    fn put(&mut self, target: RepairTarget, message: Message, may_move: bool) {
        match message.role() {
            Role::User | Role::Tool => self.after_input = true,
            Role::Assistant => (self.after_input, self.latest_reply) = (false, Some(self.messages.len())),
            Role::System => {}
        }
        let moves = may_move && message.role() == Role::User && !target.header.form().rules().has_system_role;
        let messages = Arc::make_mut(&mut self.messages);
        let later = messages.iter().rev().take_while(|sent| moves && sent.role() == Role::System).count();
        messages.insert(messages.len() - later, message);
    }
}
