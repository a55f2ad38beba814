//! A client answers a second read of a file with "unchanged since you read it". It cannot know that the first
//! result has been removed, so a note at its answer says where that is.

use std::borrow::Cow;

use super::{
    markers::Markers,
    notes,
    pairing::{Pairing, Place},
};
use crate::{
    log::{Node, State},
    model::{Role, client_text},
    wire::{Change, Part, Piece},
};

/// `nodes`, with a note at each such answer that would point at nothing.
pub(super) fn noted<'a>(state: &State, mut nodes: Cow<'a, [Node]>) -> Cow<'a, [Node]> {
    let pairing = std::cell::OnceCell::new();
    for index in 0..nodes.len() {
        let node = &nodes[index];
        if node.role() != Role::Tool || !node.item.tools().iter().any(|part| part.points_back && !part.masked) {
            continue;
        }
        let Some(position) = state.surface.iter().rposition(|own| own.original == node.original) else { continue };
        let pairing = pairing.get_or_init(|| Pairing::of(&state.surface));
        let message = node.message().edit_parts(|piece, result: &Part| {
            let Piece::Tool(part) = piece else { return Change::Keep };
            let is_stub = result.blocks().iter().filter_map(|block| block.text()).any(client_text::points_back);
            let note = is_stub.then(|| note(state, pairing, Place { node: position, part })).flatten();
            note.map_or(Change::Keep, |note| notes::appended(result, &note))
        });
        if message != *node.message() {
            nodes.to_mut()[index].item.message = message;
        }
    }
    nodes
}

/// What to say at `stub`, unless the view that it points to is still there.
fn note(state: &State, pairing: &Pairing, stub: Place) -> Option<String> {
    let nodes = &state.surface;
    let viewed = |result: Place| {
        let call = (*pairing.partners(result.node).get(result.part)?)?;
        nodes[call.node].item.tools().get(call.part)?.files.as_ref().filter(|files| !files.edits)
    };
    let file = viewed(stub)?;
    let markers = Markers::of(state);
    for (node, earlier) in nodes[..stub.node].iter().enumerate().rev() {
        if earlier.is_checkpoint() {
            let search = if markers.can_search { "Find it with recall_search, or print" } else { "Print" };
            return Some(format!("[System: that earlier result is no longer here. {search} the file another way.]"));
        }
        let results = earlier.item.tools().iter().enumerate().rev().filter(|_| earlier.role() == Role::Tool);
        for (part, result) in results {
            if !result.points_back && viewed(Place { node, part }) == Some(file) {
                return result.masked.then(|| markers.removed_part("that earlier result", earlier, part));
            }
        }
    }
    None
}
