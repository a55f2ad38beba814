//! What a user has asked of a conversation: its pins, and a pause in folding.
//!
//! A conversation may move to a new session, as after the client's own compaction, and these go with it.

use std::sync::{Arc, Mutex};

use crate::{actors::Session, engine::SessionView, model::Error};

pub(super) type SharedSteering = Arc<Mutex<Steering>>;

#[derive(Clone, Default)]
pub(super) struct Steering {
    /// `None` until a user has pinned a text, so that the pins of a host's own hooks are left alone.
    pub(super) pins: Option<Vec<String>>,
    pub(super) is_paused: bool,
}

impl Steering {
    /// What a stored session was last asked.
    pub(super) fn of(view: &SessionView) -> Self {
        let pins: Vec<_> = view.pinned_texts().map(|(_, text)| text).collect();
        let is_paused = view.state().relay().is_some_and(|relay| relay.is_paused);
        Self { pins: Some(pins).filter(|pins| !pins.is_empty()), is_paused }
    }

    pub(super) fn is_set(&self) -> bool {
        self.pins.is_some() || self.is_paused
    }
}

/// Gives a session just these pinned texts.
pub(super) async fn set_pins(session: &Session, wanted: &[String]) -> Result<(), Error> {
    let pinned: Vec<_> = session.view().await?.pinned_texts().collect();
    for (id, _) in pinned.iter().filter(|(_, text)| !wanted.contains(text)) {
        session.unpin(*id).await?;
    }
    for text in wanted.iter().filter(|text| pinned.iter().all(|(_, pinned)| pinned != *text)) {
        session.pin_text(text).await?;
    }
    Ok(())
}
