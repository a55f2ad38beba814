//! The tools through which a model steers compaction and gets back what was folded.

pub(crate) mod answers;
pub(crate) mod copied;
mod folding;
pub(crate) mod model_search;
pub(crate) mod recall;
pub(crate) mod unknown_calls;

use serde::Deserialize;

use crate::{
    model::{Seq, ToolCall},
    wire::ModelTool,
};

/// A call of one of these tools, with its arguments read.
pub(crate) enum Invocation {
    CompactNow,
    ContextStatus,
    Search(SearchArguments),
    Read(ReadArguments),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SearchArguments {
    pub(crate) query: String,
    /// Only calls of a tool whose name has this, and their results.
    pub(crate) tool: Option<String>,
    /// Only calls whose arguments have this, and their results.
    pub(crate) path: Option<String>,
    pub(crate) before: Option<Seq>,
    /// The oldest seq to search. Only the definition in an older session's header has it.
    pub(crate) from: Option<Seq>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReadArguments {
    pub(crate) seq: Seq,
    /// One of the message's calls or results, from 1.
    pub(crate) part: Option<usize>,
    pub(crate) offset: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoArguments {}

impl Invocation {
    /// `None` for another tool's call, and otherwise the call or what to tell the model about it.
    pub(crate) fn of(call: &ToolCall) -> Option<Result<Self, String>> {
        let tool = ModelTool::ALL.iter().find(|tool| tool.name() == call.name)?;
        let json = if matches!(call.arguments.trim(), "" | "null") { "{}" } else { &call.arguments };
        let (read, usage) = match tool {
            ModelTool::CompactNow => {
                (serde_json::from_str(json).map(|NoArguments {}| Self::CompactNow), "no arguments: {}")
            }
            ModelTool::ContextStatus => {
                (serde_json::from_str(json).map(|NoArguments {}| Self::ContextStatus), "no arguments: {}")
            }
            ModelTool::RecallSearch => (
                serde_json::from_str(json).map(Self::Search),
                r#"{"query": "some words"}, and any of "tool", "path" and "before": a seq"#,
            ),
            ModelTool::RecallRead => (
                serde_json::from_str(json).map(Self::Read),
                r#"{"seq": 12}, any "part" that its marker names, and "offset": where a later page starts"#,
            ),
        };
        Some(read.map_err(|error| format!("Wrong arguments: {:.200}. {} takes {usage}.", error.to_string(), call.name)))
    }
}
