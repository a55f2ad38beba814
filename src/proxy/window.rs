//! Windows by model, and the room that is kept for a reply.

use super::tuning::{PROMPT_PER_MARGIN, WINDOW_PER_KEPT_CAP, WINDOW_PER_LOWERED_CAP};
use crate::{model::Route, settings::Settings};

/// The beta by which a client asks Claude for a larger window, and that window.
const LONG_CLAUDE: (&str, u64) = ("context-1m", 1_000_000);

/// The window that a model's name and the client's betas suggest. Any other is learnt from the first refusal.
pub(super) fn assumed(settings: &Settings, route: &Route, betas: &str) -> Option<u64> {
    if betas.contains(LONG_CLAUDE.0) { Some(LONG_CLAUDE.1) } else { settings.model(route).window }
}

/// The room to keep for a reply, given the client's cap.
pub(super) fn room(cap: Option<u64>, window: Option<u64>) -> Option<u64> {
    match (cap, window) {
        (Some(cap), Some(window)) if cap > window / WINDOW_PER_KEPT_CAP => {
            Some((window / WINDOW_PER_LOWERED_CAP).max(1))
        }
        _ => cap,
    }
}

/// Whether a prompt of this size leaves room for the client's own cap.
pub(super) fn fits(prompt: u64, cap: u64, window: Option<u64>) -> bool {
    window.is_none_or(|window| (prompt + prompt / PROMPT_PER_MARGIN).saturating_add(cap) <= window)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claude_has_the_window_that_its_client_asks_for() {
        let route = Route::new(crate::model::Api::Anthropic, "anthropic", "claude-haiku-4-5");
        assert_eq!(assumed(&Settings::default(), &route, "a,context-1m-2025-08-07"), Some(1_000_000));
        assert_eq!(assumed(&Settings::default(), &route, ""), Some(200_000));
    }
}
