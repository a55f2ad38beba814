//! A session as a reader sees it.

use std::sync::Arc;

use serde::Serialize;

use super::{Event, Node, State};
use crate::{
    model::{Error, Seq, StoreError, Todo},
    render::Renderer,
    wire::{Header, Message, Request},
};

/// A session's state at one point of its log. Reading it changes nothing.
///
/// [`Session::view`](crate::Session::view) gives the live one and [`store::load`](crate::store::load)
/// a stored one. To step through a log, start from the default and [`apply`](Self::apply) each event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionView(pub(crate) Arc<State>);

impl SessionView {
    /// Folds in the next event. One that cannot follow those before it is [`StoreError::Damaged`].
    pub fn apply(&mut self, event: &Event) -> Result<(), StoreError> {
        let seq = self.0.next;
        Arc::make_mut(&mut self.0).apply(event).map_err(|reason| StoreError::damaged(seq, reason))
    }

    /// The meter.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// The header, once one is set.
    pub fn header(&self) -> Option<&Header> {
        self.0.header.as_deref()
    }

    /// The nodes that the model is sent, before repairs.
    pub fn surface(&self) -> &[Node] {
        &self.0.surface
    }

    /// Each pin's id, and the message in which it is quoted.
    pub fn pins(&self) -> impl Iterator<Item = (Seq, &Message)> {
        self.0.pins.iter().map(|pin| (pin.id, &pin.item.message))
    }

    /// The model's latest todo list.
    pub fn todos(&self) -> &[Todo] {
        self.0.todos.as_ref().map_or(&[], |(_, items)| items)
    }

    /// What the model would be sent now, with no check of pressure.
    pub fn request(&self) -> Result<Request, Error> {
        Renderer::default().request(&self.0, self.0.layout(), self.0.sizes())
    }

    /// A request of the host's own system prompt and tools and these messages as they are, which is
    /// how a log's original messages are exported. Its size is not counted.
    pub fn request_of(&self, messages: Vec<Message>) -> Result<Request, Error> {
        let header = Header { model_tools: Vec::new(), ..self.header().ok_or(Error::NoHeader)?.clone() };
        Ok(Request {
            header: header.into(),
            messages: messages.into(),
            max_output: self.0.cap(),
            tokens: 0,
            over: false,
        })
    }
}

/// The meter: how full a session's window is, as of one point in its log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The size of the next request's prompt, by the calibrated count.
    pub tokens: u64,
    /// The part of that which is never compacted: system prompt, tools, instructions and pins.
    pub fixed_tokens: u64,
    /// The window: the route's, or a smaller one that an overflow revealed.
    pub window: Option<u64>,
    /// The size at which pressure begins.
    pub threshold: Option<u64>,
    /// The cap on a reply.
    pub max_output: Option<u64>,
    /// How many nodes are on the surface.
    pub nodes: usize,
    /// How many compactions have succeeded.
    pub compactions: u64,
    /// Whether a compaction holds the lock.
    pub compacting: bool,
    /// Whether a turn is open.
    pub in_turn: bool,
    /// Whether another step is due: the latest reply called a tool, or the user has said something
    /// that it did not see.
    pub awaits_reply: bool,
    /// The seq that the next event will have.
    pub next_seq: Seq,
}

impl State {
    pub(crate) fn status(&self) -> Status {
        Status {
            tokens: self.tokens(),
            fixed_tokens: self.meter.scale(self.preset(), self.fixed()).min(self.tokens()),
            window: self.window(),
            threshold: self.threshold(),
            max_output: self.cap(),
            nodes: self.surface.len(),
            compactions: self.compactions,
            compacting: self.lock.is_some(),
            in_turn: self.turn.is_some(),
            awaits_reply: self.awaits_reply,
            next_seq: self.next,
        }
    }
}
