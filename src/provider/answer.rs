//! Judges whether a whole reply is a summary.

use crate::{
    model::{Summary, SummaryError},
    wire::{Block, Ending, Part, Reply},
};

/// The set of finish reasons keeps growing, so only a reply that is known to be complete passes.
pub(super) fn summary_in(reply: &Reply) -> Result<Summary, SummaryError> {
    if reply.refused {
        return Err(SummaryError::Refused("it answered with a refusal".into()));
    }
    let ended = format!("it finished with {:?}", reply.finish_reason.as_deref().unwrap_or_default());
    match reply.ending() {
        Ending::Complete if reply.message.call_ids().is_empty() => {}
        // In some forms a reply that calls a tool ends like any other.
        Ending::Complete | Ending::ToolCall => return Err(SummaryError::ToolCall),
        Ending::Truncated => return Err(SummaryError::Truncated),
        Ending::Refused => return Err(SummaryError::Refused(ended)),
        Ending::Broken => return Err(SummaryError::Broken(ended)),
        Ending::Unknown => {
            return Err(SummaryError::Failed(format!("{ended}, which is not known to be a complete reply")));
        }
    }
    let parts = reply.message.parts();
    let mut texts: Vec<_> = parts.iter().flat_map(Part::blocks).filter_map(Block::text).collect();
    if let Some(first) = texts.first_mut() {
        *first = without_inline_reasoning(first);
    }
    let blocks: Vec<_> = texts.into_iter().filter(|text| !text.trim().is_empty()).map(String::from).collect();
    if blocks.is_empty() {
        return Err(SummaryError::Empty);
    }
    Ok(Summary::from_blocks(blocks).with_usage(reply.usage))
}

/// Servers with no reasoning parser leave a model's reasoning at the start of its text.
fn without_inline_reasoning(text: &str) -> &str {
    match text.trim_start().strip_prefix("<think>") {
        Some(rest) => rest.split_once("</think>").map_or("", |(_, text)| text.trim_start()),
        None => text,
    }
}
