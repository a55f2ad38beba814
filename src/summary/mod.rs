//! Summaries: what a model is asked, and what code writes without one.

pub(crate) mod digest;
mod plan;
mod writing;

pub(crate) use self::{
    plan::{SummaryPlan, as_text},
    writing::{Draft, Next, Writing},
};

/// The tags around a summary in its checkpoint.
pub(crate) const OPEN_TAG: &str = "<compacted-summary>";
pub(crate) const CLOSE_TAG: &str = "</compacted-summary>";
