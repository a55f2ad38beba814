//! The default preset's numbers that `examples/tune.rs` varies. Their defaults and reasons are in `model::tuning`.

use serde::Deserialize;

use crate::model::tuning::tuned::*;

/// A file may set them under `tuning`, so that a trial needs no build. They may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Tuning {
    pub(crate) payback: f64,
    pub(crate) turn_payback: f64,
    pub(crate) editing_growth: f64,
    pub(crate) busy_editing: f64,
    pub(crate) batch_tokens: u64,
    pub(crate) names_tokens: u64,
    pub(crate) reserved_tokens: u64,
    pub(crate) working_set_room: f64,
    pub(crate) in_use_room: f64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            payback: PAYBACK,
            turn_payback: TURN_PAYBACK,
            editing_growth: EDITING_GROWTH,
            busy_editing: BUSY_EDITING,
            batch_tokens: BATCH_TOKENS,
            names_tokens: NAMES_TOKENS,
            reserved_tokens: RESERVED_TOKENS,
            working_set_room: WORKING_SET_ROOM,
            in_use_room: IN_USE_ROOM,
        }
    }
}
