//! What a header says of a session whose requests are worked out and priced, but never sent.

use serde::{Deserialize, Serialize};

/// Marks a replay's session, or one of a proxy in shadow mode. With no model to ask, a digest stands wherever a
/// summary would have been made, and is priced as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DryRun {
    /// The size of a system prompt and tools that the agent sent, and that its log lacks.
    pub(crate) unlogged_tokens: u64,
    /// Whether the agent had its prompts cached for an hour.
    pub(crate) caches_for_an_hour: bool,
}
