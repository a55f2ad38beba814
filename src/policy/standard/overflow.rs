//! What a provider's refusal says about the window and the count.

use crate::{
    log::Remedy,
    meter::{Calibration, Meter},
    model::{ProviderError, Tokens, tuning::overflow::*},
};

/// What to log so that the refused request no longer fits, and the ladder has work to do.
pub(super) fn lessons(before: Meter, error: &ProviderError) -> Vec<Remedy> {
    let mut learnt = Learnt { before, calibration: before.calibration.clone(), lessons: Vec::new() };
    let tokens = before.tokens();
    // A cap that only follows from an assumed window was no part of the request.
    let own_cap = before.state.route().and_then(|route| route.max_output).map(Tokens);
    let cap = if before.window_binds() { before.cap() } else { own_cap }.unwrap_or_default();
    // A refusal for something else does not show that the count is too low.
    let retries = before.state.overflow_retries.saturating_sub(before.calibration.limits.objections);

    let mut stated = error.limit.filter(|limit| *limit > 0).map(Tokens);
    let mut requested = error.requested.map(Tokens);
    if error.is_of_input {
        stated = stated.map(|limit| window_around(limit, before));
        requested = requested.map(|prompt| prompt + cap);
    }
    if let Some(window) = stated.filter(|limit| before.stated_window().is_none_or(|known| *limit < known)) {
        learnt.add(Remedy::WindowLearnt { window: window.0, stated: true });
    }

    // Some providers count the cap in, and some only say that the count is over the limit. So this is
    // a lower bound of their count, and it is raised each time that it proves too low.
    let with_cap = requested.into_iter().chain(stated.map(|limit| limit + Tokens(1))).max();
    let mut reported = with_cap.unwrap_or_default() - cap;
    // With no figures, a file that has just come in is a likelier cause than a wrong window.
    if with_cap.is_none()
        && let Some(window) = before.window()
        && before.calibration.has_unmeasured_file(before.state)
    {
        reported = window;
    }
    if retries > 0 && stated.is_some() {
        reported = reported.max(raised(tokens, learnt.meter()));
    }
    if reported > tokens && stated.is_none_or(|limit| learnt.meter().stated_window() == Some(limit)) {
        learnt.add(Remedy::Recounted { estimate: before.estimate().0, reported: reported.0 });
    }

    let after = learnt.meter();
    let unexplained = after.fits() && after.cap() == before.cap();
    if unexplained || (retries > 0 && stated.is_none()) || retries > RETRIES_BEFORE_GUESSING {
        // A guess never takes more than half of the room that the conversation had.
        let refused = after.tokens() + cap;
        // A route's own cap does not shrink with the window, so a first guess takes its share of the prompt alone.
        let share = match retries {
            0 if own_cap.is_some() => NEXT_GUESS.of(after.tokens()) + cap,
            _ if retries > RETRIES_BEFORE_GUESSING && stated.is_none() => LATE_GUESS.of(refused),
            _ => NEXT_GUESS.of(refused),
        };
        let window = share.max(Tokens(after.least_window(refused).0.midpoint(refused.0)));
        if !after.window_binds() || after.window().is_none_or(|current| window < current) {
            learnt.add(Remedy::WindowLearnt { window: window.0, stated: false });
        }
    }
    learnt.lessons
}

/// A higher guess at a count that has proved too low. It scales what is never compacted too,
/// so it stops where that would take half of the conversation's room.
fn raised(tokens: Tokens, meter: Meter) -> Tokens {
    let floor = meter.scale(meter.floor()).max(Tokens(1));
    let halfway = floor.0.midpoint(meter.limit().unwrap_or(Tokens::MAX).0);
    let most = Tokens((tokens.as_f64() * halfway as f64 / floor.as_f64()) as u64);
    (tokens + RECOUNT_RAISE.of(tokens)).min(most)
}

/// The window that holds a prompt of `limit` beside the cap, which may itself be a share of the window.
fn window_around(limit: Tokens, meter: Meter) -> Tokens {
    let cap =
        |window: Tokens| meter.state.route().and_then(|route| route.cap(Some(window.0))).map_or(Tokens::ZERO, Tokens);
    limit + cap(limit + cap(limit))
}

/// The lessons so far, and the calibration as it will be once they are logged.
struct Learnt<'a> {
    before: Meter<'a>,
    calibration: Calibration,
    lessons: Vec<Remedy>,
}

impl Learnt<'_> {
    fn add(&mut self, lesson: Remedy) {
        self.calibration.learn(&lesson, self.before.state);
        self.lessons.push(lesson);
    }

    fn meter(&self) -> Meter<'_> {
        Meter { calibration: &self.calibration, ..self.before }
    }
}
