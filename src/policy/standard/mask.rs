//! Masking: results and long arguments that the model is done with give way to placeholders.
//!
//! Any edit breaks the provider's cache from that point on, so masking is done in batches.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::survey::Survey;
use crate::{
    log::{Item, State},
    meter::Sizer,
    model::{Role, Seq, text},
    policy::Ledger,
    render::pairing::Place,
    settings::Prices,
    summary::digest,
    wire::{Change, Message, Part, Piece},
};

/// About what is left of a masked result, and of masked arguments.
const RESULT_LEFT: u64 = 24;
const ARGUMENTS_LEFT: u64 = 64;
/// A string argument up to this many code points is a name or a command, and stays.
const SHORT_ARGUMENT: usize = 160;
/// How many times over the rent must cover the price. What is masked may be wanted again, and the
/// session may end before the saving comes in.
const MARGIN: f64 = 3.0;

/// Parts to mask, in the surface's order, and the tokens that each would free.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch(Vec<(Place, u64)>);

impl Batch {
    /// All that can be masked before `end`, but for `spared`.
    pub(crate) fn before(survey: &Survey, end: usize, spared: &HashSet<Place>) -> Self {
        let places = (0..end)
            .flat_map(|node| (0..survey.nodes()[node].item.tools().len()).map(move |part| Place { node, part }));
        Self(
            places
                .filter(|place| !spared.contains(place))
                .filter_map(|place| Some((place, gain(survey, place)?)))
                .collect(),
        )
    }

    /// Adds `more`, in that order, until `need` tokens are freed or none is left.
    pub(crate) fn extended(mut self, survey: &Survey, more: impl Iterator<Item = Place>, need: u64) -> Self {
        let mut freed = self.gain();
        let mut taken: HashSet<Place> = self.places().collect();
        for (place, gain) in more.filter_map(|place| Some((place, gain(survey, place)?))) {
            if freed < need && taken.insert(place) {
                freed += gain;
                self.0.push((place, gain));
            }
        }
        self.0.sort_by_key(|(place, _)| (place.node, place.part));
        self
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        self.0.iter().map(|(place, _)| *place)
    }

    pub(crate) fn gain(&self) -> u64 {
        self.gain_where(|_| true)
    }

    pub(crate) fn gain_where(&self, counts: impl Fn(Place) -> bool) -> u64 {
        self.0.iter().filter(|(place, _)| counts(*place)).map(|(_, gain)| gain).sum()
    }

    /// Rent or buy. Keeping a part costs a cached read at every step, and masking it costs one
    /// uncached read of all that follows. This is the end of the batch whose rent so far most exceeds
    /// that price, if one does and frees at least `least`.
    pub(crate) fn due(&self, survey: &Survey, prices: Prices, least: u64) -> Option<Self> {
        let (mut steps, mut after, mut freed, mut rent) = (0u64, 0, 0, 0.0);
        let (mut left, mut best) = (self.0.len(), None::<(f64, usize)>);
        for (position, node) in survey.nodes().iter().enumerate().rev() {
            after += node.sent_tokens();
            let before = left;
            while let Some((_, gain)) = self.0[..left].last().filter(|(place, _)| place.node == position) {
                (left, freed, rent) = (left - 1, freed + gain, rent + (gain * steps) as f64 * prices.cached);
            }
            let profit = rent - MARGIN * after.saturating_sub(freed) as f64 * (prices.input - prices.cached);
            if left < before && freed >= least && profit >= best.map_or(0.0, |(profit, _)| profit) {
                best = Some((profit, left));
            }
            steps += u64::from(node.role() == Role::Assistant && node.original > survey.state.edited);
        }
        best.map(|(_, first)| Self(self.0[first..].to_vec()))
    }

    /// What the provider would read again, uncached.
    pub(crate) fn reread(&self, survey: &Survey) -> u64 {
        self.places()
            .next()
            .map_or(0, |first| survey.tokens(first.node..survey.nodes().len()).saturating_sub(self.gain()))
    }

    /// The masked copies, by position. The last placeholder lists the paths that would be lost.
    pub(crate) fn apply(&self, state: &State, sizer: &Sizer) -> BTreeMap<usize, Item> {
        let (nodes, pairing) = (&state.surface, crate::render::pairing::Pairing::of(&state.surface));
        let mut masked: BTreeMap<usize, Message> = BTreeMap::new();
        for places in self.0.chunk_by(|(one, _), (other, _)| one.node == other.node) {
            let position = places[0].0.node;
            let node = &nodes[position];
            let tools: Vec<Part> = node.message().tool_parts().collect();
            let mask = |message: Message, (place, _): &(Place, u64)| match &tools[place.part] {
                Part::Call(call) => {
                    message.with_arguments(place.part, &masked_arguments(&call.arguments, node.original))
                }
                result => {
                    // What a file says about errors is not an error.
                    let call = pairing.partners(position)[place.part]
                        .and_then(|call| nodes[call.node].item.tools().get(call.part));
                    let failure = digest::failure(result, call.is_none_or(|call| call.files.is_none()));
                    with_result(
                        &message,
                        place.part,
                        failure.into_iter().fold(placeholder(node.original), |text, line| text + "\n" + &line),
                    )
                }
            };
            masked.insert(position, places.iter().fold(node.message().clone(), mask));
        }

        let staying = nodes.iter().enumerate().map(|(position, node)| masked.get(&position).unwrap_or(node.message()));
        let ledger =
            Ledger::of(state, masked.keys().map(|position| &nodes[*position]), staying, Ledger::OF_BATCH, sizer);
        let holder = self.places().filter(|place| nodes[place.node].role() == Role::Tool).last();
        let mut items = BTreeMap::new();
        for (position, mut message) in masked {
            let lists = holder.filter(|holder| holder.node == position && !ledger.paths.is_empty());
            if let Some(holder) = lists {
                let add =
                    |block: &crate::wire::Block| Change::Text(format!("{}\n{}", block.to_plain_text(), ledger.text));
                message = message.edit_blocks(Piece::Tool(holder.part), add);
            }
            let mut item = sizer.edited(&nodes[position].item, message);
            item.detail_mut().ledger.extend(lists.iter().flat_map(|_| ledger.paths.clone()));
            items.insert(position, item);
        }
        for place in self.places() {
            if let Some(part) = items.get_mut(&place.node).and_then(|item| item.detail_mut().tools.get_mut(place.part))
            {
                part.masked = true;
            }
        }
        items
    }
}

/// What masking a part would free, if it may be masked and that is worth a placeholder.
fn gain(survey: &Survey, place: Place) -> Option<u64> {
    let (state, node) = (survey.state, &survey.nodes()[place.node]);
    let part = node.item.tools().get(place.part)?;
    let has_todos = state.todos.as_ref().is_some_and(|(message, _)| *message == node.original);
    let left = if node.role() == Role::Assistant { ARGUMENTS_LEFT } else { RESULT_LEFT };
    (!part.masked && part.tokens > 2 * left && !has_todos && !state.is_pinned(node)).then(|| part.tokens - left)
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
        format!("{} {}", text::brief(&text, SHORT_ARGUMENT / 4), placeholder(seq)).into()
    };
    match serde_json::from_str(arguments) {
        Ok(Value::Object(fields)) => fields.into_iter().map(|(key, value)| (key, mask(value))).collect(),
        _ => serde_json::json!({ "arguments": mask(arguments.into()) }),
    }
}
