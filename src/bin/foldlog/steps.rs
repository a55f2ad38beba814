//! The size of each step's request, and how it stands to the one before and to the whole history.

use std::time::Duration;

use foldlog::{Event, EventKind, Item, Node, Seq, SessionView, Source, Usage};

/// The parts that a request's size is split into.
pub const KINDS: [&str; 6] = ["fixed", "checkpoint", "user", "injected", "model", "tool"];

type Sizes = [u64; KINDS.len()];

/// The request that one reply answered.
#[cfg_attr(test, derive(Default))]
pub struct Step {
    /// The seq of the reply.
    pub seq: Seq,
    /// The provider's count where it gave one, and otherwise the meter's. It is 0 if no request could be made.
    pub tokens: u64,
    /// `tokens`, split as [`KINDS`] are.
    pub kinds: Sizes,
    pub threshold: Option<u64>,
    pub window: Option<u64>,
    pub usage: Option<Usage>,
    /// A reply has no request if that failed, or if it came with a history that was loaded.
    pub had_request: bool,
    /// Whether the client never saw it, as with a call of recall.
    pub is_hidden: bool,
    /// The time since the reply before.
    pub pause: Duration,
    /// The tokens that have come since the step before.
    pub added: u64,
    /// If there was an edit since then, the tokens before the first message that it changed.
    pub unedited: Option<u64>,
    /// How many more tokens the whole history has, as the client holds it.
    pub removed: i64,
}

/// Follows a log between steps. Its sizes are the messages' own counts, which are not calibrated.
#[derive(Default)]
pub struct StepMeter {
    /// The surface's size by kind, until it is next edited.
    sizes: Option<Sizes>,
    latest_message: u64,
    /// What has come since the last step, and the part of it that the client never saw.
    added: u64,
    hidden: u64,
    unedited: Option<u64>,
    replied_ms: Option<u64>,
    /// The last step's `tokens` and `removed`.
    last: Option<(u64, i64)>,
}

impl StepMeter {
    /// Measures the request for a reply that `view` does not have yet.
    pub fn measure(&mut self, view: &SessionView, reply: &Event, has_failed: bool) -> Option<Step> {
        let EventKind::Message { source: Source::Model, usage, answered, .. } = &reply.kind else { return None };
        let status = view.status();
        let usage = usage.as_deref().copied().filter(|usage| usage.prompt_tokens > 0);
        let metered = if has_failed && answered.is_none() { 0 } else { status.tokens };
        let tokens = usage.map_or(metered, |usage| usage.prompt_tokens);

        let (sizes, fixed) = (self.sizes(view), status.fixed_tokens.min(tokens));
        let surface: u64 = sizes.iter().sum();
        let scale = (tokens - fixed) as f64 / surface.max(1) as f64;
        let scaled = |size: u64| (size as f64 * scale).round() as u64;
        let mut kinds = sizes.map(scaled);
        kinds[0] = fixed;
        let replied_ms = self.replied_ms.replace(reply.time_ms).unwrap_or(reply.time_ms);
        let (last_tokens, mut removed) = self.last.unwrap_or((fixed, 0));
        let (added, unedited) = (scaled(self.added), self.unedited.map(|size| fixed.saturating_add(scaled(size))));
        if tokens > 0 {
            // An edit is measured by how far the prompt fell, so that thinking which it voided counts too.
            if unedited.is_some() {
                removed =
                    removed.saturating_add_unsigned(last_tokens.saturating_add(added)).saturating_sub_unsigned(tokens);
            }
            removed = removed.saturating_sub_unsigned(scaled(self.hidden));
            (self.last, self.added, self.hidden, self.unedited) = (Some((tokens, removed)), 0, 0, None);
        }
        Some(Step {
            seq: reply.seq,
            tokens,
            kinds,
            threshold: status.threshold,
            window: status.window,
            usage,
            had_request: answered.is_some() || usage.is_some(),
            is_hidden: false,
            pause: Duration::from_millis(reply.time_ms.saturating_sub(replied_ms)),
            added,
            unedited,
            removed,
        })
    }

    /// Counts a message that `view` does not have yet.
    pub fn add(&mut self, view: &SessionView, source: Source, item: &Item) {
        self.sizes = Some(with(self.sizes(view), source, item));
        self.added += item.tokens;
        self.latest_message = item.tokens;
    }

    /// Notes that the client does not have the latest message.
    pub fn hide_latest(&mut self) {
        self.hidden += self.latest_message;
    }

    /// Notes an edit that left these nodes before it as they were.
    pub fn note_edit(&mut self, before: &[Node]) {
        let size = before.iter().map(|node| node.item.tokens).sum();
        self.unedited = Some(self.unedited.map_or(size, |earlier| earlier.min(size)));
        self.forget_sizes();
    }

    pub fn forget_sizes(&mut self) {
        self.sizes = None;
    }

    fn sizes(&self, view: &SessionView) -> Sizes {
        let add = |sizes, node: &Node| with(sizes, node.source, &node.item);
        self.sizes.unwrap_or_else(|| view.surface().iter().fold(Sizes::default(), add))
    }
}

/// The place of a message's kind in [`KINDS`].
pub fn kind_of(source: Source) -> usize {
    KINDS.iter().position(|kind| *kind == source.name()).unwrap_or(0)
}

fn with(mut sizes: Sizes, source: Source, item: &Item) -> Sizes {
    sizes[kind_of(source)] += item.tokens;
    sizes
}
