//! Tokens that a provider counts and that no text shows: in files, hidden thinking and its own blocks.
//!
//! They are charged to the messages that hold those, and go when those go. Otherwise they would be taken
//! for a denser tokenizer, and all other text would seem larger than it is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    log::Node,
    model::{Seq, Tokens},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unseen {
    /// By the seq of the original message.
    charges: BTreeMap<Seq, UnseenCharge>,
    total: Tokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct UnseenCharge {
    tokens: Tokens,
    /// How many of [`hiding_places`] the message had.
    places: u64,
}

/// How many things in a node may cost more than they show.
pub(super) fn hiding_places(node: &Node) -> u64 {
    let load = node.message().load();
    load.media + u64::from(load.has_thinking && !node.thinking_invalid) + u64::from(load.has_opaque)
}

impl Unseen {
    pub(crate) fn total(&self) -> Tokens {
        self.total
    }

    pub(crate) fn of(&self, node: &Node) -> Tokens {
        self.charges.get(&node.original).map_or(Tokens::ZERO, |charge| charge.tokens)
    }

    /// Shares `tokens` among the suspects. A file can hide the most, so where there are files they take all.
    pub(super) fn charge(&mut self, suspects: &[&Node], tokens: Tokens) {
        let files = |node: &Node| node.message().load().files;
        let weight = if suspects.iter().any(|node| files(node) > 0) { files } else { hiding_places };
        let all: u64 = suspects.iter().map(|node| weight(node)).sum();
        for node in suspects.iter().filter(|node| weight(node) > 0) {
            let share = Tokens((tokens * weight(node)).0.div_ceil(all));
            self.charges
                .insert(node.original, UnseenCharge { tokens: self.of(node) + share, places: hiding_places(node) });
        }
        self.add_up();
    }

    /// Scales the charges down to `most` in all, as when a provider stops counting earlier turns' thinking.
    pub(super) fn limit_to(&mut self, most: Tokens) {
        if self.total > most {
            let share = most.as_f64() / self.total.as_f64();
            self.charges
                .values_mut()
                .for_each(|charge| charge.tokens = Tokens((charge.tokens.as_f64() * share) as u64));
            self.add_up();
        }
    }

    /// Takes off the charges for what an edit has removed.
    pub(super) fn follow(&mut self, surface: &[Node]) {
        if self.charges.is_empty() {
            return;
        }
        let left = |node: &Node| {
            let old = self.charges.get(&node.original)?;
            let places = hiding_places(node).min(old.places);
            Some((node.original, UnseenCharge { tokens: old.tokens * places / old.places.max(1), places }))
        };
        self.charges = surface.iter().filter_map(left).collect();
        self.add_up();
    }

    fn add_up(&mut self) {
        self.charges.retain(|_, charge| charge.tokens > Tokens::ZERO);
        self.total = self.charges.values().map(|charge| charge.tokens).sum();
    }
}
