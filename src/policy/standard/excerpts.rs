//! What the model must be told about the messages that stay after a checkpoint.

use std::collections::{BTreeSet, HashSet};

use crate::{
    log::{About, Caveat, State},
    model::{Seq, files::FileIds},
    policy::span,
    render::pairing::Pairing,
};

/// A note for each gap among the nodes that stay, and for each view of a file whose later edit leaves.
pub(super) fn notes(state: &State, stays: &[bool]) -> Vec<Caveat> {
    let nodes = &state.surface;
    let staying: HashSet<Seq> = span::kept(state, stays).map(|node| node.original).collect();
    let earlier = span::shadowed(state, stays).flat_map(|node| node.item.notes());
    let mut notes: BTreeSet<Caveat> = earlier.filter(|note| staying.contains(&note.seq)).cloned().collect();

    let pairing = Pairing::of(nodes);
    let mut changed_later = FileIds::default();
    for (position, node) in nodes.iter().enumerate().rev() {
        if stays[position] && stays.get(position + 1) == Some(&false) {
            notes.insert(Caveat { seq: node.original, about: About::Gap });
        }
        for (call, result) in node.item.tools().iter().zip(pairing.partners(position)).rev() {
            let (Some(used), Some(result)) = (&call.files, result) else { continue };
            let outcome = nodes[result.node].item.tools().get(result.part);
            let is_shown = outcome.is_some_and(|outcome| !outcome.masked);
            let failed = outcome.is_some_and(|outcome| outcome.failed);
            let mut paths = used.paths.iter();
            if used.edits && !failed && !stays[position] {
                paths.for_each(|path| _ = changed_later.number(path));
            } else if !used.edits && stays[position] && is_shown && paths.any(|path| is_among(path, &changed_later)) {
                notes.insert(Caveat { seq: nodes[result.node].original, about: About::StaleView(result.part) });
            }
        }
    }
    notes.into_iter().collect()
}

/// A command may name a file with no folder.
fn is_among(path: &str, files: &FileIds) -> bool {
    files.find(path).or_else(|| files.find(path.rsplit('/').next()?)).is_some()
}
