//! What each remedy would free at one step, and what it would cost.

use std::{borrow::Cow, cell::OnceCell, collections::HashSet};

use super::{ladder::SummarizerStatus, mask::Batch, survey::Survey, working_set::Use};
use crate::{
    log::{Node, State},
    model::Role,
    policy::span::{self, Keep},
    settings::{Policy, Settings},
};

/// The figures behind one decision. Sizes are estimates, as the nodes have them.
pub(crate) struct Step<'a> {
    pub(crate) state: &'a State,
    pub(crate) policy: Policy<'a>,
    pub(crate) outlook: SummarizerStatus,
    pub(crate) survey: Survey<'a>,
    pub(crate) window: u64,
    /// What the surface may take, and how far it is over that.
    pub(crate) room: u64,
    pub(crate) need: u64,
    pub(crate) least_batch: u64,
    /// Where the tail begins.
    pub(crate) tail: usize,
    working_set: Vec<Use>,
    /// All that could be masked outside the tail and the working set.
    pub(crate) batch: Batch,
    /// What stays after the usual summary, which spares the tail and the working set.
    usually_stays: OnceCell<Vec<bool>>,
}

impl<'a> Step<'a> {
    pub(crate) fn of(
        state: &'a State,
        settings: &'a Settings,
        outlook: SummarizerStatus,
        window: u64,
        ceiling: u64,
        least_batch: u64,
    ) -> Self {
        let (policy, survey) = (state.policy(settings), Survey::of(state));
        let room = ceiling.saturating_sub(state.fixed());
        let tail = survey.tail(state.unscale(policy.retain(window)).min(room / 2));
        let working_set = survey.working_set(tail, survey.working_budget(&policy));
        let spared: HashSet<_> = working_set.iter().flat_map(|used| [used.call, used.result]).collect();
        let batch = if settings.masking { Batch::before(&survey, tail, &spared) } else { Batch::default() };
        let need = state.need();
        Self {
            state,
            policy,
            outlook,
            survey,
            window: state.unscale(window),
            room,
            need,
            least_batch,
            tail,
            working_set,
            batch,
            usually_stays: OnceCell::new(),
        }
    }

    /// How far the request is over the threshold.
    pub(crate) fn excess(&self) -> u64 {
        self.state.estimate().saturating_sub(self.state.estimate_within(self.state.threshold().unwrap_or(u64::MAX)))
    }

    pub(crate) fn is_crowded_for_good(&self) -> bool {
        let results = self.survey.nodes()[self.survey.newest..].iter().filter(|node| node.role() == Role::Tool);
        results.map(Node::sent_tokens).sum::<u64>() < self.excess()
    }

    /// The batch, and as much of the tail and then of the working set as the request needs to fit.
    pub(crate) fn squeeze(&self) -> Batch {
        if !self.policy.settings.masking {
            return Batch::default();
        }
        let in_tail = Batch::before(&self.survey, self.survey.newest, &HashSet::new());
        let in_tail = in_tail.places().filter(|place| place.node >= self.tail);
        let in_use = self.working_set.iter().rev().flat_map(|used| [used.call, used.result]);
        // The ledger takes back some of what masking frees.
        self.batch.clone().extended(&self.survey, in_use.chain(in_tail), self.need + self.window / 50)
    }

    fn stays(&self, end: usize, keep: Keep) -> Cow<'_, [bool]> {
        let find = || span::staying(self.state, self.policy.settings, &(0..end), keep);
        if (end, keep) == (self.tail, Keep::WorkingSet) {
            self.usually_stays.get_or_init(find).into()
        } else {
            find().into()
        }
    }

    pub(crate) fn leaving_tokens(&self, end: usize, keep: Keep) -> u64 {
        span::leaving(self.state, &self.stays(end, keep)).map(Node::sent_tokens).sum()
    }

    /// About what a summary of all before `end` would free.
    pub(crate) fn frees(&self, end: usize, keep: Keep) -> u64 {
        let earlier: u64 =
            self.survey.nodes()[..end].iter().filter(|node| node.summary.is_some()).map(Node::sent_tokens).sum();
        self.leaving_tokens(end, keep).saturating_sub(span::usual_checkpoint(self.state).saturating_sub(earlier))
    }

    /// What masking would still free among the nodes that a summary leaves.
    pub(crate) fn gain_in_kept(&self) -> u64 {
        let stays = self.stays(self.tail, Keep::WorkingSet);
        self.batch.gain_where(|place| stays[place.node])
    }

    /// Rent or buy again, for what masking leaves of old tool use. Plain conversation is not counted,
    /// so that it is never summarized just to save money.
    pub(crate) fn summary_pays(&self) -> bool {
        let (stays, prices) = (self.stays(self.tail, Keep::WorkingSet), self.policy.prices);
        let tool_use: u64 =
            span::leaving(self.state, &stays).filter(|node| !node.item.tools().is_empty()).map(Node::sent_tokens).sum();
        let residue = tool_use.saturating_sub(self.batch.gain_where(|place| !stays[place.node]));
        let since = self.survey.nodes().first().filter(|node| node.summary.is_some()).map_or(0, |node| node.original);
        let steps = self.survey.nodes().iter().filter(|node| node.role() == Role::Assistant && node.original > since);
        // The session is taken to go on for as long again.
        let rent = residue as f64 * steps.count() as f64 * prices.cached;
        let price =
            self.state.estimate() as f64 * prices.cached + span::usual_checkpoint(self.state) as f64 * prices.output;
        rent >= price
    }
}
