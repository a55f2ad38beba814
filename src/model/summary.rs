//! A summarizer's answer.

use super::{ProviderError, Usage};

/// A complete reply to a summary call.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Its text blocks, without reasoning or tool calls.
    pub blocks: Vec<String>,
    /// What the call used, if the provider said.
    pub usage: Option<Usage>,
}

impl Summary {
    /// A reply of one text.
    pub fn new(text: impl Into<String>) -> Self {
        Self::from_blocks(vec![text.into()])
    }

    /// A reply of several text blocks.
    pub fn from_blocks(blocks: Vec<String>) -> Self {
        Self { blocks, usage: None }
    }

    /// Adds the call's usage.
    #[must_use]
    pub fn with_usage(self, usage: Option<Usage>) -> Self {
        Self { usage, ..self }
    }
}

impl std::fmt::Debug for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Summary").field("blocks", &self.blocks.len()).field("usage", &self.usage).finish()
    }
}

/// Why no usable summary was made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SummaryError {
    /// The reply has no text but white space. It may have had reasoning.
    #[error("the summary is empty")]
    Empty,
    /// The reply stopped at the output cap.
    #[error("the summary was cut off by the output cap")]
    Truncated,
    /// The model refused, a filter stopped it, or the reply is too short to be a summary.
    #[error("the model did not summarize: {0}")]
    Refused(String),
    /// The model called a tool.
    #[error("the model called a tool instead of summarizing")]
    ToolCall,
    /// The checkpoint would be no smaller than what it replaces.
    #[error("the summary is no smaller than what it replaces")]
    NotSmaller,
    /// The connection failed, or the stream ended with no finish reason.
    #[error("the summary call broke off: {0}")]
    Broken(String),
    /// Nothing arrived for too long.
    #[error("the summarizer went silent")]
    Silent,
    /// The summarizer panicked, or its actor was killed.
    #[error("the summarizer crashed")]
    Crashed,
    /// Too many summaries are already waiting for this summarizer.
    #[error("the summarizer's queue is full")]
    QueueFull,
    /// The summarizer's calls keep failing, or it has asked for a long wait, so this one was not made.
    #[error("the summarizer is being left alone after failures")]
    Resting,
    /// The provider answered with an error.
    #[error(transparent)]
    Provider(#[from] ProviderError),
    /// Any other failure, which is not retried.
    #[error("the summarizer failed: {0}")]
    Failed(String),
}

impl SummaryError {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Broken(_) | Self::Silent | Self::Crashed => true,
            Self::Provider(error) => error.retryable,
            _ => false,
        }
    }
}
