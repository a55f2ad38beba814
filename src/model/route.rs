//! Where requests go.

use serde::{Deserialize, Serialize};

use super::{Api, ThinkingRule};

/// Unless the route says otherwise, a reply may take one part in this many of the window.
const WINDOW_PER_CAP: u64 = 16;

/// The provider and model of a session's requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The wire form.
    pub api: Api,
    /// The provider's name, as `modelPolicies` and summarizers give it.
    pub provider: String,
    /// The model's name, as sent.
    pub model: String,
    /// The context window in tokens. While it is unknown, only an overflow sets off a compaction.
    pub window: Option<u64>,
    /// The cap on a reply. If unset, it is a sixteenth of the window.
    pub max_output: Option<u64>,
    /// The field that carries the cap, in the chat form.
    pub cap_field: CapField,
    /// The rule to assume for earlier thinking. If unset, it goes by the model's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinking: Option<ThinkingRule>,
}

/// The name of a request's output cap. No one name works with every provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CapField {
    /// `max_tokens`.
    MaxTokens,
    /// `max_completion_tokens`.
    MaxCompletionTokens,
}

impl CapField {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }
}

impl Route {
    /// Sets the context window.
    #[must_use]
    pub fn window(self, tokens: u64) -> Self {
        Self { window: Some(tokens), ..self }
    }

    /// Sets the cap on a reply.
    #[must_use]
    pub fn max_output(self, tokens: u64) -> Self {
        Self { max_output: Some(tokens), ..self }
    }

    /// Sets the field that carries the cap.
    #[must_use]
    pub fn cap_field(self, cap_field: CapField) -> Self {
        Self { cap_field, ..self }
    }

    /// The cap on a reply, in a window that may have turned out smaller than the route says.
    pub(crate) fn cap(&self, window: Option<u64>) -> Option<u64> {
        self.max_output.or(window.map(|window| (window / WINDOW_PER_CAP).max(1)))
    }

    pub(crate) fn same_model(&self, other: &Self) -> bool {
        (&self.provider, &self.model) == (&other.provider, &other.model)
    }
}
