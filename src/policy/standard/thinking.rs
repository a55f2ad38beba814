//! A turn keeps its thinking. Some providers void all thinking that follows an edit.

use super::speakers;
use crate::{
    log::{Node, Surface},
    model::{Estimate, Role},
    wire::Piece,
};

/// Whether the model thinks, and its provider binds that to all that precedes it.
pub(super) fn is_bound(surface: &Surface) -> bool {
    surface.thinking_rule().is_bound() && surface.iter().any(|node| node.message().is_signed())
}

/// Whether an edit would void thinking of the model's current turn.
///
/// That turn opened with the user's words, or after a reply with no calls. A host may mark its turns otherwise.
pub(super) fn is_at_stake(surface: &Surface) -> bool {
    let opens_turn = |node: &Node| match node.role() {
        Role::Assistant => node.message().call_ids().is_empty() && !node.message().has_opaque(),
        Role::User => speakers::has_own_words(node),
        Role::Tool | Role::System => false,
    };
    surface.has_bound_thinking()
        && surface.iter().rev().take_while(|node| !opens_turn(node)).any(Node::has_valid_thinking)
}

/// What a node loses with an edit at or before it.
pub(super) fn voided(surface: &Surface, node: &Node) -> Estimate {
    let is_voided = surface.has_bound_thinking() && node.has_valid_thinking();
    if is_voided { node.item.piece_size(Piece::Reasoning) } else { Estimate::ZERO }
}
