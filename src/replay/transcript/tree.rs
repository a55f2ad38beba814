//! Logs whose records name their parents. A rewind writes nothing: the next record has an earlier parent.

use std::collections::HashMap;

pub(super) enum Parent {
    /// The conversation starts here.
    None,
    Named(String),
    /// The record does not say, so it follows the one before it.
    Previous,
}

/// The parent of each record, by their places in the file.
#[derive(Default)]
pub(super) struct Tree {
    parents: Vec<Option<usize>>,
    places: HashMap<String, usize>,
}

impl Tree {
    pub(super) fn has(&self, id: &str) -> bool {
        self.places.contains_key(id)
    }

    /// Adds the next record. If its parent is not among the earlier ones, the record before it stands in, so
    /// that a gap in the log does not lose all that came before, and no chain can loop.
    pub(super) fn push(&mut self, id: Option<String>, parent: Parent) {
        let place = self.parents.len();
        let previous = place.checked_sub(1);
        self.parents.push(match parent {
            Parent::None => None,
            Parent::Named(id) => self.places.get(&id).copied().or(previous),
            Parent::Previous => previous,
        });
        self.places.extend(id.map(|id| (id, place)));
    }

    pub(super) fn parent(&self, place: usize) -> Option<usize> {
        self.parents[place]
    }

    /// For each record, whether it is `leaf` or one of its ancestors.
    pub(super) fn path_to(&self, leaf: Option<usize>) -> Vec<bool> {
        let mut on_path = vec![false; self.parents.len()];
        for place in std::iter::successors(leaf, |place| self.parent(*place)) {
            on_path[place] = true;
        }
        on_path
    }
}
