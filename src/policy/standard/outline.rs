//! The shape of the surface: which results answer which calls, where it can be cut, and what is unread.

use std::{cell::OnceCell, ops::Range};

use crate::{
    log::{Node, ToolPart},
    meter::Context,
    model::Estimate,
    render::pairing::{self, Pairing, Place},
    wire::{Piece, Schemas},
};

/// A call and its result.
pub(super) struct Use {
    pub(super) call: Place,
    pub(super) result: Place,
}

pub(super) struct Outline<'a> {
    pub(super) cx: Context<'a>,
    pub(super) pairing: Pairing,
    cuts: Vec<bool>,
    schemas: OnceCell<Schemas>,
    /// Where the messages that the model has not read begin, along with the calls that they answer.
    pub(super) unread: usize,
}

impl<'a> Outline<'a> {
    pub(super) fn of(cx: Context<'a>) -> Self {
        let surface = &cx.state.surface;
        let pairing = Pairing::of(surface);
        let cuts = pairing::cuts_by_id(cx.state, &pairing);
        let after_reply = surface.latest_reply().map_or(usize::MAX, |reply| reply + 1);
        let last = surface.len().saturating_sub(1);
        let unread = (0..=after_reply.min(last)).rfind(|cut| cuts[*cut]).unwrap_or(0);
        Self { cx, pairing, cuts, schemas: OnceCell::new(), unread }
    }

    pub(super) fn nodes(&self) -> &'a [Node] {
        &self.cx.state.surface
    }

    /// Where the longest balanced tail within `budget` begins. The unread messages are always in it.
    pub(super) fn tail(&self, budget: Estimate) -> usize {
        let mut size = self.size_from(self.unread);
        let within = (0..self.unread).rev().take_while(|position| {
            size += self.cx.meter.full_size(&self.nodes()[*position]);
            size <= budget
        });
        within.filter(|position| self.cuts[*position]).last().unwrap_or(self.unread)
    }

    /// The size of the nodes from `position` to the end.
    pub(super) fn size_from(&self, position: usize) -> Estimate {
        self.nodes()[position..].iter().map(Node::sent_size).sum()
    }

    /// The nodes around `position` that cannot be parted from it.
    pub(super) fn group(&self, position: usize) -> Range<usize> {
        let start = (0..=position).rfind(|cut| self.cuts[*cut]).unwrap_or(0);
        let end = (position + 1..self.nodes().len()).find(|cut| self.cuts[*cut]).unwrap_or(self.nodes().len());
        start..end
    }

    /// What it would add to those that stay, if the node at `position` stayed too.
    pub(super) fn size_to_keep(&self, position: usize, stays: &[bool]) -> Estimate {
        self.group(position).filter(|at| !stays[*at]).map(|at| self.nodes()[at].sent_size()).sum()
    }

    /// What the header's tools require. It is read when it is first needed.
    pub(super) fn schemas(&self) -> &Schemas {
        self.schemas.get_or_init(|| self.cx.state.header.as_ref().map(|header| header.schemas()).unwrap_or_default())
    }

    /// A message that was logged under the `reference` preset has nothing noted of its parts.
    pub(super) fn part(&self, place: Place) -> Option<&'a ToolPart> {
        self.nodes()[place.node].item.tools().get(place.part)
    }

    pub(super) fn part_size(&self, place: Place) -> Estimate {
        self.nodes()[place.node].item.piece_size(Piece::Tool(place.part))
    }
}
