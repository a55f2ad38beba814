//! Turns the surface into the messages of a request. Requests are repaired; the log is not.

use std::sync::Arc;

use serde_json::json;

use crate::{
    Api, Error, Message, Node, Preset, Request, Role, Seq,
    json::Raw,
    log::State,
    message::{Part, text_block},
    pairing::Pairing,
};

const STAND_IN: &str = "[Interrupted: this call returned no result.]";
const STRAY: &str = "[A tool result whose call is not in this conversation]";
const BRIDGE: &str = "Noted.";
const BLANK: &str = "[An empty message.]";
/// Anthropic requires a cap. All its models allow this one.
const ANTHROPIC_CAP: u64 = 4096;
/// Upper bounds on what a stand-in or the label of a stray result adds, and on what a bridge does.
pub(crate) const STAND_IN_TOKENS: u64 = 20;
pub(crate) const BRIDGE_TOKENS: u64 = 8;

/// Renders requests, extending the last one when the surface has only grown.
#[derive(Default)]
pub(crate) struct Renderer {
    messages: Arc<Vec<Message>>,
    /// How many nodes `messages` covers, and the state's `edited` at the time.
    covered: Option<(usize, Seq)>,
    /// Whether the last message that is not a system message is the user's or a result.
    after_input: bool,
    /// Whether a call is still open, so that later input must wait for its result.
    call_open: bool,
    /// Whether the latest reply had `reasoning_content`.
    reasons: bool,
}

impl Renderer {
    pub(crate) fn request(&mut self, state: &State) -> Result<Request, Error> {
        let header = state.header.clone().ok_or(Error::NoHeader)?;
        let extended = match self.covered {
            Some((count, edited)) if edited == state.edited => self.extend(state, &state.surface[count..], false),
            _ => false,
        };
        if !extended {
            *self = Self::of(state, &state.surface);
        }
        self.covered = Some((state.surface.len(), state.edited));
        Ok(Request {
            max_output: state.cap().or((header.route.api == Api::Anthropic).then_some(ANTHROPIC_CAP)),
            header,
            messages: self.messages.clone(),
            tokens: state.tokens(),
            over: state.is_over(),
        })
    }

    /// The preface and `nodes` as a request has them, followed by one more user message.
    pub(crate) fn followed_by(state: &State, nodes: &[Node], last: Message) -> Arc<Vec<Message>> {
        let mut renderer = Self::of(state, nodes);
        renderer.push(state, last);
        renderer.messages
    }

    fn of(state: &State, nodes: &[Node]) -> Self {
        let mut renderer = Self { messages: Vec::with_capacity(nodes.len() + 4).into(), ..Self::default() };
        state.preface().for_each(|message| renderer.push(state, message.clone()));
        renderer.extend(state, nodes, true);
        renderer
    }

    /// Adds `nodes`. Unless they are the `whole` list, it declines if one may answer an earlier call.
    fn extend(&mut self, state: &State, nodes: &[Node], whole: bool) -> bool {
        if state.preset() == Preset::Reference {
            return self.extend_unrepaired(nodes, whole);
        }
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
                    self.push(state, if node.unbound { message.without_thinking() } else { message.clone() });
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

    /// The reference repairs nothing. Its agent loop holds back input until open calls are answered.
    fn extend_unrepaired(&mut self, nodes: &[Node], whole: bool) -> bool {
        let messages = Arc::make_mut(&mut self.messages);
        let (mut open, mut held) = (0usize, Vec::new());
        if !whole && self.call_open {
            return false;
        }
        for node in nodes.iter().filter(|node| node.item.tokens > 0) {
            let message = node.message();
            open = (open + message.call_ids().len()).saturating_sub(message.result_ids().len());
            match node.role() {
                Role::User | Role::System if open > 0 => held.push(message.clone()),
                Role::Assistant => messages.extend(held.drain(..).chain([message.clone()])),
                _ => messages.push(message.clone()),
            }
            if open == 0 {
                messages.append(&mut held);
            }
        }
        self.call_open = open > 0;
        messages.append(&mut held);
        true
    }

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

    /// Adds a message. Some chat templates refuse a user message after another or after a result, so
    /// a short reply goes between them. Anthropic merges such messages itself.
    fn push(&mut self, state: &State, message: Message) {
        let messages = Arc::make_mut(&mut self.messages);
        if state.preset() == Preset::Reference {
            return messages.push(message);
        }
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

/// What is left of a tool message once its results are with their calls: strays, and the user's words.
fn remainder(message: &Message, pairing: &Pairing, position: usize) -> Option<Message> {
    let mut calls = pairing.partners(position).iter();
    if !message.speaks() && calls.clone().all(Option::is_some) {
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
