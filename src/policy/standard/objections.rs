//! What a refusal that is not about tokens says of the provider's rules.

use crate::{
    log::{Node, Remedy},
    meter::{Meter, limits},
    model::{Measure, Objection, Role, ThinkingRule, tuning::overflow::*},
};

/// What to log so that the refused request changes. It is nothing if no change could meet the objection.
pub(super) fn lesson(meter: Meter, objection: Objection) -> Option<Remedy> {
    match objection {
        Objection::TooMuch { measure, limit } => limit_lesson(meter, measure, limit),
        Objection::BadMedia => blame_media(meter),
        Objection::BadThinking => bad_thinking(meter),
        Objection::NoThinking => no_thinking(meter),
        Objection::CapUnderBudget => None,
    }
}

fn limit_lesson(meter: Meter, measure: Measure, stated: Option<u64>) -> Option<Remedy> {
    let sent = meter.load();
    let is_over = |measure, limit| sent.get(measure) > limits::usable(measure, limit);
    // A file's data is a string too.
    let is_file = stated.is_some_and(|limit| !is_over(measure, limit) && is_over(Measure::FileBytes, limit));
    let measure = if measure == Measure::TextLength && is_file { Measure::FileBytes } else { measure };
    let pinned = meter.state.surface.iter().filter(|node| meter.state.is_pinned(node));
    let floor = meter.load_with(pinned).get(measure);

    if let Some(limit) = stated.filter(|limit| is_over(measure, *limit)) {
        let can_be_met = floor <= limits::usable(measure, limit);
        return can_be_met.then_some(Remedy::LimitLearnt { measure, limit, stated: true });
    }
    let least = match measure {
        Measure::Bytes => (floor + LEAST_BYTES_FOR_HISTORY).max(LEAST_GUESSED_LENGTH),
        Measure::TextLength => floor.max(LEAST_GUESSED_LENGTH),
        Measure::Images | Measure::Pages | Measure::ImagesAndPages | Measure::FileBytes | Measure::ImageSide => floor,
    };
    let refused = sent.get(measure);
    let share = if meter.state.overflow_retries > RETRIES_BEFORE_GUESSING { LATE_GUESS } else { NEXT_GUESS };
    // As with a window, a guess never takes more than half of the bytes that the history had.
    let halfway = if measure == Measure::Bytes { floor.midpoint(refused) } else { 0 };
    let limit = (refused * share.0 / share.1).max(halfway).max(least);
    // A stated limit that seems to be kept is broken by something that foldlog cannot measure.
    let is_of_media = !matches!(measure, Measure::Bytes | Measure::TextLength);
    let is_unmeasured = stated.is_some() && !matches!(measure, Measure::Bytes | Measure::Images);
    if limit < refused && !is_unmeasured {
        return Some(Remedy::LimitLearnt { measure, limit, stated: false });
    }
    if is_of_media { blame_media(meter) } else { None }
}

/// Suspects the latest message with media, and then twice as many with each further refusal.
fn blame_media(meter: Meter) -> Option<Remedy> {
    let state = meter.state;
    let with_media =
        state.surface.iter().rev().filter(|node| node.message().load().media > 0 && !state.is_pinned(node));
    let from = with_media.take(2usize.saturating_pow(state.overflow_retries)).map(|node| node.original).min()?;
    Some(Remedy::MediaRefused { from })
}

fn bad_thinking(meter: Meter) -> Option<Remedy> {
    let surface = &meter.state.surface;
    let sends_thinking = |node: &Node| {
        node.role() == Role::Assistant && !node.thinking_invalid && node.message().without_thinking() != *node.message()
    };
    let sends_stand_ins = surface.thinking_rule() == ThinkingRule::Required;
    (sends_stand_ins || surface.iter().any(sends_thinking))
        .then_some(Remedy::ThinkingLearnt { rule: ThinkingRule::Bound })
}

fn no_thinking(meter: Meter) -> Option<Remedy> {
    let surface = &meter.state.surface;
    let has_tried_both = meter.calibration.limits.thinking_refusals >= 2;
    if surface.thinking_rule() != ThinkingRule::Required && !has_tried_both {
        return Some(Remedy::ThinkingLearnt { rule: ThinkingRule::Required });
    }
    surface.iter().any(|node| !node.message().call_ids().is_empty()).then_some(Remedy::CallsRefused)
}
