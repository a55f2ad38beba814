//! Which results answer which calls, and where the surface can be cut.

use crate::{
    log::{Node, State},
    model::{Role, hash::FastMap},
    wire::Message,
};

/// The nth call or result of the node at a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) node: usize,
    pub(crate) part: usize,
}

/// Calls and results paired by id. Ids repeat in real transcripts, so a result can only answer a
/// call in the latest reply that used its id. Where a form lets either go without an id, they pair by
/// the function's name and by their order.
pub(crate) struct Pairing {
    /// For each node, where its entries in `partners` begin.
    starts: Vec<usize>,
    partners: Vec<Option<Place>>,
}

/// The calls that a result may answer, each list with its first call last.
#[derive(Default)]
struct OpenCalls<'a> {
    by_id: FastMap<&'a str, Vec<Place>>,
    by_name: FastMap<&'a str, Vec<Place>>,
}

impl<'a> OpenCalls<'a> {
    fn add(&mut self, node: usize, message: &'a Message) {
        let add_to = |calls: &mut Vec<Place>, part| {
            if calls.last().is_some_and(|call| call.node != node) {
                calls.clear();
            }
            calls.push(Place { node, part });
        };
        for (part, id) in message.call_ids().iter().enumerate().rev() {
            add_to(self.by_id.entry(id).or_default(), part);
            if let Some(name) = message.function_name(part) {
                add_to(self.by_name.entry(name).or_default(), part);
            }
        }
    }
}

impl Pairing {
    pub(crate) fn of(nodes: &[Node]) -> Self {
        Self::of_messages(nodes.iter().map(Node::message))
    }

    pub(super) fn of_messages<'a>(messages: impl ExactSizeIterator<Item = &'a Message>) -> Self {
        let mut pairing = Self { starts: Vec::with_capacity(messages.len() + 1), partners: Vec::new() };
        let mut open = OpenCalls::default();
        for (node, message) in messages.enumerate() {
            let start = pairing.partners.len();
            pairing.starts.push(start);
            pairing.partners.resize(start + message.call_ids().len() + message.result_ids().len(), None);
            open.add(node, message);
            for (part, id) in message.result_ids().iter().enumerate() {
                pairing.join(open.by_id.get_mut(&**id), Place { node, part });
            }
            for part in 0..message.result_ids().len() {
                if let (None, Some(name)) = (pairing.partners[start + part], message.function_name(part)) {
                    // Two different ids never pair. A result that has one can only answer a call that has none.
                    let calls = if message.lacks_id(part) { &mut open.by_name } else { &mut open.by_id };
                    pairing.join(calls.get_mut(name), Place { node, part });
                }
            }
        }
        pairing.starts.push(pairing.partners.len());
        pairing
    }

    /// Pairs a result with the first of `calls` that has none yet.
    fn join(&mut self, calls: Option<&mut Vec<Place>>, result: Place) {
        let Some(calls) = calls else { return };
        while let Some(call) = calls.pop() {
            let slot = &mut self.partners[self.starts[call.node] + call.part];
            if slot.is_none() {
                *slot = Some(result);
                self.partners[self.starts[result.node] + result.part] = Some(call);
                return;
            }
        }
    }

    /// For each call of a node its result, or for each result its call.
    pub(crate) fn partners(&self, node: usize) -> &[Option<Place>] {
        &self.partners[self.starts[node]..self.starts[node + 1]]
    }
}

/// A call that was never answered blocks no cut, unless its result may still be on its way.
pub(crate) fn cuts_by_id(state: &State, pairing: &Pairing) -> Vec<bool> {
    let awaited = state.surface.latest_reply().filter(|_| state.turn.is_some());
    let mut cuts = vec![true];
    // The last position that holds a result of a call seen so far.
    let mut reach = 0;
    for (position, node) in state.surface.iter().enumerate() {
        if node.role() == Role::Assistant {
            let unanswered = if awaited == Some(position) { usize::MAX } else { 0 };
            let results =
                pairing.partners(position).iter().map(|result| result.map_or(unanswered, |result| result.node));
            reach = results.fold(reach, usize::max);
        }
        cuts.push(reach <= position);
    }
    for (call, result) in server_call_spans(&state.surface) {
        cuts[call + 1..=result].fill(false);
    }
    cuts
}

/// For each call that the server runs and that is answered in a later reply, the positions of the two.
fn server_call_spans(nodes: &[Node]) -> Vec<(usize, usize)> {
    let mut open = FastMap::default();
    let mut spans = Vec::new();
    for (position, node) in nodes.iter().enumerate() {
        let Some(bonds) = node.message().bonds() else { continue };
        spans.extend(bonds.server_results.iter().filter_map(|id| Some((open.remove(id)?, position))));
        open.extend(bonds.server_calls.iter().map(|id| (id, position)));
    }
    spans
}
