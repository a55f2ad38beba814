//! Summaries: what a model is asked, what code writes without one, and the checkpoint that results.

pub(crate) mod checkpoint;
pub(crate) mod digest;
pub(crate) mod prompt;

use crate::{
    meter::Sizer,
    model::{Summary, SummaryError, Usage},
    settings::Preset,
};

/// A refusal is known by its length, because its wording varies with the language and the model.
const LEAST_TOKENS: u64 = 40;

/// A summary and its author, before it is committed.
#[derive(Clone)]
pub(crate) enum Draft {
    Written {
        blocks: Vec<String>,
        provider: String,
        model: String,
        usage: Option<Usage>,
    },
    /// To be built by code from whatever is shadowed.
    Digest,
}

impl Draft {
    pub(crate) fn supplied(text: String) -> Result<Self, SummaryError> {
        if text.trim().is_empty() {
            return Err(SummaryError::Empty);
        }
        Ok(Self::Written { blocks: vec![text], provider: "host".into(), model: "supplied".into(), usage: None })
    }
}

/// Refuses a model's reply that is not a summary.
pub(crate) fn judge(summary: &Summary, sizer: &Sizer) -> Result<(), SummaryError> {
    let text = summary.blocks.concat();
    let text = text.trim();
    if text.is_empty() {
        return Err(SummaryError::Empty);
    }
    let start = &text[..text.floor_char_boundary(1024)];
    if sizer.settings.preset == Preset::Default && sizer.count(start) < LEAST_TOKENS && start.len() == text.len() {
        return Err(SummaryError::Refused(format!("the reply is under {LEAST_TOKENS} tokens")));
    }
    Ok(())
}
