//! The default preset.

pub(crate) mod ladder;
pub(crate) mod ledger;
pub(crate) mod mask;
pub(crate) mod overflow;
pub(crate) mod shorten;
pub(crate) mod step;
pub(crate) mod survey;
pub(crate) mod working_set;
