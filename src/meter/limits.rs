//! The limits that refusals have shown besides the window, and how a request stands to them.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::Meter;
use crate::{
    log::{Node, Remedy},
    model::{Measure, Seq, Tokens, tuning::meter::*},
    wire::Load,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limits {
    stated: BTreeMap<Measure, u64>,
    guessed: BTreeMap<Measure, LimitGuess>,
    /// How many guesses have run out.
    expired_guesses: u32,
    /// The messages whose images and files were refused, until a request is accepted.
    refused_media: Range<Seq>,
    /// Calls before this were refused with their thinking and without it. The same holds.
    refused_calls: Seq,
    /// How often thinking has been refused since a request was accepted.
    pub(crate) thinking_refusals: u32,
    /// How often the request has been refused for anything but its tokens, likewise.
    #[serde(default)]
    pub(crate) objections: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct LimitGuess {
    limit: u64,
    /// How many requests have been accepted under it.
    replies: u32,
}

impl Limits {
    /// `next` is the seq of the next message.
    pub(super) fn learn(&mut self, remedy: &Remedy, next: Seq) {
        match *remedy {
            Remedy::LimitLearnt { measure, limit, stated: true } => {
                self.stated.insert(measure, limit);
            }
            Remedy::LimitLearnt { measure, limit, stated: false } => {
                self.guessed.insert(measure, LimitGuess { limit, replies: 0 });
            }
            Remedy::MediaRefused { from } => self.refused_media = from..next,
            Remedy::CallsRefused => self.refused_calls = next,
            Remedy::ThinkingLearnt { .. } => self.thinking_refusals = self.thinking_refusals.saturating_add(1),
            _ => return,
        }
        self.objections = self.objections.saturating_add(1);
    }

    /// A guess may have come from a passing fault, so it expires as a guess at the window does.
    pub(super) fn note_reply(&mut self) {
        let lifetime = guess_lifetime(self.expired_guesses);
        self.guessed.values_mut().for_each(|guess| guess.replies += 1);
        let before = self.guessed.len();
        self.guessed.retain(|_, guess| guess.replies < lifetime);
        self.expired_guesses = self.expired_guesses.saturating_add(u32::from(self.guessed.len() < before));
        self.forget_refusals();
    }

    pub(super) fn end_turn(&mut self) {
        self.guessed.retain(|_, guess| guess.replies > 0);
        self.forget_refusals();
    }

    /// Each limit, less the room for what a body has around its messages.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Measure, u64)> {
        let guessed = self.guessed.iter().map(|(measure, guess)| (*measure, guess.limit));
        let all = self.stated.iter().map(|(measure, limit)| (*measure, *limit)).chain(guessed);
        all.map(|(measure, limit)| (measure, usable(measure, limit)))
    }

    pub(crate) fn refuses_media_of(&self, node: &Node) -> bool {
        self.refused_media.contains(&node.original) && node.message().has_media()
    }

    fn forget_refusals(&mut self) {
        self.refused_media = 0..0;
        self.refused_calls = 0;
        self.thinking_refusals = 0;
        self.objections = 0;
    }
}

/// How many replies a guess lasts, after this many have run out.
pub(super) fn guess_lifetime(expired_guesses: u32) -> u32 {
    GUESS_REPLIES * GUESS_GROWTH.pow(expired_guesses.min(MOST_GUESS_GROWTHS))
}

/// How much of a limit the header and the messages may take.
pub(crate) fn usable(measure: Measure, limit: u64) -> u64 {
    if measure == Measure::Bytes { limit - BYTES_MARGIN.of(limit) } else { limit }
}

/// These go through the surface, but only once a refusal has shown a limit.
impl Meter<'_> {
    /// The whole request.
    pub(crate) fn load(self) -> Load {
        self.load_with(self.state.surface.iter())
    }

    /// A request with only these nodes.
    pub(crate) fn load_with<'n>(self, nodes: impl Iterator<Item = &'n Node>) -> Load {
        let header = self.state.header.as_ref().map_or(0, |header| header.bytes());
        let pins = self.state.pins.iter().filter(|pin| pin.quoted).map(|pin| pin.item.message.load());
        let as_sent = |node: &Node| match node.message().load() {
            load if node.thinking_invalid => load.without_thinking(),
            load => load,
        };
        pins.chain(nodes.map(as_sent)).chain([Load::of_bytes(header)]).sum()
    }

    /// Whether the request is over a limit other than the window, or has media that were refused.
    pub(crate) fn is_overloaded(self) -> bool {
        let limits = &self.calibration.limits;
        let has_refused_media = || self.state.surface.iter().any(|node| limits.refuses_media_of(node));
        limits.iter().any(|(measure, limit)| self.load().get(measure) > limit)
            || (!limits.refused_media.is_empty() && has_refused_media())
    }

    /// Whether it has calls that the provider takes neither with their thinking nor without.
    pub(crate) fn has_refused_calls(self) -> bool {
        let before = self.calibration.limits.refused_calls;
        let is_refused = |node: &Node| node.original < before && !node.message().call_ids().is_empty();
        before > 0 && self.state.surface.iter().any(is_refused)
    }

    /// The prompt at which text like the session's fills the limit on bytes. With that for a limit,
    /// the remedies for a full window serve for bytes too.
    pub(super) fn tokens_within_bytes(self) -> Option<Tokens> {
        self.state.surface.first()?;
        let limits = self.calibration.limits.iter();
        let limit = limits.filter(|(measure, _)| *measure == Measure::Bytes).map(|(_, limit)| limit).min()?;
        let all = self.load();
        let fixed = self.load_with([].into_iter());
        let media = all.media_bytes - fixed.media_bytes;
        let text = (all.bytes - fixed.bytes).saturating_sub(media).max(1);
        // Old media go as soon as they are in the way, so they are no cause for pressure before that.
        let taken = if all.bytes > limit { fixed.bytes + media } else { fixed.bytes };
        let surface = self.scale(self.surface());
        let within = surface.as_f64() * limit.saturating_sub(taken) as f64 / text as f64;
        // Usage below the estimate counts only until the next edit, so the limit must not rest on it.
        let prompt = self.tokens().max(self.tokens_after_edit(self.estimate()));
        Some(prompt - surface + Tokens(within as u64))
    }
}
