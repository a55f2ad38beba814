//! The room for reasoning in a summary's cap. Providers count a model's reasoning against the cap.

use crate::{
    meter::Context,
    model::{Route, Tokens, catalogue, known, tuning::summary::MOST_REASONING},
};

/// How much a call's cap has beyond the summary's own length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReasoningRoom {
    /// As much again, for a model that is known to reason.
    Usual,
    /// All that is advised, after a reply that the cap cut off.
    More,
    /// None, after a refusal that may have been of so large a cap.
    None,
}

impl ReasoningRoom {
    /// The room beside a summary of at most `length`, from the model of `route`.
    pub(super) fn beside(self, length: Tokens, route: &Route, cx: Context) -> Tokens {
        let own = cx.state.header.as_ref().filter(|header| header.route.model == route.model);
        let budget = own.and_then(|header| header.thinking_budget()).map_or(Tokens::ZERO, Tokens);
        let has_reasoned = || own.is_some() && cx.state.surface.iter().any(|node| node.message().load().has_thinking);
        let wanted = match self {
            Self::Usual if catalogue::find(&route.model).is_some_and(|found| found.model.reasons) || has_reasoned() => {
                length
            }
            Self::Usual | Self::None => Tokens::ZERO,
            Self::More => Tokens(known::REASONING_ROOM).max(length * 2) + budget,
        };
        wanted.min(route.window.map_or(Tokens::MAX, |window| MOST_REASONING.of(Tokens(window)))).max(budget)
    }
}
