//! The repairs that a request gets. The log is never repaired.

use std::sync::Arc;

use serde_json::json;

use super::Layout;
use crate::{
    log::{Node, State},
    model::{Api, Role, json::Raw},
    render::pairing::Pairing,
    wire::{Message, Part, text_block},
};

const STAND_IN: &str = "[Interrupted: this call returned no result.]";
const STRAY: &str = "[A tool result whose call is not in this conversation]";
const BRIDGE: &str = "Noted.";
const BLANK: &str = "[An empty message.]";
/// The messages of a request, repaired so that a strict provider accepts them.
#[derive(Default)]
pub(crate) struct Repaired {
    messages: Arc<Vec<Message>>,
    /// Whether the last message that is not a system message is the user's or a result.
    after_input: bool,
    /// Whether the latest reply had `reasoning_content`.
    reasons: bool,
}

impl Layout for Repaired {
    fn messages(&self) -> Arc<Vec<Message>> {
        self.messages.clone()
    }

    fn extend(&mut self, state: &State, nodes: &[Node], whole: bool) -> bool {
        let pairing = Pairing::of(nodes);
        let is_stray =
            |position: usize| nodes[position].role() == Role::Tool && pairing.partners(position).contains(&None);
        if !whole && (0..nodes.len()).any(is_stray) {
            return false;
        }
        let mut sent_whole = None;
        for (position, node) in nodes.iter().enumerate() {
            let message = node.message();
            match node.role() {
                Role::Tool if sent_whole == Some(position) => {}
                Role::Tool => {
                    remainder(message, &pairing, position).into_iter().for_each(|rest| self.push(state, rest))
                }
                Role::User if message.is_blank() && !self.after_input => self.push(state, Message::user(BLANK)),
                _ if message.is_blank() => {}
                Role::Assistant => {
                    self.push(state, if node.thinking_invalid { message.without_thinking() } else { message.clone() });
                    sent_whole = self.push_results(state, nodes, &pairing, position);
                }
                // Anthropic has no system role among its messages.
                Role::System if state.api() == Some(Api::Anthropic) => {
                    let blocks: Vec<Raw> = message.content_blocks().into_iter().map(|(block, _)| block).collect();
                    self.push(state, Message::of_blocks(&blocks));
                }
                Role::User | Role::System => self.push(state, message.clone()),
            }
        }
        true
    }

    /// Adds a message. Some chat templates refuse a user message after another or after a result, so
    /// a short reply goes between them. Anthropic merges such messages itself.
    fn push(&mut self, state: &State, message: Message) {
        let messages = Arc::make_mut(&mut self.messages);
        let alternates = state.lead.rules.alternate_roles && state.api() == Some(Api::OpenAi);
        match message.role() {
            Role::User if self.after_input && alternates => messages.push(match self.reasons {
                true => Message::built(&json!({ "role": "assistant", "content": BRIDGE, "reasoning_content": "" })),
                false => Message::assistant(BRIDGE),
            }),
            Role::User | Role::Tool => self.after_input = true,
            Role::Assistant => (self.after_input, self.reasons) = (false, message.has_reasoning_content()),
            Role::System => {}
        }
        messages.push(message);
    }
}

impl Repaired {
    /// Answers each call of the reply at `position`. Returns the node that was sent as it is, if
    /// one Anthropic message held all the results in the right place.
    fn push_results(&mut self, state: &State, nodes: &[Node], pairing: &Pairing, position: usize) -> Option<usize> {
        let (reply, partners) = (nodes[position].message(), pairing.partners(position));
        let api = reply.api()?;
        let mut holders: Vec<usize> = partners.iter().flatten().map(|result| result.node).collect();
        holders.sort_unstable();
        holders.dedup();
        let unanswered = reply.call_ids().iter().zip(partners).filter(|(_, result)| result.is_none());
        let stand_ins: Vec<_> = unanswered.map(|(id, _)| Message::tool_error(api, id, STAND_IN)).collect();
        if api == Api::OpenAi {
            let results = holders.iter().map(|holder| nodes[*holder].message().clone());
            results.chain(stand_ins).for_each(|result| self.push(state, result));
            return None;
        }
        let next = position + 1;
        if holders == [next]
            && stand_ins.is_empty()
            && pairing.partners(next).len() == partners.len()
            && nodes[next].message().results_lead()
        {
            self.push(state, nodes[next].message().clone());
            return Some(next);
        }
        let mut blocks = Vec::new();
        for holder in holders {
            let results = nodes[holder]
                .message()
                .content_blocks()
                .into_iter()
                .filter(|(_, part)| matches!(part, Part::Result { .. }));
            let ours = results
                .zip(pairing.partners(holder))
                .filter(|(_, call)| call.is_some_and(|call| call.node == position));
            blocks.extend(ours.map(|((block, _), _)| block));
        }
        blocks.extend(stand_ins.iter().flat_map(Message::content_blocks).map(|(block, _)| block));
        self.push(state, Message::of_blocks(&blocks));
        None
    }
}

/// What is left of a tool message once its results are with their calls: strays, and the user's words.
fn remainder(message: &Message, pairing: &Pairing, position: usize) -> Option<Message> {
    let mut calls = pairing.partners(position).iter();
    if !message.has_text() && calls.clone().all(Option::is_some) {
        return None;
    }
    if message.api() == Some(Api::OpenAi) {
        return Some(message.quoted(STRAY));
    }
    let rest = message.content_blocks().into_iter().filter_map(|(block, part)| match part {
        Part::Result { .. } => {
            calls.next()?.is_none().then(|| text_block(&format!("{STRAY}\n{}", part.to_plain_text())))
        }
        _ => Some(block),
    });
    Some(Message::of_blocks(&rest.collect::<Vec<Raw>>()))
}
