//! Turns the surface into the messages of a request.

pub(crate) mod pairing;
mod repair;

use std::sync::Arc;

pub(crate) use self::repair::Repaired;
use crate::{
    log::{Node, State},
    model::{Api, Error, Seq},
    wire::{Message, Request},
};

/// Anthropic requires a cap. All its models allow this one.
const ANTHROPIC_CAP: u64 = 4096;

/// The messages of one request, as they are put together. Each preset has its own way.
pub(crate) trait Layout: Send + Sync {
    /// Adds `nodes`. Unless they are the `whole` list, it declines if one may answer an earlier call.
    fn extend(&mut self, state: &State, nodes: &[Node], whole: bool) -> bool;

    /// Adds a message that is not on the surface.
    fn push(&mut self, state: &State, message: Message);

    fn messages(&self) -> Arc<Vec<Message>>;
}

/// Makes an empty layout.
pub(crate) type NewLayout = fn() -> Box<dyn Layout>;

/// The sizes that a request states.
pub(crate) struct Sizes {
    pub(crate) max_output: Option<u64>,
    pub(crate) tokens: u64,
    pub(crate) over: bool,
}

/// Renders requests, extending the last one when the surface has only grown.
#[derive(Default)]
pub(crate) struct Renderer(Option<Rendered>);

struct Rendered {
    layout: Box<dyn Layout>,
    /// How many nodes it covers.
    nodes: usize,
    /// The state's `edited` at the time.
    edited: Seq,
}

impl Renderer {
    pub(crate) fn request(&mut self, state: &State, new_layout: NewLayout, sizes: Sizes) -> Result<Request, Error> {
        let header = state.header.clone().ok_or(Error::NoHeader)?;
        let layout = self.extended(state).unwrap_or_else(|| laid_out(state, new_layout, &state.surface));
        let messages = layout.messages();
        self.0 = Some(Rendered { layout, nodes: state.surface.len(), edited: state.edited });
        let max_output = sizes.max_output.or((header.route.api == Api::Anthropic).then_some(ANTHROPIC_CAP));
        Ok(Request { header, messages, max_output, tokens: sizes.tokens, over: sizes.over })
    }

    /// The last layout with the new nodes added, if that is all that has changed.
    fn extended(&mut self, state: &State) -> Option<Box<dyn Layout>> {
        let Rendered { mut layout, nodes, .. } = self.0.take().filter(|last| last.edited == state.edited)?;
        layout.extend(state, &state.surface[nodes..], false).then_some(layout)
    }
}

/// The preface and `nodes` as a request has them, followed by one more user message.
pub(crate) fn followed_by(state: &State, new_layout: NewLayout, nodes: &[Node], last: Message) -> Arc<Vec<Message>> {
    let mut layout = laid_out(state, new_layout, nodes);
    layout.push(state, last);
    layout.messages()
}

fn laid_out(state: &State, new_layout: NewLayout, nodes: &[Node]) -> Box<dyn Layout> {
    let mut layout = new_layout();
    state.preface().for_each(|message| layout.push(state, message.clone()));
    layout.extend(state, nodes, true);
    layout
}
