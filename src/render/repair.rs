//! The repairs and the translation that a request gets. The log gets neither.

use std::{collections::HashSet, sync::Arc};

use super::{Layout, pairing::Pairing, results};
use crate::{
    log::{Node, State},
    model::{Role, Route},
    wire::{Header, Message, Neighbours},
};

const BRIDGE: &str = "Noted.";
const BLANK: &str = "[An empty message.]";
/// What the user is made to say where a form needs input and there is none.
pub(super) const GO_ON: &str = "Continue.";
/// OpenAI's chat refuses a longer call id. The other forms allow more.
const LONGEST_ID: usize = 40;

/// The messages of a request, repaired so that a strict provider accepts them.
#[derive(Default)]
pub(crate) struct Repaired {
    messages: Arc<Vec<Message>>,
    /// Whether the last message that is not a system message is the user's or a result.
    after_input: bool,
    /// Where the latest reply is in `messages`.
    latest_reply: Option<usize>,
    /// The call ids in `messages`. They are kept only from the first translated call on.
    ids: Option<HashSet<Box<str>>>,
    /// The number of messages before each node, and after the last.
    starts: Vec<usize>,
}

/// What a request is made for.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) header: &'a Header,
    /// Whether to put a reply between two user messages, in a form that may need it.
    pub(super) alternate_roles: bool,
}

/// A message on its way into a request.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) message: &'a Message,
    pub(super) thinking_invalid: bool,
}

impl Layout for Repaired {
    fn messages(&self) -> Arc<Vec<Message>> {
        self.messages.clone()
    }

    fn messages_before(&self, nodes: usize) -> Option<usize> {
        self.starts.get(nodes).copied()
    }

    fn extend(&mut self, state: &State, nodes: &[Node], whole: bool) -> bool {
        let pairing = Pairing::of(nodes);
        let is_stray =
            |position: usize| nodes[position].role() == Role::Tool && pairing.partners(position).contains(&None);
        if !whole && (0..nodes.len()).any(is_stray) {
            return false;
        }
        let nodes = super::notes::added(nodes);
        let entries =
            nodes.iter().map(|node| Entry { message: node.message(), thinking_invalid: node.thinking_invalid });
        with_target(state, |target| self.add_all(target, &entries.collect::<Vec<_>>(), &pairing));
        true
    }

    fn push(&mut self, state: &State, message: Message) {
        with_target(state, |target| self.add_input(target, &message));
    }
}

/// A session that has no header yet is rendered in the form of its messages.
fn with_target(state: &State, render: impl FnOnce(Target)) {
    if let Some(header) = &state.header {
        return render(Target { header, alternate_roles: state.lead.rules.alternate_roles });
    }
    let api = crate::wire::hinted_api(&[], state.surface.iter().map(Node::message)).unwrap_or_default();
    render(Target { header: &Header::new(Route::new(api, "", "")), alternate_roles: false });
}

impl Repaired {
    pub(super) fn add_all(&mut self, target: Target, entries: &[Entry], pairing: &Pairing) {
        let mut sent_whole = None;
        if self.starts.is_empty() {
            self.starts.push(self.messages.len());
        }
        for (position, Entry { message, .. }) in entries.iter().enumerate() {
            match message.role() {
                Role::Tool if sent_whole == Some(position) => {}
                Role::Tool => {
                    if let Some(rest) = results::remainder(target.header, message, pairing.partners(position)) {
                        self.add(target, rest);
                    }
                }
                Role::Assistant => sent_whole = self.add_reply(target, entries, pairing, position),
                Role::User | Role::System => self.add_input(target, message),
            }
            self.starts.push(self.messages.len());
        }
    }

    /// Adds a user or system message.
    fn add_input(&mut self, target: Target, message: &Message) {
        let form = target.header.form();
        let sent = match message.role() {
            _ if message.is_blank() => None,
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
    fn add_reply(&mut self, target: Target, entries: &[Entry], pairing: &Pairing, position: usize) -> Option<usize> {
        let Target { header, .. } = target;
        let Entry { message, thinking_invalid } = entries[position];
        let in_form = if !header.form().takes(message, header) {
            let ids = self.portable_ids(message);
            message.translate(header.form(), Role::Assistant, &ids)?
        } else if thinking_invalid {
            message.without_thinking()
        } else {
            message.clone()
        };
        let is_sent_reply = |entry: &Entry| {
            let next = entry.message;
            next.role() == Role::Assistant && !next.is_blank() && next.written_in() == message.written_in()
        };
        let neighbours = Neighbours {
            reply_before: self.messages.last().is_some_and(|last| last.role() == Role::Assistant),
            reply_after: entries.get(position + 1).is_some_and(is_sent_reply),
        };
        let reply = header.form().prepare_reply(in_form, neighbours)?;
        self.add(target, reply.clone());
        if reply.call_ids().is_empty() {
            return None;
        }
        if let Some(whole) = results::whole(header, &reply, entries, pairing, position) {
            self.add(target, whole.clone());
            return Some(position + 1);
        }
        for answer in results::answers(header, &reply, entries, pairing, position) {
            self.add(target, answer);
        }
        None
    }

    /// An id for each call of a reply from another form: its own, unless some form would refuse that.
    /// Each depends only on the messages before it, so a request's start stays the same as it grows.
    fn portable_ids(&mut self, reply: &Message) -> Vec<String> {
        let sent = self.messages.iter().flat_map(Message::call_ids);
        let used = self.ids.get_or_insert_with(|| sent.cloned().collect());
        let is_portable = |id: &str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
            (1..=LONGEST_ID).contains(&id.len()) && id.bytes().all(is_allowed)
        };
        let mut ids = Vec::new();
        for (index, own) in reply.call_ids().iter().enumerate() {
            let mut id = own.to_string();
            if reply.lacks_id(index) || !is_portable(own) || used.contains(own) {
                let mut made_up = (used.len()..).map(|number| format!("call{number:05}"));
                id = made_up.find(|id| !used.contains(id.as_str())).unwrap_or_default();
            }
            used.insert(id.as_str().into());
            ids.push(id);
        }
        ids
    }

    /// Adds a user message of foldlog's own.
    fn add_words(&mut self, target: Target, text: &str) {
        if let Some(message) = Message::user(text).in_form_of(target.header) {
            self.add(target, message);
        }
    }

    /// Adds a message that is in the request's form, and before it any that the form's order of roles needs.
    fn add(&mut self, target: Target, message: Message) {
        let form = target.header.form();
        let rules = form.rules();
        match message.role() {
            // Some chat templates refuse a user message after another or after a result.
            Role::User if self.after_input && target.alternate_roles && rules.may_need_alternation => {
                let bridge = form.bridge(BRIDGE, self.latest_reply.map(|position| &self.messages[position]));
                Arc::make_mut(&mut self.messages).push(bridge);
            }
            Role::User | Role::Tool => self.after_input = true,
            Role::Assistant => {
                if rules.input_must_lead && !self.after_input && !message.call_ids().is_empty() {
                    self.add_words(target, GO_ON);
                }
                if let Some(ids) = &mut self.ids {
                    ids.extend(message.call_ids().iter().cloned());
                }
                self.after_input = false;
                self.latest_reply = Some(self.messages.len());
            }
            Role::System => {}
        }
        Arc::make_mut(&mut self.messages).push(message);
    }
}
