//! The calls that a log shows, before they are priced.

use crate::{
    log::Replayed,
    model::{Seq, Tariff, Usage},
};

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub(super) seq: Seq,
    pub(super) time_ms: u64,
    pub(super) tariff: Tariff,
    /// Whether the session's prompts are cached for an hour.
    pub(super) lasts_an_hour: bool,
    pub(super) kind: CallKind,
}

#[derive(Clone, Debug)]
pub(super) enum CallKind {
    Step(Box<StepCall>),
    /// The `usage` of so many `calls` for one summary, which may have failed.
    Summary {
        usage: Usage,
        calls: u64,
    },
    /// A summary that has no usage, or a digest that stands for one.
    UnreportedSummary {
        prompt: u64,
        length: u64,
    },
    /// A call that the agent would have made in any case.
    Other(Usage),
}

/// One step. Its sizes are in the provider's tokens.
#[derive(Clone, Debug, Default)]
pub(super) struct StepCall {
    pub(super) reply: Seq,
    pub(super) reply_tokens: u64,
    /// The prompt through foldlog.
    pub(super) prompt: u64,
    /// The system prompt and tools.
    pub(super) fixed: u64,
    /// If foldlog has edited the history since the step before, the tokens that come before the first edit.
    pub(super) intact: Option<u64>,
    /// The prompt with the whole history, if that is not the same request.
    pub(super) whole: Option<u64>,
    pub(super) window: Option<u64>,
    pub(super) cap: u64,
    /// What the provider reported for the request through foldlog.
    pub(super) reported: Option<Usage>,
    /// What it reported for the agent's own request, which shadow mode sends in its place.
    pub(super) reported_alone: Option<Usage>,
    pub(super) replayed: Replayed,
    /// Whether the client never saw the reply, as with a call of recall.
    pub(super) is_hidden: bool,
}
