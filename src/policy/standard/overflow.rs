//! What a provider's refusal says about the window and the count.

use crate::{
    log::{Remedy, State},
    model::ProviderError,
};

/// What to log so that the refused request no longer fits, and the ladder has work to do.
pub(crate) fn lessons(state: &State, error: &ProviderError) -> Vec<Remedy> {
    let (tokens, cap, retries) = (state.tokens(), state.cap().unwrap_or(0), state.overflow_retries);
    let (mut after, mut lessons) = (state.clone(), Vec::new());
    let mut learn = |after: &mut State, lesson: Remedy| {
        after.meter.learn(&lesson);
        lessons.push(lesson);
    };
    let stated = error.limit.filter(|limit| *limit > 0);
    let news = stated.filter(|limit| state.stated_window().is_none_or(|window| *limit < window));
    if let Some(window) = news {
        learn(&mut after, Remedy::WindowLearnt { window, stated: true });
    }
    // Some providers count the cap in, and some only say that the count is over the limit. So this is
    // a lower bound, and it is raised by a quarter each time that it proves too low.
    let at_least = error.requested.into_iter().chain(stated.map(|limit| limit.saturating_add(1))).max();
    let raised = if retries > 0 && stated.is_some() { tokens.saturating_add(tokens / 4) } else { 0 };
    let reported = at_least.unwrap_or(0).saturating_sub(cap).max(raised);
    if reported > tokens && stated.is_none_or(|limit| after.stated_window() == Some(limit)) {
        learn(&mut after, Remedy::Recounted { estimate: state.estimate(), reported });
    }
    // With nothing to go on, try a window that is a quarter smaller, or has half the room if that is more.
    let unexplained = after.fits() && after.cap() == state.cap();
    if unexplained || (retries > 0 && stated.is_none()) || retries > 3 {
        let refused = after.tokens().saturating_add(cap);
        let window = (refused / 4 * 3).max(after.least_window(refused).midpoint(refused));
        if after.window().is_none_or(|current| window < current) {
            learn(&mut after, Remedy::WindowLearnt { window, stated: false });
        }
    }
    lessons
}
