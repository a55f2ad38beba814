//! The words that all wire forms share.

use serde::{Deserialize, Serialize};

/// The wire form of a conversation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Api {
    /// OpenAI chat completions, and the many servers that copy it.
    #[default]
    OpenAi,
    /// Anthropic messages.
    Anthropic,
    /// OpenAI Responses.
    Responses,
    /// Gemini's `generateContent`.
    Gemini,
    /// A form that a later release stored. Its session can be read, and makes no request.
    #[doc(hidden)]
    #[serde(other)]
    Unknown,
}

/// What a message is on the surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// A `system` or `developer` message.
    System,
    /// A `user` message with no tool result.
    User,
    /// The model's reply.
    Assistant,
    /// A message that holds results of tool calls, whatever its form calls it.
    Tool,
}

/// A call of a tool by the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The id that its result must name.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments as the model wrote them: usually, but not always, a JSON object.
    pub arguments: String,
    /// Whether the tool takes free text, as a custom tool of OpenAI's does, and not JSON.
    pub free_text: bool,
}

impl ToolCall {
    /// A call, for hosts that read replies themselves.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into(), free_text: false }
    }
}
