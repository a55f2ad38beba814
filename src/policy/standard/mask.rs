//! Masking: results that the model is done with give way to placeholders, and its calls lose long arguments.
//!
//! Any edit breaks the provider's cache from that point on, so masking is done in batches.

use std::collections::BTreeMap;

use super::{arguments, outline::Outline, placeholders, thinking};
use crate::{
    log::{Item, Rewrite},
    meter::Context,
    model::{Estimate, Role, hash::FastSet, tuning::mask::*},
    policy::rewrite::Rewriter,
    render::pairing::Place,
};

/// Parts to mask, in the surface's order, and what each would free.
#[derive(Clone, Debug, Default)]
pub(super) struct MaskBatch(Vec<(Place, Estimate)>);

impl MaskBatch {
    /// All that can be masked before `end`, but for `spared`.
    pub(super) fn before(outline: &Outline, end: usize, spared: &FastSet<Place>) -> Self {
        let parts_of =
            |node: usize| (0..outline.nodes()[node].item.tools().len()).map(move |part| Place { node, part });
        let places = (0..end).flat_map(parts_of).filter(|place| !spared.contains(place));
        Self(places.filter_map(|place| Some((place, gain(outline, place)?))).collect())
    }

    pub(super) fn without(&self, spared: &FastSet<Place>) -> Self {
        Self(self.0.iter().filter(|(place, _)| !spared.contains(place)).copied().collect())
    }

    /// Adds `more`, in that order, until `need` is freed or none is left.
    pub(super) fn extended(mut self, outline: &Outline, more: impl Iterator<Item = Place>, need: Estimate) -> Self {
        let mut freed = self.gain();
        let mut taken: FastSet<Place> = self.places().collect();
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
        let prices = outline.cx.tariff();
        let (surface, tuning) = (&outline.cx.state.surface, outline.cx.settings.tuning);
        let payback = if thinking::is_bound(surface) { tuning.turn_payback } else { tuning.payback };
        let mut steps = 0;
        let mut following = Estimate::ZERO;
        let mut freed = Estimate::ZERO;
        let mut spent = 0.0;
        let mut first = self.0.len();
        let mut best = None;
        let mut best_profit = 0.0;
        for (position, node) in outline.nodes().iter().enumerate().rev() {
            following += node.sent_size();
            let voided = thinking::voided(surface, node);
            freed += voided;
            spent += (voided * steps).as_f64() * prices.cached;
            let first_of_later_nodes = first;
            while let Some((_, gain)) = self.0[..first].last().filter(|(place, _)| place.node == position) {
                first -= 1;
                freed += *gain;
                spent += (*gain * steps).as_f64() * prices.cached;
            }
            let profit = spent - payback * (following - freed).as_f64() * prices.rewrite();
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
}

impl Rewriter for MaskBatch {
    fn kind(&self) -> Rewrite {
        Rewrite::Masked
    }

    fn copies(&self, cx: Context) -> BTreeMap<usize, Item> {
        placeholders::copies(&Outline::of(cx), &self.places().collect::<Vec<_>>())
    }
}

/// What masking a part would free, if it may be masked and that is more than it would leave behind.
fn gain(outline: &Outline, place: Place) -> Option<Estimate> {
    let state = outline.cx.state;
    let node = &state.surface[place.node];
    let part = outline.part(place).filter(|part| !part.masked && !state.is_pinned(node))?;
    if node.role() != Role::Assistant {
        return (part.size > RESULT_LEFT * 2).then(|| part.size - RESULT_LEFT);
    }
    let has_todos = state.todos.as_ref().is_some_and(|(message, _)| *message == node.original);
    if has_todos || part.size <= LEAST_ARGUMENTS {
        return None;
    }
    Some(arguments::gain(outline, place)).filter(|gain| *gain > ARGUMENTS_NOTE)
}
