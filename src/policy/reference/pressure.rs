//! What the reference does under pressure and after an overflow. A failed move ends either.

use std::{ops::Range, sync::Arc};

use super::Reference;
use crate::{
    log::{State, Trigger},
    meter::Context,
    model::{Error, Estimate, Tokens},
    policy::{
        decision::{Move, Order, Planner, SummarizerStatus, Timing},
        interface::Policy,
        prune::Prune,
        span::Keep,
    },
};

pub(super) fn planner(trigger: Trigger) -> Box<dyn Planner> {
    match trigger {
        Trigger::Overflow => Box::<AfterOverflow>::default(),
        _ => Box::<UnderPressure>::default(),
    }
}

/// Compacts at a safe point. Then, while over the threshold, prunes once and summarizes all but the tail.
#[derive(Default)]
struct UnderPressure {
    tried_safe_point: bool,
    /// The threshold and the size of the tail, once they are known to be usable.
    budgets: Option<(Tokens, Tokens)>,
    pruned: bool,
    summaries: u32,
}

impl Planner for UnderPressure {
    fn next(&mut self, cx: Context, _: SummarizerStatus) -> Move {
        self.decide(cx).unwrap_or_else(Move::Refuse)
    }

    /// Only a safe point's compaction may fail without consequence, and it is the one move before the budgets.
    fn survives(&self, _: &Error) -> bool {
        self.budgets.is_none()
    }
}

impl UnderPressure {
    fn decide(&mut self, cx: Context) -> Result<Move, Error> {
        // After an undo, history is left alone for as long as it can be sent.
        let is_held = cx.state.undone && Reference.has_room(cx.meter);
        if !self.tried_safe_point {
            self.tried_safe_point = true;
            if cx.is_at_safe_point() && !is_held {
                return Ok(Move::CompactAtSafePoint);
            }
        }
        let (threshold, retain) = match self.budgets {
            Some(budgets) => budgets,
            None if is_held => return budgets(cx).map(|_| Move::Send),
            None => *self.budgets.insert(budgets(cx)?),
        };
        if !cx.meter.is_pressed() {
            return Ok(Move::Send);
        }
        if cx.settings.pruner.is_some() && !self.pruned {
            self.pruned = true;
            return Ok(prune_all());
        }
        if self.summaries <= cx.resolved().compaction_retries
            && let Some(span) = span_before_tail(cx.state, Estimate(retain.0))?
        {
            self.summaries = self.summaries.saturating_add(1);
            return Ok(summarize(Trigger::Pressure, span, cx.meter.is_over()));
        }
        match self.summaries {
            0 => Ok(Move::Send),
            _ => Err(Error::StillOver { tokens: cx.meter.tokens().0, threshold: threshold.0 }),
        }
    }
}

/// Prunes, and then summarizes all that it can, whatever the meter says.
#[derive(Default)]
struct AfterOverflow {
    pruned: bool,
    summarized: bool,
}

impl Planner for AfterOverflow {
    fn next(&mut self, cx: Context, _: SummarizerStatus) -> Move {
        if cx.settings.pruner.is_some() && !self.pruned {
            self.pruned = true;
            return prune_all();
        }
        if self.summarized {
            return Move::Send;
        }
        self.summarized = true;
        match Reference.largest_span(cx) {
            Ok(Some(span)) => summarize(Trigger::Overflow, span, true),
            Ok(None) => Move::Send,
            Err(error) => Move::Refuse(error),
        }
    }

    fn survives(&self, _: &Error) -> bool {
        false
    }
}

fn prune_all() -> Move {
    Move::Rewrite(Arc::new(Prune { end: usize::MAX, policy: &Reference }))
}

fn summarize(trigger: Trigger, span: Range<usize>, forced: bool) -> Move {
    Move::Summarize(Order { trigger, span, keep: Keep::UserRequest, forced, digest: false, timing: Timing::Now })
}

/// The threshold and the size of the tail, or why pressure cannot be judged.
fn budgets(cx: Context) -> Result<(Tokens, Tokens), Error> {
    if cx.state.lock.is_some() {
        return Err(Error::Busy);
    }
    let (window, threshold) = cx.meter.window().zip(cx.meter.threshold()).ok_or(Error::NoWindow)?;
    let retain = cx.resolved().retain(window);
    if retain >= threshold {
        return Err(Error::RetainTooLarge { retain: retain.0, threshold: threshold.0 });
    }
    Ok((threshold, retain))
}

/// Everything before the shortest balanced tail that reaches `retain`. The last node always stays.
pub(super) fn span_before_tail(state: &State, retain: Estimate) -> Result<Option<Range<usize>>, Error> {
    let mut kept = Estimate::ZERO;
    let reached = state.surface.iter().rposition(|node| {
        kept += node.item.size();
        kept >= retain
    });
    let Some(tail) = reached.filter(|tail| *tail > 0) else { return Ok(None) };
    let cuts = Reference.cuts(state)?;
    Ok((1..=tail).rfind(|cut| cuts[*cut]).map(|end| 0..end))
}
