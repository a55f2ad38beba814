//! Why a message or a setting was refused.

use crate::limits::Limit;

/// Why some JSON is not a message or a tool definition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MessageError {
    /// It is not JSON.
    #[error("not valid JSON: {0}")]
    Syntax(String),
    /// It is JSON of a shape that neither API has.
    #[error("{0}")]
    Shape(String),
    /// It is too large or too deeply nested.
    #[error(transparent)]
    Limit(#[from] Limit),
}

impl From<serde_json::Error> for MessageError {
    fn from(error: serde_json::Error) -> Self {
        Self::Syntax(error.to_string())
    }
}

/// Why settings were refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// The file cannot be read, or is not in its format.
    #[error("cannot read the settings: {0}")]
    Unreadable(String),
    /// One setting is wrong.
    #[error("setting `{key}`: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// Its path, such as `modelPolicies[0].retainRatio`.
        key: String,
        /// What is wrong with it.
        reason: String,
    },
}
