//! The notes that foldlog itself logs. None of them changes a request.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::EventKind;
use crate::model::Usage;

/// The data of an [`EventKind::Note`] with one name.
pub(crate) trait Note: Serialize + DeserializeOwned {
    const NAME: &str;

    fn event(&self) -> EventKind {
        EventKind::Note { name: Self::NAME.into(), data: serde_json::json!(self) }
    }

    fn read(event: &EventKind) -> Option<Self> {
        let EventKind::Note { name, data } = event else { return None };
        (name == Self::NAME).then(|| Self::deserialize(data).ok())?
    }
}

/// Why a step got no reply.
#[derive(Serialize, Deserialize)]
pub(crate) struct FailedStep {
    pub(crate) cause: String,
}

impl Note for FailedStep {
    const NAME: &str = "step/failed";
}

/// Where a proxy's session came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SessionOrigin {
    /// The folder that the agent worked in.
    pub project: Option<String>,
    /// The agent's own id for the conversation.
    pub agent_id: Option<String>,
    /// Whether the agent was logged in with a subscription.
    pub is_subscription: bool,
}

impl Note for SessionOrigin {
    const NAME: &str = "session/about";
}

/// What a replay knows of the step whose reply comes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Replayed {
    /// What the provider reported when the step was recorded.
    pub(crate) usage: Option<Usage>,
    pub(crate) is_billed_elsewhere: bool,
    pub(crate) has_failed: bool,
    /// The request's size by a real tokenizer, if the session's preset has none.
    pub(crate) tokens: Option<u64>,
    pub(crate) lacks: Lacks,
}

impl Note for Replayed {
    const NAME: &str = "step/replayed";
}

/// What a recorded reply took from earlier messages that its request no longer has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lacks {
    pub(crate) path: bool,
    /// A long identifier or a hash.
    pub(crate) name: bool,
    /// Most of the lines that an edit quotes. A model can fill in a few.
    pub(crate) lines: bool,
}

impl Lacks {
    pub(crate) fn any(self) -> bool {
        self.path || self.name || self.lines
    }
}
