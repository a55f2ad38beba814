//! One look over the surface: what is new, what is in use, and what the model is done with.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    ops::Range,
};

use crate::{
    Node, Role, files,
    log::State,
    message::Piece,
    pairing::{self, Pairing, Place},
    settings::Policy,
};

pub(super) struct Survey<'a> {
    pub(super) state: &'a State,
    pub(super) pairing: Pairing,
    cuts: Vec<bool>,
    /// Where the messages that the model has not read begin, along with the calls that they answer.
    pub(super) newest: usize,
}

/// A call that shows or changes a file, and its result.
pub(super) struct Use {
    pub(super) call: Place,
    pub(super) result: Place,
}

impl<'a> Survey<'a> {
    pub(super) fn of(state: &'a State) -> Self {
        let pairing = Pairing::of(&state.surface);
        let cuts = pairing::cuts_by_id(state, &pairing);
        let unread = state.surface.latest_reply().map_or(usize::MAX, |reply| reply + 1);
        let last = state.surface.len().saturating_sub(1);
        let newest = (0..=unread.min(last)).rfind(|cut| cuts[*cut]).unwrap_or(0);
        Self { state, pairing, cuts, newest }
    }

    pub(super) fn nodes(&self) -> &'a [Node] {
        &self.state.surface
    }

    /// Where the longest balanced tail within `budget` begins. The newest messages are always in it.
    pub(super) fn tail(&self, budget: u64) -> usize {
        let mut tokens = self.tokens(self.newest..self.nodes().len());
        let within = (0..self.newest).rev().take_while(|position| {
            tokens += self.nodes()[*position].sent_tokens();
            tokens <= budget
        });
        within.filter(|position| self.cuts[*position]).last().unwrap_or(self.newest)
    }

    pub(super) fn tokens(&self, range: Range<usize>) -> u64 {
        self.nodes()[range].iter().map(Node::sent_tokens).sum()
    }

    /// The nodes around `position` that cannot be parted from it.
    pub(super) fn group(&self, position: usize) -> Range<usize> {
        let start = (0..=position).rfind(|cut| self.cuts[*cut]).unwrap_or(0);
        start..(position + 1..self.nodes().len()).find(|cut| self.cuts[*cut]).unwrap_or(self.nodes().len())
    }

    pub(super) fn part_tokens(&self, place: Place) -> u64 {
        self.nodes()[place.node].item.piece_tokens(Piece::Tool(place.part))
    }

    /// The most that the working set may take. An agent's files do not grow with its window, so the
    /// setting is a number of tokens; a small window must still leave most of its room to new work.
    pub(super) fn working_budget(&self, policy: &Policy) -> u64 {
        let room =
            self.state.estimate_within(self.state.threshold().unwrap_or(u64::MAX)).saturating_sub(self.state.fixed());
        let budget = self.state.unscale(policy.settings.working_set_tokens).min((room as f64 * tune("WS", 0.4)) as u64);
        if policy.settings.masking { budget } else { 0 }
    }

    /// The views and edits before `end` that the model is likeliest to need again, likeliest first:
    /// those of the files that it touched last, and of those the latest. A repeated view counts once.
    pub(super) fn working_set(&self, end: usize, mut budget: u64) -> Vec<Use> {
        let (mut touched, mut seen, mut uses) = (HashMap::new(), HashSet::new(), Vec::new());
        let replies = self.nodes().iter().enumerate().rev().filter(|(_, node)| node.role() == Role::Assistant);
        for (age, (node, reply)) in replies.enumerate() {
            for (part, (tool, result)) in reply.item.tools().iter().zip(self.pairing.partners(node)).enumerate().rev() {
                let (Some(used), Some(result)) = (&tool.files, *result) else { continue };
                let file_age = used.paths.iter().map(|path| *touched.entry(files::key(path)).or_insert(age)).min();
                let shown =
                    if used.edits { Some(tool) } else { self.nodes()[result.node].item.tools().get(result.part) };
                if seen.insert(used.call) && result.node < end && shown.is_some_and(|part| !part.masked) {
                    let rank = file_age.unwrap_or(age) as f64 + age as f64 * tune("AGE", 0.0);
                    uses.push((rank as u64, Use { call: Place { node, part }, result }));
                }
            }
        }
        uses.sort_by_key(|(rank, used)| (*rank, Reverse(used.call.node)));
        let fits = |used: &Use| {
            let reply = &self.nodes()[used.call.node];
            let around = reply.sent_tokens().saturating_sub(reply.item.tools().iter().map(|part| part.tokens).sum());
            let tokens =
                self.part_tokens(used.call) + self.part_tokens(used.result) + around / reply.item.tools().len() as u64;
            budget.checked_sub(tokens).map(|left| budget = left).is_some()
        };
        uses.into_iter().map(|(_, used)| used).filter(fits).collect()
    }
}

pub(crate) fn tune(name: &str, default: f64) -> f64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
