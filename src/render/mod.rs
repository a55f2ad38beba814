//! Turns the surface into the messages of a request.

mod cached;
mod ids;
mod layout;
pub(crate) mod markers;
pub(crate) mod notes;
pub(crate) mod pairing;
pub(crate) mod quotes;
mod repair;
mod results;
mod server_tools;
mod unchanged;

use std::{ops::Range, sync::Arc};

use self::{
    cached::Cuts,
    pairing::Pairing,
    repair::{GO_ON, RepairTarget},
    results::OutgoingMessage,
};
pub(crate) use self::{
    layout::{Layout, NewLayout},
    repair::Repaired,
};
use crate::{
    log::{Node, State},
    meter::lifetime,
    model::{Error, Role, Seq, tuning::cache::LEAST_LASTING_OPENING},
    wire::{Caching, Header, Message, Prefixes, Request},
};

/// The sizes that a request states.
pub(crate) struct Sizes {
    pub(crate) max_output: Option<u64>,
    pub(crate) tokens: u64,
    pub(crate) over: bool,
}

/// Renders requests, extending the last one when the surface has only grown.
#[derive(Default)]
pub(crate) struct Renderer(Option<RenderedSurface>);

struct RenderedSurface {
    layout: Box<dyn Layout>,
    /// How many nodes it covers.
    nodes: usize,
    /// The state's `edited` at the time.
    edited: Seq,
    cuts: Cuts,
}

impl Renderer {
    pub(crate) fn request(&mut self, state: &State, new_layout: NewLayout, sizes: Sizes) -> Result<Request, Error> {
        let header = state.header.clone().ok_or(Error::NoHeader)?;
        header.check_form()?;
        let (layout, cuts) = match self.extended(state) {
            Some(extended) => extended,
            None => (laid_out(state, new_layout, &state.surface), Cuts::of(&state.surface)),
        };
        let mut messages = layout.messages();
        let caching = if_marking(state, Caching::Step(prefixes(state, &*layout, cuts)));
        self.0 = Some(RenderedSurface { layout, nodes: state.surface.len(), edited: state.edited, cuts });
        let rules = header.form().rules();
        let ends_with_reply = messages.last().is_some_and(|last| last.role() == Role::Assistant);
        if rules.input_must_lead && ends_with_reply && state.turn.is_some() && header.relay.is_none() {
            Arc::make_mut(&mut messages).extend(Message::user(GO_ON).in_form_of(&header));
        }
        let max_output = sizes.max_output.or(rules.required_cap);
        Ok(Request { header, messages, max_output, tokens: sizes.tokens, over: sizes.over, caching })
    }

    /// The last layout with the new nodes added, if that is all that has changed.
    fn extended(&mut self, state: &State) -> Option<(Box<dyn Layout>, Cuts)> {
        let RenderedSurface { mut layout, nodes, cuts, .. } =
            self.0.take().filter(|last| last.edited == state.edited)?;
        layout.extend(state, &state.surface[nodes..], false).then(|| (layout, cuts.extended(&state.surface, nodes)))
    }
}

/// The preface and `nodes`, which are the surface's `span`, as a request has them, followed by one more user
/// message. Also gives what that request can read of the steps' cache.
pub(crate) fn followed_by(
    state: &State,
    new_layout: NewLayout,
    span: Range<usize>,
    nodes: &[Node],
    last: Message,
) -> (Arc<Vec<Message>>, Caching) {
    let mut layout = with_preface(state, new_layout, nodes);
    layout.expect_input();
    layout.extend(state, nodes, true);
    layout.push(state, last);
    let cuts = if span.start == 0 { Cuts::within(&state.surface, span.end) } else { Cuts::default() };
    let is_stored = |settled: &usize| Some(*settled) <= cuts.stored;
    let prefixes = prefixes(state, &*layout, Cuts { settled: cuts.settled.filter(is_stored), ..cuts });
    (layout.messages(), if_marking(state, Caching::Read(prefixes)))
}

fn prefixes(state: &State, layout: &dyn Layout, cuts: Cuts) -> Prefixes {
    let [stored, settled] = [cuts.stored, cuts.settled].map(|cut| layout.messages_before(cut?));
    let lasting_opening =
        state.relay().is_none() && !state.lead.rules.no_hour_cache && state.lead.size >= LEAST_LASTING_OPENING;
    Prefixes { stored, settled, lasting_opening, lasting_history: lifetime::asks_for_an_hour(state) }
}

fn if_marking(state: &State, caching: Caching) -> Caching {
    if state.lead.rules.no_cache_marks { Caching::Hosts } else { caching }
}

/// `messages` in the form of `header`: as they are if it takes them all, and else translated and repaired.
pub(crate) fn in_form(header: &Header, messages: Arc<Vec<Message>>) -> Arc<Vec<Message>> {
    if messages.iter().all(|message| header.form().takes(message, header)) {
        return messages;
    }
    let entries: Vec<_> = messages
        .iter()
        .map(|message| OutgoingMessage { message, thinking_invalid: false, gap_follows: false, is_clients: false })
        .collect();
    let mut layout = Repaired::default();
    layout.add_all(
        RepairTarget { header, alternate_roles: false, requires_thinking: false },
        &entries,
        &Pairing::of_messages(messages.iter()),
    );
    layout.messages()
}

/// Whether calls and results may not be valid as they are written, so that no preset can do without repairs.
fn needs_repairs(header: &Header, nodes: &[Node]) -> bool {
    let is_foreign = |node: &Node| node.message().api().is_some_and(|api| api != header.route.api);
    header.translating || header.relay.is_some() || header.form().rules().fits_results || nodes.iter().any(is_foreign)
}

fn laid_out(state: &State, new_layout: NewLayout, nodes: &[Node]) -> Box<dyn Layout> {
    let mut layout = with_preface(state, new_layout, nodes);
    layout.extend(state, nodes, true);
    layout
}

/// A layout that can take `nodes`, and has only what goes before them.
fn with_preface(state: &State, new_layout: NewLayout, nodes: &[Node]) -> Box<dyn Layout> {
    let must_repair = state.header.as_ref().is_some_and(|header| needs_repairs(header, nodes));
    let mut layout = if must_repair { Box::<Repaired>::default() } else { new_layout() };
    state.preface().for_each(|message| layout.push(state, message.clone()));
    layout
}
