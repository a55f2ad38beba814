//! The moves that a policy asks for, and what it is told of the summarizer.

use std::{ops::Range, sync::Arc};

use super::{rewrite::Rewriter, span::Keep};
use crate::{
    log::{Remedy, Trigger},
    meter::Context,
    model::Error,
};

/// Decides what is done before one request. The caller makes each move and asks again, until it is
/// told to send or to give up. That comes after a bounded number of moves.
pub(crate) trait Planner: Send {
    fn next(&mut self, cx: Context, summarizer: SummarizerStatus) -> Move;

    /// Whether to go on after the last move failed in this way.
    fn survives(&self, error: &Error) -> bool;
}

pub(crate) enum Move {
    /// Nothing more is to be done.
    Send,
    /// Give up.
    Refuse(Error),
    /// Log this for the host.
    Tell(Remedy),
    Rewrite(Arc<dyn Rewriter>),
    Summarize(Order),
    /// Commit the background summary, once it is made.
    CommitBackground,
    /// Wait for the compaction that holds the lock.
    AwaitLock,
    /// Compact as the model's `compact_now` tool does.
    CompactAtSafePoint,
}

/// A summary to be made.
#[derive(Debug)]
pub(crate) struct Order {
    pub(crate) trigger: Trigger,
    pub(crate) span: Range<usize>,
    pub(crate) keep: Keep,
    /// Whether the request does not fit without it.
    pub(crate) forced: bool,
    /// Whether the digest is to stand in for the model.
    pub(crate) digest: bool,
    pub(crate) timing: Timing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    /// The step goes on without it.
    Background,
    /// It is made before the step.
    Now,
    /// The same, and the host is told that the step had to wait for a model.
    Blocking,
}

/// What the log cannot tell: how things stand with the summarizer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SummarizerStatus {
    pub(crate) model: Availability,
    pub(crate) background: BackgroundSummary,
    /// Whether a summary that the request does not need is unwelcome just now: the queue is crowded,
    /// a hook has vetoed one, or the last one failed.
    pub(crate) discouraged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Availability {
    /// There is no model, and the digest is the summarizer.
    Absent,
    /// It has failed, and is being left alone.
    Resting,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BackgroundSummary {
    None,
    Running,
    /// It is made, and waits for the next step.
    Ready,
}
