//! The copies of messages that masking makes.

use std::collections::{BTreeMap, HashMap};

use super::{arguments, ledger::Ledger, outline::Outline};
use crate::{
    log::Item,
    meter::{file_use, guidance},
    model::{
        Role, ToolCall, files, job, notice, secrets,
        text::{self, pattern},
        tuning::mask::*,
    },
    render::{
        markers::{self, Markers},
        notes,
        pairing::Place,
    },
    settings::ToolKind,
    summary::failure,
    wire::{Change, Message, Part, Piece},
};

/// What becomes of one call or result.
#[derive(Default)]
struct PartEdit {
    /// A call's new arguments, or a result's placeholder.
    text: Option<String>,
    /// Lines to follow a result.
    notes: Vec<String>,
    failed: bool,
}

/// Changes to calls and results, by position and then by part. Each message is copied once.
#[derive(Default)]
pub(super) struct PartEdits(BTreeMap<usize, BTreeMap<usize, PartEdit>>);

/// The copies in which `places`, which are in the surface's order, are masked.
pub(super) fn copies(outline: &Outline, places: &[Place]) -> BTreeMap<usize, Item> {
    let cx = outline.cx;
    let nodes = outline.nodes();
    let edits = PartEdits::masking(outline, places);
    let mut messages: BTreeMap<usize, Message> =
        edits.0.iter().map(|(position, parts)| (*position, edited(nodes[*position].message(), parts))).collect();

    // The last result also lists the paths and names that would otherwise be lost.
    let staying = nodes.iter().enumerate().map(|(position, node)| messages.get(&position).unwrap_or(node.message()));
    let ledger = Ledger::of(cx, messages.keys().map(|position| &nodes[*position]), staying, BATCH_LEDGER);
    let last_results = edits.0.iter().rfind(|(position, _)| nodes[**position].role() == Role::Tool);
    let holder = last_results.filter(|_| !ledger.text.is_empty());
    if let Some((position, parts)) = holder {
        let last = parts.keys().last().map(|part| Piece::Tool(*part));
        let add =
            |piece, part: &Part| if Some(piece) == last { notes::appended(part, &ledger.text) } else { Change::Keep };
        messages.insert(*position, messages[position].edit_parts(add));
    }

    let mut items = BTreeMap::new();
    for (position, message) in messages {
        let mut item = cx.sizer.edited(&nodes[position].item, message);
        let detail = item.detail_mut();
        if holder.is_some_and(|(holder, _)| *holder == position) {
            detail.ledger.extend(ledger.paths.clone());
        }
        for (index, edit) in edits.0[&position].iter().filter(|(_, edit)| edit.text.is_some()) {
            if let Some(part) = detail.tools.get_mut(*index) {
                part.masked = true;
                part.failed |= edit.failed;
            }
        }
        items.insert(position, item);
    }
    items
}

impl PartEdits {
    fn masking(outline: &Outline, places: &[Place]) -> Self {
        let nodes = outline.nodes();
        let markers = Markers::of(outline.cx.state);
        let mut edits = Self::default();
        let mut calls: HashMap<usize, Vec<ToolCall>> = HashMap::new();
        for places in places.chunk_by(|one, other| one.node == other.node) {
            let node = &nodes[places[0].node];
            let parts: Vec<Part> = node.message().tool_parts().collect();
            for place in places {
                let partner = outline.pairing.partners(place.node)[place.part];
                if let Part::Call(call) = &parts[place.part] {
                    if let Some(shrunk) = arguments::masked(outline, markers, node, call) {
                        edits.at(*place).text = Some(shrunk.arguments);
                        partner.into_iter().for_each(|result| edits.add_note(result, shrunk.note.clone()));
                    }
                    continue;
                }
                let call = partner
                    .map(|at| &calls.entry(at.node).or_insert_with(|| nodes[at.node].message().calls())[at.part]);
                let result = &parts[place.part];
                let failed = failure::has_failed(result, call, outline.cx.settings);
                let what = describe(outline, *place, result, call, failed);
                let mut lines = vec![markers.removed_part(&what, node, place.part)];
                // A view of a file may hold the word "error" although the call went well.
                let shows_file = partner.and_then(|call| outline.part(call)).is_some_and(|call| call.files.is_some());
                if failed || !shows_file {
                    lines.extend(failure::line(result, failed));
                }
                let text = result.to_plain_text();
                let handle = job::started(&text).filter(|_| !shows_file);
                lines.extend(handle.map(|handle| text::brief(handle.line, HANDLE_CHARS)));
                lines.extend(notice::reminders(&text).map(String::from));
                if let Some(call) = partner.filter(|call| outline.part(*call).is_some_and(|call| call.masked)) {
                    lines.push(arguments::note(markers, &nodes[call.node], &[]));
                }
                let edit = edits.at(*place);
                edit.text = Some(lines.join("\n"));
                edit.failed = failed;
            }
        }
        edits
    }

    fn at(&mut self, place: Place) -> &mut PartEdit {
        self.0.entry(place.node).or_default().entry(place.part).or_default()
    }

    pub(super) fn add_note(&mut self, result: Place, note: String) {
        self.at(result).notes.push(note);
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = usize> {
        self.0.keys().copied()
    }

    /// `message`, which is at `position`, with its changes.
    pub(super) fn applied(&self, position: usize, message: &Message) -> Message {
        self.0.get(&position).map_or_else(|| message.clone(), |parts| edited(message, parts))
    }
}

/// What a result was, how large, and whether its call failed.
fn describe(outline: &Outline, place: Place, result: &Part, call: Option<&ToolCall>, failed: bool) -> String {
    let mut what = markers::tokens(outline.part_size(place));
    if let Some(call) = call {
        what += &format!(" from {}", markers::name(&call.name));
        what.extend(subject(outline, place, call).map(|subject| format!(" ({subject})")));
    }
    if failed {
        what += ", which failed";
    }
    match result.blocks().iter().filter(|block| block.is_media()).count() {
        0 => what,
        1 => format!("{what}, with an image or file"),
        media => format!("{what}, with {media} images or files"),
    }
}

/// The command or the file that a result came from, so that the model can ask for it again.
fn subject(outline: &Outline, result: Place, call: &ToolCall) -> Option<String> {
    let subject = if outline.cx.settings.tool_is(&call.name, ToolKind::Shell) {
        let command = secrets::redacted(&file_use::command(call));
        text::brief(pattern!(r"^cd [^;&\n]+(?:&&|;|\n)").replace(&command, "").trim(), SUBJECT_CHARS)
    } else {
        let place = outline.pairing.partners(result.node)[result.part]?;
        let path = secrets::redacted(outline.part(place)?.files.as_ref()?.paths.first()?);
        if path.len() <= SUBJECT_CHARS { path } else { files::ending(&markers::plain(&path)).to_owned() }
    };
    (!subject.is_empty()).then(|| markers::plain(&subject))
}

fn edited(message: &Message, edits: &BTreeMap<usize, PartEdit>) -> Message {
    message.edit_parts(|piece, part| {
        let Piece::Tool(index) = piece else { return Change::Keep };
        let Some(edit) = edits.get(&index) else { return Change::Keep };
        let Some(text) = &edit.text else { return notes::appended(part, &edit.notes.join("\n")) };
        let text = [std::slice::from_ref(text), &edit.notes].concat().join("\n");
        if !part.blocks().iter().any(guidance::loads_tools) {
            return Change::Text(text);
        }
        let mut text = Some(text);
        let change = |block| {
            if guidance::loads_tools(block) { Change::Keep } else { text.take().map_or(Change::Drop, Change::Text) }
        };
        Change::Blocks(part.blocks().iter().map(change).collect())
    })
}
