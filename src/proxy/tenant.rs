//! What the proxy keeps in memory of one tenant.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use super::{
    client_messages::FingerprintCache,
    conversation::Conversation,
    index::Index,
    recent_summaries::RecentSummaries,
    scope::Scope,
    steering::{SharedSteering, Steering},
};
use crate::{engine::SessionView, lock::lock};

pub(super) struct ProxyTenant {
    pub(super) name: String,
    pub(super) fingerprint_cache: FingerprintCache,
    pub(super) index: Mutex<Index>,
    pub(super) summaries: RecentSummaries,
    /// The steering of conversations that their clients name.
    steerings: Mutex<HashMap<SteeringKey, Weak<Mutex<Steering>>>>,
}

/// A scope, and how many texts had been redacted. After a further redaction, a pin in memory may hold that text.
type SteeringKey = (u128, usize);

impl ProxyTenant {
    pub(super) fn new(name: String) -> Self {
        let (fingerprint_cache, index, summaries, steerings) = Default::default();
        Self { name, fingerprint_cache, index, summaries, steerings }
    }

    /// Drops the summaries and the steering that no request can use any more.
    pub(super) fn drop_old(&self) {
        self.summaries.drop_old();
        lock(&self.steerings).retain(|_, steering| steering.strong_count() > 0);
    }

    /// Has later sessions under the same id of the client's take over this conversation's steering.
    pub(super) fn share_steering(&self, conversation: &Conversation) {
        if conversation.scope.is_unique && lock(&conversation.steering).is_set() {
            let key = (conversation.scope.key, conversation.redactions);
            lock(&self.steerings).insert(key, Arc::downgrade(&conversation.steering));
        }
    }

    /// The steering that a new session in this scope takes over.
    pub(super) fn steering(&self, scope: Scope, redactions: usize) -> Option<SharedSteering> {
        lock(&self.steerings).get(&(scope.key, redactions))?.upgrade()
    }

    pub(super) fn conversations(self: Arc<Self>) -> impl Iterator<Item = (Arc<Self>, Arc<Conversation>)> {
        let all = lock(&self.index).all();
        all.into_iter().map(move |conversation| (self.clone(), conversation))
    }

    /// Notes what a conversation's session has come to.
    pub(super) fn remember(&self, conversation: &Conversation, view: &SessionView) {
        let Some(copy) = view.client_copy() else { return };
        let mut known = lock(&conversation.known);
        if !known.is_closed {
            (known.copy, known.is_folded) = (copy.clone(), view.state().is_folded);
            lock(&self.index).update(&conversation.id, &copy.fingerprints());
        }
    }
}
