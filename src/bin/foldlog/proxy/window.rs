//! Windows by model, and the room that is kept for a reply.

use axum::http::HeaderMap;

use super::tuning::{PROMPT_PER_MARGIN, WINDOW_PER_KEPT_CAP, WINDOW_PER_LOWERED_CAP};

/// The smallest limit on input in each family, by a part of the model's name. The first that fits counts.
const WINDOWS: [(&str, u64); 9] = [
    ("claude", 200_000),
    ("gemini", 1_048_576),
    ("gpt-4.1", 1_047_576),
    ("gpt-4o", 128_000),
    ("gpt-5-chat", 128_000),
    ("gpt-5", 272_000),
    // It takes more, at twice the price.
    ("gpt-6", 272_000),
    ("deepseek", 128_000),
    ("kimi", 128_000),
];

/// The beta by which a client asks Claude for a larger window, and that window.
const LONG_CLAUDE: (&str, u64) = ("context-1m", 1_000_000);

/// The window of any other model is learnt from its first refusal.
pub fn of_model(model: &str, headers: &HeaderMap) -> Option<u64> {
    let mut betas = headers.get_all("anthropic-beta").iter().filter_map(|betas| betas.to_str().ok());
    if betas.any(|betas| betas.contains(LONG_CLAUDE.0)) {
        return Some(LONG_CLAUDE.1);
    }
    let model = model.to_ascii_lowercase();
    WINDOWS.iter().find(|(name, _)| model.contains(name)).map(|(_, window)| *window)
}

/// The room to keep for a reply, given the client's cap.
pub fn room(cap: Option<u64>, window: Option<u64>) -> Option<u64> {
    match (cap, window) {
        (Some(cap), Some(window)) if cap > window / WINDOW_PER_KEPT_CAP => {
            Some((window / WINDOW_PER_LOWERED_CAP).max(1))
        }
        _ => cap,
    }
}

/// Whether a prompt of this size leaves room for the client's own cap.
pub fn fits(prompt: u64, cap: u64, window: Option<u64>) -> bool {
    window.is_none_or(|window| (prompt + prompt / PROMPT_PER_MARGIN).saturating_add(cap) <= window)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claude_has_the_window_that_its_client_asks_for() {
        let beta =
            HeaderMap::from_iter([("anthropic-beta".parse().unwrap(), "a,context-1m-2025-08-07".parse().unwrap())]);
        assert_eq!(of_model("claude-sonnet-4-6", &beta), Some(1_000_000));
        assert_eq!(of_model("claude-sonnet-4-6", &HeaderMap::new()), Some(200_000));
    }
}
