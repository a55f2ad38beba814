//! The definitions of foldlog's own tools.

use serde_json::{Value, json};

use super::{form, tool::Tool};
use crate::model::{Api, json::raw};

/// A tool of foldlog's that a host can offer the model, with [`Header::model_tools`](crate::Header::model_tools).
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ModelTool {
    /// `compact_now`: compacts in mid-turn.
    CompactNow,
    /// `context_status`: reads the meter.
    ContextStatus,
    /// `recall_search`: searches the session's whole log.
    RecallSearch,
    /// `recall_read`: reads a message by its seq.
    RecallRead,
}

impl ModelTool {
    /// Every tool.
    pub const ALL: &[Self] = &[Self::CompactNow, Self::ContextStatus, Self::RecallSearch, Self::RecallRead];
    /// The tools that the default preset's placeholders and checkpoints name.
    pub const RECALL: &[Self] = &[Self::RecallSearch, Self::RecallRead];

    /// The name by which the model calls it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Its definition in one wire form. Every request pays for these, so they are short.
    pub fn definition(self, api: Api) -> Value {
        let text = json!({ "type": "string" });
        let number = json!({ "type": "integer" });
        let object = |properties: Value, required: &str| json!({ "type": "object", "properties": properties, "required": [required] });
        let none = json!({ "type": "object", "properties": {} });
        let (description, schema) = match self {
            Self::CompactNow => (
                "Replace older history with a summary. Use it between steps: early if the next step may not fit, always past 70-80% full. When you complete a todo, call context_status, then this if it is over half full.",
                none,
            ),
            Self::ContextStatus => (
                "How full the context is. Check after finishing a step or completing a todo. Weigh the room left against what the next will cost, and call compact_now if it may not fit.",
                none,
            ),
            Self::RecallSearch => {
                let filters = json!({ "query": text, "tool": text, "path": text, "before": number });
                ("Find words in removed history, newest first.", object(filters, "query"))
            }
            Self::RecallRead => {
                ("Read a removed message.", object(json!({ "seq": number, "part": number, "offset": number }), "seq"))
            }
        };
        let tool = Tool { name: self.name().into(), description: Some(description.into()), schema: raw(&schema) };
        json!(form(api).write_tool(&tool))
    }
}
