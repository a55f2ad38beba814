//! The size of each step's request, by kind of message.

use crate::{
    cost::PromptTokens,
    engine::SessionView,
    log::{Event, EventKind, Item, Node, Source},
    model::Seq,
};

/// The parts that a request's size is split into.
pub(super) const KINDS: [&str; 6] = ["fixed", "checkpoint", "user", "injected", "model", "tool"];

type KindSizes = [u64; KINDS.len()];

/// The request that one reply answered.
pub(super) struct StepSize {
    /// The seq of the reply.
    pub(super) seq: Seq,
    /// The provider's count where it gave one, and otherwise the meter's. It is 0 if no request was made.
    pub(super) tokens: u64,
    /// `tokens`, split as [`KINDS`] are.
    pub(super) kinds: KindSizes,
    pub(super) threshold: Option<u64>,
    pub(super) window: Option<u64>,
    cap: u64,
    /// Whether a request was made, and was refused or did not fit.
    is_refused: bool,
    /// The prompt as it was priced. A reply that failed or came with a loaded history has none.
    pub(super) priced: Option<PromptTokens>,
}

impl StepSize {
    pub(super) fn set_priced(&mut self, priced: Option<PromptTokens>) {
        self.priced = priced;
        if priced.is_none() && !self.is_refused {
            (self.tokens, self.kinds) = Default::default();
        }
    }

    pub(super) fn is_over_window(&self) -> bool {
        let tokens = self.priced.map_or(self.tokens, |priced| priced.tokens);
        self.window.is_some_and(|window| tokens.saturating_add(self.cap) > window)
    }
}

/// Follows a log between steps. Its sizes are the messages' own counts, which are not calibrated.
#[derive(Default)]
pub(super) struct StepMeter {
    /// The surface's size by kind, until it is next edited.
    sizes: Option<KindSizes>,
}

impl StepMeter {
    /// Measures the request for a reply that `view` does not have yet.
    pub(super) fn measure(&self, view: &SessionView, reply: &Event, has_failed: bool) -> Option<StepSize> {
        let EventKind::Message { source: Source::Model, usage, answered, .. } = &reply.kind else { return None };
        let status = view.status();
        let tokens =
            usage.as_ref().map(|usage| usage.prompt_tokens).filter(|tokens| *tokens > 0).unwrap_or(status.tokens);
        let (sizes, fixed) = (self.sizes(view), status.fixed_tokens.min(tokens));
        let scale = (tokens - fixed) as f64 / sizes.iter().sum::<u64>().max(1) as f64;
        let mut kinds = sizes.map(|size| (size as f64 * scale).round() as u64);
        kinds[0] = fixed;
        Some(StepSize {
            seq: reply.seq,
            tokens,
            kinds,
            threshold: status.threshold,
            window: status.window,
            cap: status.max_output.unwrap_or_default(),
            is_refused: has_failed && answered.is_some_and(|answered| !answered.stale),
            priced: None,
        })
    }

    /// Counts a message that `view` does not have yet.
    pub(super) fn add(&mut self, view: &SessionView, source: Source, item: &Item) {
        self.sizes = Some(with(self.sizes(view), source, item));
    }

    pub(super) fn forget_sizes(&mut self) {
        self.sizes = None;
    }

    fn sizes(&self, view: &SessionView) -> KindSizes {
        let add = |sizes, node: &Node| with(sizes, node.source, &node.item);
        self.sizes.unwrap_or_else(|| view.surface().iter().fold(KindSizes::default(), add))
    }
}

/// The place of a message's kind in [`KINDS`].
pub(super) fn kind_of(source: Source) -> usize {
    KINDS.iter().position(|kind| *kind == source.name()).unwrap_or(0)
}

fn with(mut sizes: KindSizes, source: Source, item: &Item) -> KindSizes {
    sizes[kind_of(source)] += item.tokens;
    sizes
}
