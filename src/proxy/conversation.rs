//! What the proxy keeps in memory of one session.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::{fallbacks::Lessons, scope::Scope, steering::SharedSteering, upstream_auth::UpstreamAuth};
use crate::{
    actors::{Session, Turn},
    cost::CostModel,
    log::ClientCopy,
    model::SessionId,
};

pub(super) struct Conversation {
    pub(super) id: SessionId,
    pub(super) scope: Scope,
    /// How many texts had been redacted when it was opened. After a further one it may hold that text.
    pub(super) redactions: usize,
    pub(super) known: Mutex<ConversationFacts>,
    /// Held by the one request that it is serving.
    pub(super) held: Arc<tokio::sync::Mutex<TurnState>>,
    pub(super) steering: SharedSteering,
    /// Its priced calls, as far as the last request for its status has read them.
    pub(super) costs: tokio::sync::Mutex<Option<Box<CostModel>>>,
}

/// What any request may look at.
#[derive(Clone)]
pub(super) struct ConversationFacts {
    pub(super) copy: Arc<ClientCopy>,
    pub(super) is_folded: bool,
    pub(super) takes_tools: bool,
    pub(super) keeping: Keeping,
    /// What it had learnt after its last request, for a conversation that parts from it.
    pub(super) lessons: Lessons,
    /// The size of its last request, if the store does not have that.
    pub(super) unsaved_bytes: usize,
    pub(super) used: Instant,
    pub(super) session: Option<Session>,
    pub(super) upstream_auth: Option<Arc<UpstreamAuth>>,
    /// The id by which its client names it.
    pub(super) agent_id: Option<String>,
    /// Whether the upstream has accepted a request of it.
    pub(super) is_key_accepted: bool,
    pub(super) is_closed: bool,
}

/// Whether a conversation goes to the store.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeping {
    /// It may be for one request only.
    NotYet,
    Kept,
    /// It was deleted, and its client has sent it again.
    Never,
}

#[derive(Default)]
pub(super) struct TurnState {
    /// The turn stays open while the client runs the model's calls.
    pub(super) turn: Option<Turn>,
    pub(super) lessons: Lessons,
}

impl Conversation {
    pub(super) fn new(
        id: SessionId,
        scope: Scope,
        redactions: usize,
        keeping: Keeping,
        steering: SharedSteering,
    ) -> Arc<Self> {
        let known = ConversationFacts {
            copy: Arc::default(),
            is_folded: false,
            takes_tools: false,
            keeping,
            lessons: Lessons::default(),
            unsaved_bytes: 0,
            used: Instant::now(),
            session: None,
            upstream_auth: None,
            agent_id: None,
            is_key_accepted: false,
            is_closed: false,
        };
        Arc::new(Self {
            id,
            scope,
            redactions,
            known: known.into(),
            held: Arc::default(),
            steering,
            costs: None.into(),
        })
    }
}
