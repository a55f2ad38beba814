//! One look over the surface: what is new, and where it can be cut.

use std::ops::Range;

use crate::{
    log::{Node, State},
    render::pairing::{self, Pairing, Place},
    wire::Piece,
};

pub(crate) struct Survey<'a> {
    pub(crate) state: &'a State,
    pub(crate) pairing: Pairing,
    cuts: Vec<bool>,
    /// Where the messages that the model has not read begin, along with the calls that they answer.
    pub(crate) newest: usize,
}

impl<'a> Survey<'a> {
    pub(crate) fn of(state: &'a State) -> Self {
        let pairing = Pairing::of(&state.surface);
        let cuts = pairing::cuts_by_id(state, &pairing);
        let unread = state.surface.latest_reply().map_or(usize::MAX, |reply| reply + 1);
        let last = state.surface.len().saturating_sub(1);
        let newest = (0..=unread.min(last)).rfind(|cut| cuts[*cut]).unwrap_or(0);
        Self { state, pairing, cuts, newest }
    }

    pub(crate) fn nodes(&self) -> &'a [Node] {
        &self.state.surface
    }

    /// Where the longest balanced tail within `budget` begins. The newest messages are always in it.
    pub(crate) fn tail(&self, budget: u64) -> usize {
        let mut tokens = self.tokens(self.newest..self.nodes().len());
        let within = (0..self.newest).rev().take_while(|position| {
            tokens += self.nodes()[*position].sent_tokens();
            tokens <= budget
        });
        within.filter(|position| self.cuts[*position]).last().unwrap_or(self.newest)
    }

    pub(crate) fn tokens(&self, range: Range<usize>) -> u64 {
        self.nodes()[range].iter().map(Node::sent_tokens).sum()
    }

    /// The nodes around `position` that cannot be parted from it.
    pub(crate) fn group(&self, position: usize) -> Range<usize> {
        let start = (0..=position).rfind(|cut| self.cuts[*cut]).unwrap_or(0);
        start..(position + 1..self.nodes().len()).find(|cut| self.cuts[*cut]).unwrap_or(self.nodes().len())
    }

    pub(crate) fn part_tokens(&self, place: Place) -> u64 {
        self.nodes()[place.node].item.piece_tokens(Piece::Tool(place.part))
    }
}
