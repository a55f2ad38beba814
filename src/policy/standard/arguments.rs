//! Making an old call smaller.
//!
//! Models imitate their own calls, so nothing is ever put into one: a marker given as a file's content
//! would be written to a real file. A long argument is left out whole, and the call's result says so.

use std::cmp::Reverse;

use super::outline::Outline;
use crate::{
    log::Node,
    model::{
        Estimate, ToolCall, json,
        tuning::mask::{ARGUMENTS_NOTE, SHORT_ARGUMENT},
    },
    render::{
        markers::{self, Markers},
        pairing::Place,
    },
};

/// A call's arguments without some of them.
pub(super) struct Shrunk {
    pub(super) arguments: String,
    /// The line that its result gets.
    pub(super) note: String,
}

/// About what [`masked`] would free, less its note.
pub(super) fn gain(outline: &Outline, call: Place) -> Estimate {
    let Some(shape) = outline.nodes()[call.node].item.call_shape(call.part) else { return Estimate::ZERO };
    let all: usize = shape.fields.iter().map(|(_, bytes)| bytes).sum();
    let going = shape.fields.iter().filter(|(name, bytes)| may_go(outline, &shape.tool, name, *bytes));
    let going: usize = going.map(|(_, bytes)| bytes).sum();
    outline.part_size(call) * going as u64 / all.max(1) as u64 - ARGUMENTS_NOTE
}

/// Without the long arguments that the tool does not require.
pub(super) fn masked(outline: &Outline, markers: Markers, node: &Node, call: &ToolCall) -> Option<Shrunk> {
    let mut fields = json::fields(&call.arguments)?;
    let names = fields.iter().filter(|(name, value)| may_go(outline, &call.name, name, value.get().len()));
    let names: Vec<String> = names.map(|(name, _)| name.clone()).collect();
    fields.retain(|name, _| !names.contains(name));
    Some(Shrunk { arguments: json::raw(&fields).get().into(), note: note(markers, node, &names) })
}

/// The last resort before the call is summarized: without its longest arguments, required or not,
/// until it has at most this share of its bytes. Free text is left empty.
pub(super) fn shortened(markers: Markers, node: &Node, call: &ToolCall, share: f64) -> Shrunk {
    let Some(mut fields) = json::fields(&call.arguments).filter(|_| !call.free_text) else {
        return Shrunk { arguments: if call.free_text { "" } else { "{}" }.into(), note: note(markers, node, &[]) };
    };
    let mut by_length: Vec<_> = fields.iter().map(|(name, value)| (name.clone(), value.get().len())).collect();
    by_length.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let mut excess = (call.arguments.len() as f64 * (1.0 - share)) as usize;
    let mut going = std::collections::HashSet::new();
    for (name, bytes) in &by_length {
        if excess > 0 && (*bytes > SHORT_ARGUMENT || excess > SHORT_ARGUMENT) {
            excess = excess.saturating_sub(name.len() + bytes);
            going.insert(name.clone());
        }
    }
    let names: Vec<String> = fields.keys().filter(|name| going.contains(*name)).cloned().collect();
    fields.retain(|name, _| !going.contains(name));
    Shrunk { arguments: json::raw(&fields).get().into(), note: note(markers, node, &names) }
}

/// Says that the call in `node` had these arguments or, with no names, that it had more.
pub(super) fn note(markers: Markers, node: &Node, names: &[String]) -> String {
    const MOST_NAMES: usize = 3;
    let what = match names.len() {
        1..=MOST_NAMES => names.iter().map(|name| markers::name(name)).collect::<Vec<_>>().join(" and "),
        _ => "long arguments".into(),
    };
    markers.removed(&format!("this call's {what}"), node.original)
}

fn may_go(outline: &Outline, tool: &str, argument: &str, bytes: usize) -> bool {
    bytes > SHORT_ARGUMENT && !outline.schemas().requires(tool, argument)
}
