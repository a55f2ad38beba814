//! Which parts of a message tell the model how to work.

use crate::{
    log::Guidance,
    model::{
        ToolCall,
        client_text::{self, Kind},
        files::FileUse,
        text::pattern,
    },
    settings::{Settings, ToolKind},
    wire::Block,
};

/// `files` is what the call does with files.
pub(crate) fn of_call(call: &ToolCall, files: Option<&FileUse>, settings: &Settings) -> Option<Guidance> {
    let by_tool = [
        (ToolKind::Question, Guidance::Answer),
        (ToolKind::Plan, Guidance::Plan),
        (ToolKind::Skill, Guidance::Skill),
        (ToolKind::Task, Guidance::Task),
    ];
    let named = by_tool.into_iter().find(|(kind, _)| settings.tool_is(&call.name, *kind));
    let is_skill = |path: &String| pattern!(r"(?i)(?:^|[/\\])SKILL\.md$").is_match(path);
    let reads_skill = files.is_some_and(|files| !files.edits && files.paths.iter().any(is_skill));
    named.map(|(_, guidance)| guidance).or(reads_skill.then_some(Guidance::Skill))
}

pub(crate) fn of_result(blocks: &[Block]) -> Option<Guidance> {
    if blocks.iter().any(loads_tools) {
        return Some(Guidance::FoundTools);
    }
    // A client reports that the user stopped a call, and what they said, as that call's result.
    let stopped = pattern!(
        r"^(?:The user (?:doesn't want to (?:proceed|take this action)|rejected|denied|declined)",
        r"|\[Operation Cancelled\] Reason: User)",
    );
    stopped.is_match(blocks.first()?.text()?).then_some(Guidance::Answer)
}

/// A block of the message's own.
pub(crate) fn of_block(block: &Block) -> Option<Guidance> {
    match block.text() {
        Some(text) => (client_text::kind(text) == Kind::Skill).then_some(Guidance::Skill),
        None => loads_tools(block).then_some(Guidance::FoundTools),
    }
}

/// Whether a provider keeps a tool loaded only while this block is in the request.
pub(crate) fn loads_tools(block: &Block) -> bool {
    let loading = pattern!(r#""type":"(?:tool_reference|tool_search_output|additional_tools)""#);
    matches!(block, Block::Other(json) if loading.is_match(json))
}
