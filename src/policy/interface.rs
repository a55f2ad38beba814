//! All that the presets do differently.

use std::ops::Range;

use super::{
    decision::{Planner, SummarizerStatus},
    span::Keep,
};
use crate::{
    log::{Item, Remedy, State, Trigger},
    meter::{Context, Counting, Measuring, Meter},
    model::{Error, Estimate, ProviderError, Seq, Tokens},
    render::NewLayout,
};

/// A preset. Where a method takes `stays`, that says for each node whether it outlasts the summary.
pub(crate) trait Policy: Counting + Measuring {
    fn behaviour(&self) -> Behaviour;

    fn layout(&self) -> NewLayout;

    /// Whether a step certainly needs nothing done first. It takes constant time, and may miss a calm step.
    fn is_calm(&self, cx: Context, summarizer: SummarizerStatus) -> bool;

    /// What decides the moves before one step or, for [`Trigger::Overflow`], after one refusal.
    fn planner(&self, trigger: Trigger) -> Box<dyn Planner>;

    /// Whether the request can be sent as it is.
    fn has_room(&self, meter: Meter) -> bool;

    /// What to log about a request that was refused.
    fn learn_from_overflow(&self, cx: Context, error: &ProviderError) -> Vec<Remedy>;

    /// For each position from 0 to the surface's length, whether a cut before it parts no call from its result.
    fn cuts(&self, state: &State) -> Result<Vec<bool>, Error>;

    /// The largest span of older history that a summary may take.
    fn largest_span(&self, cx: Context) -> Result<Option<Range<usize>>, Error>;

    /// For each node of the surface, whether it would still be there once `span` is summarized.
    fn staying(&self, cx: Context, span: &Range<usize>, keep: Keep) -> Vec<bool>;

    /// What a model with this window is asked to write.
    fn instruction(&self, window: Option<Tokens>) -> &'static str;

    /// About what the checkpoint would quote of the nodes that leave.
    fn expected_quotes(&self, cx: Context, stays: &[bool]) -> Estimate;

    /// A summary built by code, of about `budget`.
    fn digest(&self, cx: Context, stays: &[bool], budget: Estimate) -> String;

    /// The message that carries a summary of these text blocks.
    fn checkpoint(&self, cx: Context, stays: &[bool], blocks: &[String]) -> Item;

    /// What the pruner leaves in place of the middle of the result that was logged at `original`.
    fn prune_marker(&self, cx: Context, original: Seq) -> String;
}

/// What the default preset does and the reference does not. It is one flag, with a name for each place that asks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Behaviour {
    /// A step's request fits the window, or the step fails.
    pub(crate) promises_fit: bool,
    /// Calls with no result, and results with no call, are made good when a request is rendered.
    pub(crate) repairs_requests: bool,
    /// A summary call is fitted to the summarizer's window, changed after a failure, and checked for a
    /// refusal. A summarizer that keeps failing is left alone for a while.
    pub(crate) adapts_summaries: bool,
    /// An automatic compaction may be committed although messages arrived while it ran.
    pub(crate) allows_input_while_summarizing: bool,
    /// A reply goes before the user's messages that arrived while it was being written.
    pub(crate) reply_precedes_late_input: bool,
    /// Requests get the cache marks that their form needs, and the host's are kept within the limit.
    pub(crate) plans_caching: bool,
    /// `/compact` takes a focus.
    pub(crate) takes_focus: bool,
    /// Writing a checkpoint reads the whole surface, which is too slow for an async worker.
    pub(crate) checkpoint_is_slow: bool,
}

impl Behaviour {
    pub(super) const fn all(is_on: bool) -> Self {
        Self {
            promises_fit: is_on,
            repairs_requests: is_on,
            adapts_summaries: is_on,
            allows_input_while_summarizing: is_on,
            reply_precedes_late_input: is_on,
            plans_caching: is_on,
            takes_focus: is_on,
            checkpoint_is_slow: is_on,
        }
    }
}
