//! Summaries: what a model is asked, and what code writes without one.

pub(crate) mod digest;
pub(crate) mod failure;
mod instruction;
mod plan;
mod room;
mod writing;

pub(crate) use self::{
    instruction::instruction,
    plan::{SummaryPlan, as_text},
    room::ReasoningRoom,
    writing::{Draft, Next, Writing},
};

/// The tags around a summary in its checkpoint.
pub(crate) const OPEN_TAG: &str = "<compacted-summary>";
pub(crate) const CLOSE_TAG: &str = "</compacted-summary>";
