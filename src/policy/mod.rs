//! What to compact and when. Everything here is a function of a session's state and its settings.
//!
//! A preset is one implementation of [`Policy`], and [`of`] is the only place that chooses between them.

mod decision;
mod interface;
mod prune;
mod reference;
pub(crate) mod rewrite;
pub(crate) mod span;
mod standard;

use std::sync::Arc;

pub(crate) use self::{
    decision::{Availability, BackgroundSummary, Move, Order, Planner, SummarizerStatus, Timing},
    interface::{Behaviour, Policy},
    prune::Prune,
};
use crate::{
    meter::{Sizer, TokenCounter},
    settings::{Preset, Settings},
    wire::Message,
};

pub(crate) fn of(preset: Preset) -> &'static dyn Policy {
    match preset {
        Preset::Default => &standard::Standard,
        Preset::Reference => &reference::Reference,
    }
}

/// A sizer that counts as these settings' preset does, or with the host's own counter.
pub(crate) fn sizer(settings: Arc<Settings>, counter: Option<Arc<dyn TokenCounter>>) -> Sizer {
    let policy = of(settings.preset);
    Sizer::new(settings, policy, counter)
}

impl Preset {
    /// The tokens in a text by this preset's own counter: `o200k_base`, or a quarter of the UTF-16
    /// length for the reference. The first use of `o200k_base` loads it, which takes a moment.
    pub fn count(self, text: &str) -> u64 {
        of(self).count(text)
    }

    /// The tokens in a message by this preset's own counter, before any calibration.
    pub fn measure(self, message: &Message) -> u64 {
        sizer(Settings::preset(self).into(), None).item(message.clone()).tokens
    }
}
