//! What a header says of a session whose requests a client writes, and a proxy relays.

use serde::{Deserialize, Serialize};

/// Marks such a session. Its messages are sent as the client wrote them, and foldlog's own tools come only with
/// the first fold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Relay {
    /// Whether the provider takes a tool among the messages, which leaves the cache of the opening intact.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) late_tools: bool,
    /// Whether the system prompt has changed with no proof that the conversation is still one person's. A summary
    /// is then made from the messages alone, so that it holds under any prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) prompt_varies: bool,
    /// Whether the route's window is only taken from the model's name. It may then time the economies, and no more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) window_is_assumed: bool,
    /// Whether the user has asked that nothing more be folded for as long as requests fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_paused: bool,
}
