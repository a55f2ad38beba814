//! What a summary takes from the surface, and what stays although it is in the span.

use std::ops::{Range, RangeInclusive};

use serde::Serialize;

use super::{reference, standard::survey::Survey};
use crate::{
    log::{Node, Source, State},
    model::{Error, RangeError, Seq},
    render::pairing::{Pairing, cuts_by_id},
    settings::{Preset, Settings},
};

/// A span smaller than this is not worth a call: a summary too short to be told from a refusal
/// would, with its frame, be about as large.
pub(crate) const LEAST_TOKENS: u64 = 250;
/// About what a checkpoint's preamble and tags take.
const FRAME_TOKENS: u64 = 80;

/// What stays on the surface, after the checkpoint, although it is in the span. Under the
/// `reference` preset nothing does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keep {
    /// The current request, and as much of the working set as there is room for.
    WorkingSet,
    Request,
    /// Only the latest message of the request, and only if no tool result is tied to it.
    LatestWords,
}

/// What a compaction would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Preview {
    /// The positions on the surface that the summary would cover.
    pub range: RangeInclusive<usize>,
    /// The seqs of the nodes that would leave the surface.
    pub take: Vec<Seq>,
    /// The seqs of the nodes that would stay.
    pub keep: Vec<Seq>,
    /// The size of those that would leave, before calibration.
    pub take_tokens: u64,
    /// The size of those that would stay.
    pub keep_tokens: u64,
    /// The tokens that it would save if the summary is of the usual length, a fiftieth of the window.
    pub saved_tokens: u64,
}

impl Preview {
    pub(crate) fn of(state: &State, settings: &Settings, span: &Range<usize>, keep: Keep) -> Self {
        let stays = staying(state, settings, span, keep);
        let nodes = |staying: bool| {
            state.surface.iter().zip(&stays).filter(move |(_, stays)| **stays == staying).map(|(node, _)| node)
        };
        let take_tokens: u64 = nodes(false).map(|node| node.item.tokens).sum();
        Self {
            range: span.start..=span.end - 1,
            take: nodes(false).map(|node| node.seq).collect(),
            keep: nodes(true).map(|node| node.seq).collect(),
            take_tokens,
            keep_tokens: state.surface.tokens() - take_tokens,
            saved_tokens: take_tokens.saturating_sub(usual_checkpoint(state)),
        }
    }
}

pub(crate) fn usual_checkpoint(state: &State) -> u64 {
    FRAME_TOKENS + state.unscale(state.window().unwrap_or(0) / 50)
}

/// The largest balanced span of older history. The reference takes it however small it is.
pub(crate) fn largest(state: &State, settings: &Settings) -> Result<Option<Range<usize>>, Error> {
    Ok(match state.preset() {
        Preset::Reference => reference::select(state, 0)?,
        Preset::Default => Some(0..Survey::of(state).newest).filter(|span| is_worth_a_call(state, settings, span)),
    })
}

pub(crate) fn is_worth_a_call(state: &State, settings: &Settings, span: &Range<usize>) -> bool {
    let stays = staying(state, settings, span, Keep::Request);
    // A span of nothing but injected boilerplate tends to get an empty summary.
    let has_history = leaving(state, &stays).any(|node| node.source != Source::Injected);
    has_history && leaving(state, &stays).map(Node::sent_tokens).sum::<u64>() >= LEAST_TOKENS
}

/// The nodes whose leaving is a gain: a checkpoint is only replaced by another, and a pin is quoted.
pub(crate) fn leaving<'a>(state: &'a State, stays: &'a [bool]) -> impl Iterator<Item = &'a Node> {
    let nodes = state.surface.iter().zip(stays).filter(|(_, stays)| !**stays).map(|(node, _)| node);
    nodes.filter(|node| node.summary.is_none() && !state.is_pinned(node))
}

/// Checks a range that a host has named.
pub(crate) fn checked(state: &State, range: &RangeInclusive<usize>) -> Result<Range<usize>, Error> {
    let (start, end) = (*range.start(), *range.end());
    if start.max(end) >= state.surface.len() {
        return Err(RangeError::OutOfBounds.into());
    }
    if start > end {
        return Err(RangeError::Reversed.into());
    }
    match cuts(state)? {
        cuts if !cuts[start] => Err(RangeError::UnbalancedStart.into()),
        cuts if !cuts[end + 1] => Err(RangeError::UnbalancedEnd.into()),
        _ => Ok(start..end + 1),
    }
}

/// For each node of the surface, whether it would still be there once `span` is summarized.
pub(crate) fn staying(state: &State, settings: &Settings, span: &Range<usize>, keep: Keep) -> Vec<bool> {
    let mut stays: Vec<bool> = (0..state.surface.len()).map(|position| !span.contains(&position)).collect();
    if state.preset() == Preset::Reference {
        return stays;
    }
    let survey = Survey::of(state);
    for position in span.clone().filter(|position| state.is_request(&state.surface[*position])) {
        let node = &state.surface[position];
        let tied = !node.message().result_ids().is_empty();
        match keep {
            Keep::LatestWords => stays[position] = !tied && state.request.last() == Some(&node.original),
            _ if tied => stays[survey.group(position)].fill(true),
            _ => stays[position] = true,
        }
    }
    if keep == Keep::WorkingSet {
        let taken: u64 =
            state.surface.iter().zip(&stays).filter(|(_, stays)| **stays).map(|(node, _)| node.sent_tokens()).sum();
        let room = state
            .estimate_within(state.limit().unwrap_or(u64::MAX))
            .saturating_sub(state.fixed() + taken + 2 * usual_checkpoint(state));
        for used in survey.working_set(span.end, survey.working_budget(&state.policy(settings)).at_most(room)) {
            stays[survey.group(used.call.node)].fill(true);
        }
    }
    stays
}

/// For each position from 0 to the surface's length, whether the cut before it is balanced.
pub(crate) fn cuts(state: &State) -> Result<Vec<bool>, Error> {
    match state.preset() {
        Preset::Reference => cuts_by_count(&state.surface),
        Preset::Default => Ok(cuts_by_id(state, &Pairing::of(&state.surface))),
    }
}

fn cuts_by_count(nodes: &[Node]) -> Result<Vec<bool>, Error> {
    let (mut cuts, mut open) = (vec![true], 0usize);
    for message in nodes.iter().map(Node::message) {
        open = (open + message.call_ids().len()).checked_sub(message.result_ids().len()).ok_or(Error::OrphanResult)?;
        cuts.push(open == 0);
    }
    Ok(cuts)
}
