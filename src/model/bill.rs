//! What a session's calls have cost, in tokens.

use serde::{Deserialize, Serialize};

use super::{Route, Usage};

/// Why a model was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// A step whose reply is in the log.
    Step,
    /// A step that failed or was stopped, and left no reply.
    FailedStep,
    /// The calls for a summary that was committed, with those that had to be made again.
    Compaction,
    /// The calls for a summary that failed or was called off.
    FailedCompaction,
    /// A call that kept the provider's cache from expiring. Only stored logs have it: none is made any more.
    KeepWarm,
    /// A purpose that a later release logged.
    #[serde(other)]
    Unknown,
}

impl Purpose {
    /// The name under which it is serialized, such as `failed_step`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What one or more calls of one model used, for one purpose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Charge {
    /// Why they were made.
    pub purpose: Purpose,
    /// The provider's name. It is empty for a reply that was logged before any header.
    pub provider: String,
    /// The model's name, likewise.
    pub model: String,
    /// What the provider reported.
    pub usage: Usage,
}

impl Charge {
    pub(crate) fn new(purpose: Purpose, route: Option<&Route>, usage: Usage) -> Self {
        let provider = route.map(|route| route.provider.clone()).unwrap_or_default();
        let model = route.map(|route| route.model.clone()).unwrap_or_default();
        Self { purpose, provider, model, usage }
    }

    fn key(&self) -> (Purpose, &str, &str) {
        (self.purpose, &self.provider, &self.model)
    }
}

/// Every call that was paid for, added up by purpose, provider and model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bill(Vec<Charge>);

impl Bill {
    /// One charge for each purpose, provider and model, in that order.
    pub fn charges(&self) -> &[Charge] {
        &self.0
    }

    /// All of them together.
    pub fn total(&self) -> Usage {
        self.0.iter().map(|charge| charge.usage).fold(Usage::default(), Usage::plus)
    }

    pub(crate) fn add(&mut self, charge: Charge) {
        match self.0.binary_search_by(|other| other.key().cmp(&charge.key())) {
            Ok(found) => self.0[found].usage = self.0[found].usage.plus(charge.usage),
            Err(place) => self.0.insert(place, charge),
        }
    }
}
