//! Masking: results and long arguments that the model is done with give way to placeholders.
//!
//! Any edit breaks the provider's cache from that point on, so masking is done in batches.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::{ledger::Ledger, outline::Outline};
use crate::{
    log::{Item, Rewrite},
    meter::Context,
    model::{Estimate, Role, Seq, text, tuning::mask::*},
    policy::rewrite::Rewriter,
    render::pairing::{Pairing, Place},
    summary::digest,
    wire::{Block, Change, Message, Part, Piece},
};

/// Parts to mask, in the surface's order, and what each would free.
#[derive(Clone, Debug, Default)]
pub(super) struct Batch(Vec<(Place, Estimate)>);

impl Batch {
    /// All that can be masked before `end`, but for `spared`.
    pub(super) fn before(outline: &Outline, end: usize, spared: &HashSet<Place>) -> Self {
        let parts_of =
            |node: usize| (0..outline.nodes()[node].item.tools().len()).map(move |part| Place { node, part });
        let places = (0..end).flat_map(parts_of).filter(|place| !spared.contains(place));
        Self(places.filter_map(|place| Some((place, gain(outline, place)?))).collect())
    }

    /// Adds `more`, in that order, until `need` is freed or none is left.
    pub(super) fn extended(mut self, outline: &Outline, more: impl Iterator<Item = Place>, need: Estimate) -> Self {
        let mut freed = self.gain();
        let mut taken: HashSet<Place> = self.places().collect();
        for (place, gain) in more.filter_map(|place| Some((place, gain(outline, place)?))) {
            if freed < need && taken.insert(place) {
                freed += gain;
                self.0.push((place, gain));
            }
        }
        self.0.sort_by_key(|(place, _)| (place.node, place.part));
        self
    }

    pub(super) fn places(&self) -> impl Iterator<Item = Place> {
        self.0.iter().map(|(place, _)| *place)
    }

    pub(super) fn gain(&self) -> Estimate {
        self.gain_where(|_| true)
    }

    pub(super) fn gain_where(&self, counts: impl Fn(Place) -> bool) -> Estimate {
        self.0.iter().filter(|(place, _)| counts(*place)).map(|(_, gain)| *gain).sum()
    }

    /// The end of the batch that it pays best to mask now, if any does and frees at least `least`.
    ///
    /// Keeping a part costs a cached read at every step. Masking it costs one uncached read of all that
    /// follows. It pays once the first, summed since the last edit, is well above the second.
    pub(super) fn worth_masking(&self, outline: &Outline, least: Estimate) -> Option<Self> {
        let prices = outline.cx.resolved().prices;
        let mut steps = 0;
        let mut following = Estimate::ZERO;
        let mut freed = Estimate::ZERO;
        let mut spent = 0.0;
        let mut first = self.0.len();
        let mut best = None;
        let mut best_profit = 0.0;
        for (position, node) in outline.nodes().iter().enumerate().rev() {
            following += node.sent_size();
            let first_of_later_nodes = first;
            while let Some((_, gain)) = self.0[..first].last().filter(|(place, _)| place.node == position) {
                first -= 1;
                freed += *gain;
                spent += (*gain * steps).as_f64() * prices.cached;
            }
            let profit = spent - PAYBACK * (following - freed).as_f64() * (prices.input - prices.cached);
            if first < first_of_later_nodes && freed >= least && profit >= best_profit {
                best = Some(first);
                best_profit = profit;
            }
            steps += u64::from(node.role() == Role::Assistant && node.original > outline.cx.state.edited);
        }
        best.map(|first| Self(self.0[first..].to_vec()))
    }

    /// What the provider would read again, uncached.
    pub(super) fn reread(&self, outline: &Outline) -> Estimate {
        self.places().next().map_or(Estimate::ZERO, |first| outline.size_from(first.node) - self.gain())
    }

    fn masked_messages(&self, cx: Context) -> BTreeMap<usize, Message> {
        let nodes = &cx.state.surface;
        let pairing = Pairing::of(nodes);
        let mut masked = BTreeMap::new();
        for places in self.0.chunk_by(|(one, _), (other, _)| one.node == other.node) {
            let position = places[0].0.node;
            let node = &nodes[position];
            let tools: Vec<Part> = node.message().tool_parts().collect();
            let mask = |message: Message, (place, _): &(Place, Estimate)| match &tools[place.part] {
                Part::Call(call) => {
                    message.with_arguments(place.part, &masked_arguments(&call.arguments, node.original))
                }
                result => {
                    let call = pairing.partners(position)[place.part];
                    let call = call.and_then(|call| nodes[call.node].item.tools().get(call.part));
                    // A view of a file may hold the word "error" although the call went well.
                    let shows_file = call.is_some_and(|call| call.files.is_some());
                    let lines = [Some(placeholder(node.original)), digest::failure(result, !shows_file)];
                    with_result(&message, place.part, lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
                }
            };
            masked.insert(position, places.iter().fold(node.message().clone(), mask));
        }
        masked
    }
}

impl Rewriter for Batch {
    fn kind(&self) -> Rewrite {
        Rewrite::Masked
    }

    /// The last masked result also lists the paths that would otherwise be lost.
    fn copies(&self, cx: Context) -> BTreeMap<usize, Item> {
        let nodes = &cx.state.surface;
        let masked = self.masked_messages(cx);
        let staying = nodes.iter().enumerate().map(|(position, node)| masked.get(&position).unwrap_or(node.message()));
        let ledger = Ledger::of(cx, masked.keys().map(|position| &nodes[*position]), staying, BATCH_LEDGER);
        let last_result = self.places().filter(|place| nodes[place.node].role() == Role::Tool).last();
        let mut items = BTreeMap::new();
        for (position, mut message) in masked {
            let holder = last_result.filter(|result| result.node == position && !ledger.paths.is_empty());
            if let Some(holder) = holder {
                let add = |block: &Block| Change::Text(format!("{}\n{}", block.to_plain_text(), ledger.text));
                message = message.edit_blocks(Piece::Tool(holder.part), add);
            }
            let mut item = cx.sizer.edited(&nodes[position].item, message);
            if holder.is_some() {
                item.detail_mut().ledger.extend(ledger.paths.clone());
            }
            items.insert(position, item);
        }
        for place in self.places() {
            let item = items.get_mut(&place.node);
            if let Some(part) = item.and_then(|item| item.detail_mut().tools.get_mut(place.part)) {
                part.masked = true;
            }
        }
        items
    }
}

/// What masking a part would free, if it may be masked and at least half of it would go.
fn gain(outline: &Outline, place: Place) -> Option<Estimate> {
    let state = outline.cx.state;
    let node = &state.surface[place.node];
    let part = node.item.tools().get(place.part)?;
    let has_todos = state.todos.as_ref().is_some_and(|(message, _)| *message == node.original);
    let left = if node.role() == Role::Assistant { ARGUMENTS_LEFT } else { RESULT_LEFT };
    (!part.masked && part.size > left * 2 && !has_todos && !state.is_pinned(node)).then(|| part.size - left)
}

/// Worded as the system's, so that a model does not take it for something to imitate.
fn placeholder(seq: Seq) -> String {
    format!("[Removed by the system: recall_read seq {seq}]")
}

/// `message` with one result's whole content replaced by `text`.
fn with_result(message: &Message, part: usize, text: String) -> Message {
    let mut text = Some(text);
    message.edit_blocks(Piece::Tool(part), |_| text.take().map_or(Change::Drop, Change::Text))
}

/// The arguments with their short fields as they were, so that the call still says what it did.
fn masked_arguments(arguments: &str, seq: Seq) -> Value {
    let mask = |value: Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        if text.chars().nth(SHORT_ARGUMENT).is_none() {
            return value;
        }
        format!("{} {}", text::brief(&text, ARGUMENT_START), placeholder(seq)).into()
    };
    match serde_json::from_str(arguments) {
        Ok(Value::Object(fields)) => fields.into_iter().map(|(key, value)| (key, mask(value))).collect(),
        _ => serde_json::json!({ "arguments": mask(arguments.into()) }),
    }
}
