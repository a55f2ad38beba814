//! Several decisions that are logged in one transaction.

use super::Engine;
use crate::{
    log::{EventKind, State, TurnOutcome},
    model::Error,
};

/// Events that are not stored yet, and a copy of the engine that has them, for the next decision.
pub(super) struct Batch {
    pub(super) engine: Engine,
    pub(super) events: Vec<EventKind>,
}

impl Batch {
    pub(super) fn new(engine: &Engine) -> Self {
        let mut engine = engine.clone();
        engine.set_client_copy(None);
        Self { engine, events: Vec::new() }
    }

    pub(super) fn state(&self) -> &State {
        self.engine.state()
    }

    pub(super) fn add(&mut self, kinds: Vec<EventKind>) -> Result<(), Error> {
        for event in self.engine.numbered(kinds, 0) {
            self.engine.apply(&event)?;
            self.events.push(event.kind);
        }
        Ok(())
    }

    /// Ends the turn, if one is open.
    pub(super) fn end_turn(&mut self, outcome: TurnOutcome) -> Result<(), Error> {
        self.add(self.state().turn.map(|_| EventKind::TurnEnd { outcome }).into_iter().collect())
    }
}
