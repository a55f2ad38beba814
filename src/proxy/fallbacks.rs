//! The ways in which a request can be sent, and which to try after a refusal that is not understood.

use http::StatusCode;

use crate::{model::ProviderError, provider::IN_STREAM};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    /// The client's own bytes.
    AsItCame,
    /// The client's history without its signed thinking, which was signed over folded requests.
    WithoutThinking,
    /// The session's request, with the recall tools among its messages if the provider takes that.
    Folded,
    /// The same with those tools in the list of tools.
    FoldedWithListedTools,
    FoldedWithoutTools,
}

impl Way {
    fn is_folded(self) -> bool {
        !matches!(self, Self::AsItCame | Self::WithoutThinking)
    }

    /// What to try in turn, once a request that was sent this way has had a refusal that the session cannot meet.
    pub(super) fn others(self, refusal: &ProviderError) -> &'static [Self] {
        match (self.is_folded(), refusal.overflow) {
            (true, true) => &[Self::AsItCame],
            (true, false) => {
                &[Self::FoldedWithListedTools, Self::AsItCame, Self::WithoutThinking, Self::FoldedWithoutTools]
            }
            (false, _) if is_understood(refusal) => &[Self::WithoutThinking, Self::Folded],
            (false, _) => &[Self::WithoutThinking],
        }
    }
}

/// What the proxy has learnt of one conversation and its upstream, beyond what the session logs.
#[derive(Clone, Default)]
pub(super) struct Lessons {
    /// The model that they are about.
    pub(super) model: String,
    /// A refusal has stated this window, and the client's cap did not fit it.
    pub(super) stated_window: Option<u64>,
    /// A request of this many bytes was too long as it came, by a refusal or by the count.
    pub(super) too_long: Option<usize>,
    /// Folded requests are refused, and the client's own are not.
    pub(super) refuses_folds: bool,
    pub(super) refuses_late_tools: bool,
    pub(super) refuses_tools: bool,
    /// As in [`Relay`](crate::wire::Relay).
    pub(super) prompt_varies: bool,
}

impl Lessons {
    /// What would be learnt if this way worked after another was refused. `blames_fold` says whether that may have
    /// been for a fold.
    pub(super) fn after(&self, way: Way, blames_fold: bool) -> Self {
        Self {
            refuses_folds: self.refuses_folds || (blames_fold && !way.is_folded()),
            refuses_late_tools: self.refuses_late_tools || way == Way::FoldedWithListedTools,
            refuses_tools: self.refuses_tools || way == Way::FoldedWithoutTools,
            ..self.clone()
        }
    }
}

/// Whether the request is refused for who has sent it.
pub(super) fn is_for_key(refusal: &ProviderError) -> bool {
    refusal.status == StatusCode::UNAUTHORIZED || refusal.status == StatusCode::FORBIDDEN
}

/// Whether the session can learn from it.
pub(super) fn is_understood(refusal: &ProviderError) -> bool {
    refusal.overflow || refusal.objection.is_some()
}

/// Whether the same request, written another way, might succeed at once. Some servers answer a body that their
/// template cannot take with status 500.
pub(super) fn may_be_for_body(refusal: &ProviderError) -> bool {
    match refusal.status {
        IN_STREAM => !refusal.retryable,
        401 | 402 | 403 | 408 | 429 => false,
        400..=500 => !refusal.rate_limited,
        _ => false,
    }
}
