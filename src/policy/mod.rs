//! What to compact and when. Everything here is a function of a state and the settings.

pub(crate) mod ladder;
mod ledger;
mod mask;
pub(crate) mod overflow;
pub(crate) mod reference;
pub(crate) mod rewrite;
mod shorten;
pub(crate) mod span;
mod step;
mod survey;
mod working_set;

pub(crate) use self::ledger::Ledger;
use crate::{Preset, Settings, log::State, settings::Policy};

impl State {
    pub(crate) fn policy<'a>(&self, settings: &'a Settings) -> Policy<'a> {
        settings.policy(self.header.as_ref().map(|header| &header.route))
    }

    pub(crate) fn is_pressed(&self) -> bool {
        self.threshold().is_some_and(|threshold| self.tokens() >= threshold)
    }

    /// Whether an undo still stands in the way of automatic compaction.
    pub(crate) fn is_held(&self) -> bool {
        self.held && if self.preset() == Preset::Default { self.fits() } else { !self.is_over() }
    }

    pub(crate) fn safe_point_is_due(&self, settings: &Settings) -> bool {
        let full_enough = |(ratio, window): (f64, u64)| self.tokens() as f64 > window as f64 * ratio;
        self.safe_point && !self.is_held() && settings.safe_point_ratio.zip(self.window()).is_some_and(full_enough)
    }
}
