//! Which results answer which calls, and where the surface can be cut.

use std::collections::HashMap;

use crate::{
    log::{Node, State},
    model::Role,
};

/// The nth call or result of the node at a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) node: usize,
    pub(crate) part: usize,
}

/// Calls and results paired by id. Ids repeat in real transcripts, so a result can only answer a
/// call in the latest reply that used its id.
pub(crate) struct Pairing {
    /// For each node, where its entries in `partners` begin.
    starts: Vec<usize>,
    partners: Vec<Option<Place>>,
}

impl Pairing {
    pub(crate) fn of(nodes: &[Node]) -> Self {
        let mut pairing = Self { starts: Vec::with_capacity(nodes.len() + 1), partners: Vec::new() };
        let mut open: HashMap<&str, Vec<Place>> = HashMap::new();
        for (node, message) in nodes.iter().map(Node::message).enumerate() {
            pairing.starts.push(pairing.partners.len());
            for (part, id) in message.call_ids().iter().enumerate().rev() {
                let calls = open.entry(id).or_default();
                if calls.last().is_some_and(|call| call.node != node) {
                    calls.clear();
                }
                calls.push(Place { node, part });
                pairing.partners.push(None);
            }
            for (part, id) in message.result_ids().iter().enumerate() {
                let call = open.get_mut(&**id).and_then(Vec::pop);
                if let Some(call) = call {
                    pairing.partners[pairing.starts[call.node] + call.part] = Some(Place { node, part });
                }
                pairing.partners.push(call);
            }
        }
        pairing.starts.push(pairing.partners.len());
        pairing
    }

    /// For each call of a node its result, or for each result its call.
    pub(crate) fn partners(&self, node: usize) -> &[Option<Place>] {
        &self.partners[self.starts[node]..self.starts[node + 1]]
    }
}

/// A call that was never answered blocks no cut, unless its result may still be on its way.
pub(crate) fn cuts_by_id(state: &State, pairing: &Pairing) -> Vec<bool> {
    let awaited = state.surface.latest_reply().filter(|_| state.turn.is_some());
    let (mut cuts, mut reach) = (vec![true], 0);
    for (position, node) in state.surface.iter().enumerate() {
        if node.role() == Role::Assistant {
            let unanswered = if awaited == Some(position) { usize::MAX } else { 0 };
            let results =
                pairing.partners(position).iter().map(|result| result.map_or(unanswered, |result| result.node));
            reach = results.fold(reach, usize::max);
        }
        cuts.push(reach <= position);
    }
    cuts
}
