//! The parts of `Settings`, and what is known of each model. Settings have the names that DeepSeek
//! Harness gives them.

mod facts;
mod load;
mod prices;
mod resolved;
mod tools;
mod tuning;
mod validate;
pub(crate) mod values;

pub use self::{facts::ModelFacts, prices::Prices, values::ModelPolicy};
pub(crate) use self::{
    resolved::{ResolvedSettings, Rules},
    tools::ToolKind,
    values::{PRUNE_MARKER, Preset, Pruner, Settings},
};
pub use crate::model::{CapField, LongPrompt, Measure, SettingsError, Tariff, ThinkingRule};
