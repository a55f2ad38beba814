//! What is logged with a message so that it can outlast masking and summaries.

use serde::{Deserialize, Serialize};

use crate::model::{Estimate, Seq};

/// Why a call, a result or a message tells the model how to work, and is not data to work on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Guidance {
    /// References that keep the tools of a search loaded.
    FoundTools,
    /// A question to the user, or what they answered.
    Answer,
    /// A plan that was put to the user.
    Plan,
    /// A skill that was loaded.
    Skill,
    /// A change to one item of the todo list.
    Task,
    /// A kind that a later release has added.
    #[serde(other)]
    Unknown,
}

/// What a checkpoint quotes of the history that it stands for. The next checkpoint takes it over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Quotes {
    /// Oldest first.
    pub(crate) kept: Vec<Quote>,
    /// How many of the user's texts there was no room for.
    pub(crate) left_out: u64,
    /// The seqs of the latest of those.
    pub(crate) latest_left_out: Vec<Seq>,
}

/// One text of one message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Quote {
    pub(crate) seq: Seq,
    pub(crate) speaker: Speaker,
    pub(crate) text: String,
    pub(crate) size: Estimate,
    /// Whether it has lost its middle.
    pub(crate) cut: bool,
    /// Whether the user stopped the work on it.
    #[serde(default)]
    pub(crate) stopped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Speaker {
    User,
    /// The model, in a reply that the user answered in a few words.
    Model,
    /// The user's client, in the user's name.
    #[serde(other)]
    Client,
}

/// A line that requests add to a message for as long as a checkpoint stands before it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Caveat {
    /// The event that has the whole message.
    pub(crate) seq: Seq,
    pub(crate) about: About,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum About {
    /// Its nth result shows a file that was changed later.
    StaleView(usize),
    /// The messages that followed it are in the summary.
    Gap,
}
