//! Keeps the folds that a rewind or a fork would lose, if all that they were made from is older than its cut.

use std::{collections::HashSet, sync::Arc};

use super::batch::Batch;
use crate::{
    log::{EventKind, Rewrite, State, Summarized, Trigger},
    model::{Error, Role, Seq},
};

/// Logs again each fold of `later` that was made only from messages before `cut`. The batch's session is `later`
/// as it was just before that seq.
///
/// What follows the last reply is about to be answered anew. The model has not read it then, so no fold of it is kept.
pub(super) fn folds(batch: &mut Batch, later: &State, cut: Seq) -> Result<(), Error> {
    let after_last_reply = batch.state().surface.iter().rev().take_while(|node| node.role() != Role::Assistant);
    let unread: HashSet<Seq> =
        after_last_reply.filter(|node| !node.is_checkpoint()).map(|node| node.original).collect();
    batch.add(checkpoint(batch.state(), later, cut, &unread).unwrap_or_default())?;
    let positions = batch.state().surface.iter().map(|node| node.original).zip(0..);
    let positions: std::collections::HashMap<Seq, usize> = positions.collect();
    // A message that was shortened made room for what is now discarded.
    let masks = later
        .surface
        .iter()
        .filter(|node| node.original < cut && node.seq >= cut && node.rewrite != Some(Rewrite::Shortened));
    let replacements = masks.filter(|node| !unread.contains(&node.original)).filter_map(|node| {
        let (original, item) = (node.original, node.item.clone());
        Some(EventKind::Replacement { original, position: *positions.get(&original)?, rewrite: node.rewrite?, item })
    });
    batch.add(replacements.collect())
}

fn checkpoint(now: &State, later: &State, cut: Seq, unread: &HashSet<Seq>) -> Option<Vec<EventKind>> {
    let node =
        later.surface.first().filter(|node| node.original >= cut && node.rewrite.is_none() && node.reach() < cut)?;
    if later.surface[1..].iter().any(|other| other.is_checkpoint()) {
        return None;
    }
    let stays: HashSet<Seq> = later.surface.iter().map(|node| node.original).collect();
    if !unread.is_subset(&stays) {
        return None;
    }
    let shadowed: Vec<Seq> =
        now.surface.iter().filter(|node| !stays.contains(&node.original)).map(|node| node.seq).collect();
    let compaction = now.next;
    let range = (now.surface.first()?.seq, *shadowed.last()?);
    let summary = Summarized { compaction, range, shadowed, usage: None, ..Summarized::clone(node.summary.as_ref()?) };
    Some(vec![
        EventKind::CompactionStart { trigger: Trigger::Carried, command: None },
        EventKind::CompactionSummary(Arc::new(summary)),
        EventKind::Checkpoint { compaction, command: None, item: node.item.clone() },
        EventKind::CompactionEnd { compaction, error: None, charge: None },
    ])
}
