//! The arithmetic of the `reference` preset.

pub(crate) mod layout;

use std::ops::Range;

use crate::{log::State, model::Error, settings::Settings};

/// The threshold and the size of the tail, or why pressure cannot be judged.
pub(crate) fn budgets(state: &State, settings: &Settings) -> Result<(u64, u64), Error> {
    if state.lock.is_some() {
        return Err(Error::Busy);
    }
    let (window, threshold) = state.window().zip(state.threshold()).ok_or(Error::NoWindow)?;
    let retain = state.policy(settings).retain(window);
    if retain >= threshold { Err(Error::RetainTooLarge { retain, threshold }) } else { Ok((threshold, retain)) }
}

/// Everything before the shortest balanced tail that reaches `retain`. The last node always stays.
pub(crate) fn select(state: &State, retain: u64) -> Result<Option<Range<usize>>, Error> {
    let mut kept = 0;
    let reached = state.surface.iter().rposition(|node| {
        kept += node.item.tokens;
        kept >= retain
    });
    let Some(tail) = reached.filter(|tail| *tail > 0) else { return Ok(None) };
    let cuts = super::span::cuts(state)?;
    Ok((1..=tail).rfind(|cut| cuts[*cut]).map(|end| 0..end))
}
