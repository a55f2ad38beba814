//! What each remedy would free at one step, and what it would cost.

use std::{borrow::Cow, cell::OnceCell};

use super::{
    guidance, keep,
    mask::MaskBatch,
    outline::{Outline, Use},
    words,
    working_set::{self, Budget},
};
use crate::{
    log::Node,
    meter::Context,
    model::{Estimate, Role, Tokens, hash::FastSet, tuning::ladder::*},
    policy::span::{self, Keep},
    render::pairing::Place,
};

/// The figures behind one decision.
pub(super) struct Step<'a> {
    pub(super) cx: Context<'a>,
    pub(super) outline: Outline<'a>,
    /// What the surface may take.
    pub(super) room: Estimate,
    /// How far it is over that.
    pub(super) need: Estimate,
    /// Where the tail begins: the latest messages, which masking and summaries spare while they can.
    pub(super) tail: usize,
    working_set: Vec<Use>,
    /// The calls and results that are guidance. They are never masked.
    guidance: FastSet<Place>,
    /// All that could be masked outside the tail and the guidance.
    maskable: MaskBatch,
    /// The part of `maskable` that is not in the working set.
    pub(super) batch: MaskBatch,
    /// What stays after the usual summary, which spares the tail and the working set.
    usually_stays: OnceCell<Vec<bool>>,
}

/// The least that masking must free to be worth breaking the cache.
pub(super) fn least_batch(cx: Context) -> Estimate {
    cx.meter.unscale(LEAST_BATCH.of(cx.window_or_zero()).min(Tokens(cx.settings.tuning.batch_tokens)))
}

impl<'a> Step<'a> {
    pub(super) fn of(outline: Outline<'a>) -> Self {
        let cx = outline.cx;
        let room = cx.room_within(cx.meter.limit());
        let retain = cx.meter.unscale(cx.resolved().retain(cx.window_or_zero()));
        let tail = outline.tail(retain.min(MOST_TAIL.of(room)));
        let working_set = working_set::choose(&outline, tail, Budget::of(cx));
        let guidance: FastSet<_> = guidance::choose(&outline).into_iter().flat_map(|guide| guide.places).collect();
        let maskable =
            if cx.settings.masking { MaskBatch::before(&outline, tail, &guidance) } else { MaskBatch::default() };
        let batch = maskable.without(&working_set.iter().flat_map(|used| [used.call, used.result]).collect());
        Self {
            cx,
            outline,
            room,
            need: cx.meter.need(),
            tail,
            working_set,
            guidance,
            maskable,
            batch,
            usually_stays: OnceCell::new(),
        }
    }

    /// How far the request is over the threshold.
    pub(super) fn excess(&self) -> Estimate {
        let meter = self.cx.meter;
        meter.threshold().map_or(Estimate::ZERO, |threshold| meter.estimate() - meter.estimate_within(threshold))
    }

    /// How far under a limit an edit must get the request, so that the next steps need none.
    pub(super) fn relief(&self) -> Estimate {
        RELIEF.of(least_batch(self.cx))
    }

    /// Whether the request would be over the threshold even without its unread results, which can be
    /// masked at the next step.
    pub(super) fn stays_over_threshold(&self) -> bool {
        let unread = self.outline.nodes()[self.outline.unread..].iter().filter(|node| node.role() == Role::Tool);
        unread.map(Node::sent_size).sum::<Estimate>() < self.excess()
    }

    /// Whether the prompt is long enough for higher prices, and masking would end that for a while.
    pub(super) fn masking_ends_surcharge(&self) -> bool {
        let meter = self.cx.meter;
        let after = meter.scale(meter.estimate() + self.relief() - self.batch.gain());
        self.cx.tariff().surcharge(meter.tokens().0).is_some_and(|long| after.0 <= long.above)
    }

    /// The batch, and as much of the working set and then of the tail as the request needs to fit.
    pub(super) fn batch_to_fit(&self) -> MaskBatch {
        if !self.cx.settings.masking {
            return MaskBatch::default();
        }
        let read = MaskBatch::before(&self.outline, self.outline.unread, &self.guidance);
        let in_tail = read.places().filter(|place| place.node >= self.tail);
        let in_use = self.working_set.iter().rev().flat_map(|used| [used.call, used.result]);
        let in_use = in_use.filter(|place| !self.guidance.contains(place));
        let margin = SQUEEZE_MARGIN.of(self.cx.meter.unscale(self.cx.window_or_zero()));
        self.batch.clone().extended(&self.outline, in_use.chain(in_tail), self.need + margin)
    }

    /// The size of what a summary of all before `end` would take off the surface.
    pub(super) fn leaving(&self, end: usize, keep: Keep) -> Estimate {
        span::freeing(self.cx.state, &self.stays(end, keep)).map(|node| self.cx.meter.full_size(node)).sum()
    }

    /// About what that summary would free: what leaves, less what the checkpoint grows by.
    pub(super) fn frees(&self, end: usize, keep: Keep) -> Estimate {
        let earlier = self.outline.nodes()[..end].iter().filter(|node| node.is_checkpoint()).map(Node::sent_size);
        let stays = self.stays(end, keep);
        let leaving: Estimate = span::freeing(self.cx.state, &stays).map(Node::sent_size).sum();
        leaving - (span::usual_checkpoint(self.cx) + words::expected_size(self.cx, &stays) - earlier.sum())
    }

    /// What masking would still free among the nodes that the usual summary leaves.
    pub(super) fn gain_in_kept(&self) -> Estimate {
        let stays = self.stays(self.tail, Keep::WorkingSet);
        self.batch.gain_where(|place| stays[place.node])
    }

    /// What masking could free among the nodes that the usual summary removes, if it spared no file either.
    pub(super) fn maskable_in_leaving(&self) -> Estimate {
        let stays = self.stays(self.tail, Keep::WorkingSet);
        self.maskable.gain_where(|place| !stays[place.node])
    }

    /// Whether what masking leaves of old tool use has cost, in cached reads, as much as a summary would.
    /// The session is taken to go on for as long again. Plain conversation is not counted, so that it is
    /// never summarized just to save money.
    pub(super) fn summary_pays(&self) -> bool {
        let nodes = self.outline.nodes();
        let prices = self.cx.tariff();
        let stays = self.stays(self.tail, Keep::WorkingSet);
        let tool_use = span::freeing(self.cx.state, &stays).filter(|node| !node.item.tools().is_empty());
        let maskable = self.batch.gain_where(|place| !stays[place.node]);
        let left_by_masking = tool_use.map(Node::sent_size).sum::<Estimate>() - maskable;
        let last_checkpoint = nodes.first().filter(|node| node.is_checkpoint()).map_or(0, |node| node.original);
        let steps = nodes.iter().filter(|node| node.role() == Role::Assistant && node.original > last_checkpoint);
        let spent = left_by_masking.as_f64() * steps.count() as f64 * prices.cached;
        let reading = self.cx.meter.estimate().as_f64() * prices.cached;
        let writing = span::usual_checkpoint(self.cx).as_f64() * prices.output;
        spent >= reading + writing
    }

    fn stays(&self, end: usize, keep: Keep) -> Cow<'_, [bool]> {
        let find = || keep::staying(&self.outline, &(0..end), keep);
        if end == self.tail && keep == Keep::WorkingSet {
            self.usually_stays.get_or_init(find).into()
        } else {
            find().into()
        }
    }
}
