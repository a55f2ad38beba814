//! The notes that keep the messages after a checkpoint from passing for a whole and current history.
//!
//! They belong to the checkpoint and are added as a request is made, so an undo takes them away.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use crate::{
    log::{About, Node},
    model::{Role, Seq},
    wire::{Block, Change, Message, Part},
};

pub(crate) fn text(about: About) -> &'static str {
    match about {
        About::StaleView(_) => "[System: out of date. The file was changed later.]",
        About::Gap => "[System: messages are left out here.]",
    }
}

/// The messages that a gap follows. Unless one is a result, the note is a message of its own, so that
/// what the user or the model said is sent exactly as it was.
pub(super) fn before_gaps(nodes: &[Node]) -> HashSet<Seq> {
    let notes = nodes.iter().flat_map(|node| node.item.notes());
    notes.filter(|note| note.about == About::Gap).map(|note| note.seq).collect()
}

/// `nodes`, with the notes of the checkpoints among them added to their results.
pub(super) fn added(nodes: &[Node]) -> Cow<'_, [Node]> {
    let mut notes: HashMap<Seq, Vec<About>> = HashMap::new();
    for note in nodes.iter().flat_map(|node| node.item.notes()) {
        notes.entry(note.seq).or_default().push(note.about);
    }
    if notes.is_empty() {
        return nodes.into();
    }
    let mut nodes = nodes.to_vec();
    for node in nodes.iter_mut().filter(|node| node.role() == Role::Tool) {
        if let Some(notes) = notes.get(&node.original) {
            node.item.message = with_notes(node.message(), notes);
        }
    }
    nodes.into()
}

fn with_notes(message: &Message, notes: &[About]) -> Message {
    let parts = message.parts();
    let tools: Vec<usize> = (0..parts.len()).filter(|index| parts[*index].is_tool()).collect();
    let last_text = parts.iter().rposition(|part| part.blocks().iter().any(|block| block.text().is_some()));
    let mut lines = vec![Vec::new(); parts.len()];
    for about in notes {
        let index = match about {
            About::StaleView(result) => tools.get(*result).copied(),
            About::Gap => last_text,
        };
        if let Some(index) = index {
            lines[index].push(text(*about));
        }
    }
    message.edited(parts.iter().zip(lines).map(|(part, lines)| appended(part, &lines.join("\n"))).collect())
}

/// The change that puts `note` after a part's last text. A part with no text stays as it is.
pub(crate) fn appended(part: &Part, note: &str) -> Change {
    let blocks = part.blocks();
    let Some(last) = blocks.iter().rposition(|block| matches!(block, Block::Text(_))) else { return Change::Keep };
    if note.is_empty() {
        return Change::Keep;
    }
    let longer = Change::Text(format!("{}\n{note}", blocks[last].to_plain_text()));
    if part.is_result() { Change::Blocks([vec![Change::Keep; last], vec![longer]].concat()) } else { longer }
}
