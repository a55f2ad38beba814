//! Finds the window of a server that drops history in silence: its count stops growing while the requests grow.
//!
//! Two other kinds of server report too little, and lose nothing. One gives a fixed share of the true count, and
//! the other counts only what its cache lacked.

use serde::{Deserialize, Serialize};

use crate::model::{Estimate, Tokens, tuning::meter::*};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Plateau {
    /// The largest prompt that the server has reported.
    highest: Tokens,
    /// What was sent and what was reported, if the last report was too low.
    last: Option<(Estimate, Tokens)>,
}

impl Plateau {
    pub(super) fn note_believed(&mut self, reported: Tokens) {
        *self = Self { highest: self.highest.max(reported), last: None };
    }

    /// Notes a report that is too low. Gives the most that the server reads, once two such reports show it.
    pub(super) fn note_too_low(&mut self, sent: Estimate, reported: Tokens) -> Option<Tokens> {
        let Self { highest, last } = *self;
        *self = Self { highest: highest.max(reported), last: Some((sent, reported)) };
        let (sent_before, reported_before) = last?;
        let growth = Tokens((sent - sent_before).0);
        let share_of_growth =
            Tokens((growth.as_f64() * reported_before.as_f64() / sent_before.as_f64().max(1.0)) as u64);
        let is_level = reported < highest + TRUNCATED_GROWTH.of(share_of_growth) && reported + reported >= highest;
        let counts_old_history =
            reported.as_f64() > USUAL_DENSITY * growth.as_f64() || reported.0.is_multiple_of(WINDOW_STEP);
        (growth > LEAST_UNSEEN && is_level && counts_old_history).then_some(self.highest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window that is found while requests grow from 6,000 tokens by 1,500 a step.
    fn found(report: impl Fn(u64) -> u64) -> Option<u64> {
        let mut plateau = Plateau::default();
        (4..40)
            .find_map(|step| plateau.note_too_low(Estimate(1500 * step), Tokens(report(1500 * step))))
            .map(|most| most.0)
    }

    #[test]
    fn only_a_count_that_has_stopped_growing_is_a_window() {
        assert_eq!(found(|_| 4096), Some(4096));
        assert_eq!(found(|sent| 3900 - sent % 700), Some(3500));
        assert_eq!(found(|sent| sent / 3), None);
        assert_eq!(found(|sent| sent / 100), None);
        assert_eq!(found(|_| 1600), None);
    }
}
