//! What a summary takes from the surface, and what stays although it is in the span.

use std::ops::{Range, RangeInclusive};

use serde::Serialize;

use crate::{
    log::{Node, Source, State},
    meter::Context,
    model::{
        Error, Estimate, RangeError, Seq, Tokens,
        tuning::{summary::*, words::MARKUP},
    },
};

/// What a policy is asked to leave on the surface, after the checkpoint, although it is in the span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keep {
    /// The user's current request, and as much of the working set as there is room for.
    WorkingSet,
    /// The user's current request.
    UserRequest,
    /// Only the latest message of that, and only if no tool result is tied to it.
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
    /// The tokens that it would save if the summary is as long as the last one, or as is asked for.
    pub saved_tokens: u64,
}

impl Preview {
    pub(crate) fn of(cx: Context, span: &Range<usize>, stays: &[bool], quotes: Estimate) -> Self {
        let taken: Estimate = shadowed(cx.state, stays).map(|node| node.item.size()).sum();
        Self {
            range: span.start..=span.end - 1,
            take: shadowed(cx.state, stays).map(|node| node.seq).collect(),
            keep: kept(cx.state, stays).map(|node| node.seq).collect(),
            take_tokens: taken.0,
            keep_tokens: (cx.state.surface.size() - taken).0,
            saved_tokens: (taken - usual_checkpoint(cx) - quotes).0,
        }
    }
}

/// The size that the next checkpoint is expected to have without its quotes: that of the last one that a model wrote
/// or, before there is one, about a token for each word that the model will be allowed.
pub(super) fn usual_checkpoint(cx: Context) -> Estimate {
    // A checkpoint is nearly always the first node.
    let first = cx.state.surface.first();
    let written = first.filter(|node| node.summary.as_ref().is_some_and(|summary| !summary.digest));
    let cap = Tokens(cx.resolved().max_tokens).min(MOST_WINDOW.of(cx.meter.window().unwrap_or(Tokens::MAX)));
    let quoted =
        |node: &Node| node.item.quotes().iter().flat_map(|quotes| &quotes.kept).map(|quote| quote.size + MARKUP).sum();
    written.map_or(CHECKPOINT_FRAME + cx.meter.unscale(cap / CAP_PER_WORD), |node| node.item.size() - quoted(node))
}

/// For each node of the surface, whether it is outside `span`.
pub(super) fn outside(state: &State, span: &Range<usize>) -> Vec<bool> {
    (0..state.surface.len()).map(|position| !span.contains(&position)).collect()
}

/// The nodes that leave the surface.
pub(crate) fn shadowed<'a>(state: &'a State, stays: &'a [bool]) -> impl DoubleEndedIterator<Item = &'a Node> {
    state.surface.iter().zip(stays).filter(|(_, stays)| !**stays).map(|(node, _)| node)
}

/// The nodes that stay on it.
pub(super) fn kept<'a>(state: &'a State, stays: &'a [bool]) -> impl Iterator<Item = &'a Node> {
    state.surface.iter().zip(stays).filter(|(_, stays)| **stays).map(|(node, _)| node)
}

/// The nodes whose leaving frees room: a checkpoint is only replaced by another, and a pin is quoted.
pub(super) fn freeing<'a>(state: &'a State, stays: &'a [bool]) -> impl Iterator<Item = &'a Node> {
    shadowed(state, stays).filter(|node| !node.is_checkpoint() && !state.is_pinned(node))
}

pub(crate) fn is_worth_a_call(state: &State, stays: &[bool]) -> bool {
    // A span of nothing but injected boilerplate tends to get an empty summary.
    let has_history = freeing(state, stays).any(|node| node.source != Source::Injected);
    has_history && freeing(state, stays).map(Node::sent_size).sum::<Estimate>() >= LEAST_SPAN
}

/// Checks a range that a host has named.
pub(crate) fn checked(
    state: &State,
    range: &RangeInclusive<usize>,
    cuts: impl FnOnce() -> Result<Vec<bool>, Error>,
) -> Result<Range<usize>, Error> {
    let (start, end) = (*range.start(), *range.end());
    if start.max(end) >= state.surface.len() {
        return Err(RangeError::OutOfBounds.into());
    }
    if start > end {
        return Err(RangeError::Reversed.into());
    }
    match cuts()? {
        cuts if !cuts[start] => Err(RangeError::UnbalancedStart.into()),
        cuts if !cuts[end + 1] => Err(RangeError::UnbalancedEnd.into()),
        _ => Ok(start..end + 1),
    }
}
