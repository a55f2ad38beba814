//! What to compact and when. Everything here is a function of a state and the settings.

pub(crate) mod prune;
pub(crate) mod reference;
pub(crate) mod rewrite;
pub(crate) mod span;
pub(crate) mod standard;

pub(crate) use self::standard::ledger::Ledger;
use crate::{
    log::State,
    settings::{Policy, Preset, Settings},
};

impl State {
    pub(crate) fn layout(&self) -> crate::render::NewLayout {
        match self.preset() {
            Preset::Default => || Box::<crate::render::Repaired>::default(),
            Preset::Reference => || Box::<reference::layout::Unrepaired>::default(),
        }
    }

    pub(crate) fn sizes(&self) -> crate::render::Sizes {
        crate::render::Sizes { max_output: self.cap(), tokens: self.tokens(), over: self.is_over() }
    }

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
