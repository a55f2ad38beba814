//! Edits and remedies in plain words.

use crate::{
    log::{Remedy, Rewrite, Trigger},
    model::ThinkingRule,
    report::{history::Action, text::thousands},
};

pub(super) fn why(action: Action) -> &'static str {
    match action {
        Action::Rewrite(Rewrite::Masked) => {
            "Old tool results and long call arguments, which the model had already read, were taking room in every request."
        }
        Action::Rewrite(Rewrite::Pruned) => "The pruner cuts the middle out of long tool results when room is short.",
        Action::Rewrite(_) => "The request would not have fitted with these messages whole.",
        Action::Compaction(Trigger::Pressure) => "Pressure: the request was at or near the threshold.",
        Action::Compaction(Trigger::Overflow) => "Overflow: the provider refused a request as too long.",
        Action::Compaction(Trigger::SafePoint) => "Safe point: a piece of work was done, with the window well filled.",
        Action::Compaction(Trigger::Carried) => "The conversation went back, and an earlier summary still held.",
        Action::Compaction(Trigger::Cost) => "Cost: sending old history again and again cost more than summarizing it.",
        Action::Compaction(Trigger::Model) => "The model asked for it.",
        Action::Compaction(_) => "The host or the user asked for it.",
        Action::Undo(_) => "The host or the user undid a compaction.",
    }
}

pub(super) fn remedy(remedy: &Remedy) -> String {
    let n = |number: &u64| thousands(*number);
    match remedy {
        Remedy::Waited => "The step waited for a summary, because its request did not fit.".into(),
        Remedy::Pieces { count, .. } => format!("A span too long for the summarizer was summarized in {count} pieces."),
        Remedy::AskedShorter => "A summary was cut off, and a shorter one was asked for.".into(),
        Remedy::BackedOff { millis, .. } => format!("The summarizer failed, and was left alone for {} ms.", n(millis)),
        Remedy::Digest => "A digest built by code stood in for a model's summary.".into(),
        Remedy::FoldedAll => "The newest messages did not fit even when shortened, and were summarized too.".into(),
        Remedy::CannotHelp { tokens, threshold, .. } => {
            format!("No compaction could bring {} tokens under the threshold of {}.", n(tokens), n(threshold))
        }
        Remedy::WindowLearnt { window, .. } => {
            format!("After an overflow, the window was taken as {} tokens.", n(window))
        }
        Remedy::Recounted { estimate, reported, .. } => {
            format!("The provider counted {} tokens where the meter had {}.", n(reported), n(estimate))
        }
        Remedy::LimitLearnt { measure, limit, .. } => {
            format!("After a refusal, the limit was taken as {} {measure}.", n(limit))
        }
        Remedy::MediaRefused { from, .. } => format!("An image or a file was refused, in message {from} or later."),
        Remedy::ThinkingLearnt { rule: ThinkingRule::Bound, .. } => {
            "The provider refused earlier thinking, which was then left out.".into()
        }
        Remedy::ThinkingLearnt { .. } => "The provider asked for earlier thinking, which was then sent.".into(),
        Remedy::CallsRefused => "Earlier calls were refused with their thinking and without it.".into(),
        Remedy::Retry => "A request that was refused was sent again.".into(),
        Remedy::ServerTruncates { sent, reported, .. } => {
            format!("The server read {} of {} tokens, so it is probably dropping history.", n(reported), n(sent))
        }
        Remedy::Vetoed { overruled: false, .. } => "A hook vetoed a compaction.".into(),
        Remedy::Vetoed { .. } => "A hook's veto was overruled, because the request did not fit.".into(),
        Remedy::HookFailed { reason, .. } => format!("A hook was passed over: {reason}"),
        Remedy::TodosUnreadable => "A todo list could not be read, so the one before it stands.".into(),
        other => format!("{other:?}"),
    }
}
