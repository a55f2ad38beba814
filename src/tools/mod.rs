//! The tools through which a model steers compaction and gets back what was folded.

pub(crate) mod answers;
pub(crate) mod recall;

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
    pub(crate) from: Option<Seq>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReadArguments {
    pub(crate) seq: Seq,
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
                r#"{"query": "some text"}, and "from": a seq to go on from"#,
            ),
            ModelTool::RecallRead => {
                (serde_json::from_str(json).map(Self::Read), r#"{"seq": 12}, and "offset": where a later page starts"#)
            }
        };
        Some(read.map_err(|error| format!("Wrong arguments: {:.200}. {} takes {usage}.", error.to_string(), call.name)))
    }
}
