//! Finds the few conversations that are worth comparing with a history, among any number.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{conversation::Conversation, scope::Scope, tuning::CANDIDATES_PER_KEY};
use crate::{model::SessionId, wire::Fingerprint};

/// Something that a history may have in common with a conversation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum IndexKey {
    /// The conversation ends here.
    End(u64),
    /// It has a reply here.
    Reply(u64),
    /// It has this random id or signature.
    Proof(u64),
}

/// One tenant's conversations.
#[derive(Default)]
pub(super) struct Index {
    by_id: HashMap<SessionId, IndexEntry>,
    /// By a key, and by when it was gained.
    by_key: BTreeMap<(IndexKey, u64), Arc<Conversation>>,
    updates: u64,
}

struct IndexEntry {
    conversation: Arc<Conversation>,
    /// Its keys in the order of its history, each with when it was gained.
    keys: Vec<(IndexKey, u64)>,
}

impl Index {
    pub(super) fn get(&self, id: &SessionId) -> Option<Arc<Conversation>> {
        self.by_id.get(id).map(|entry| entry.conversation.clone())
    }

    pub(super) fn all(&self) -> Vec<Arc<Conversation>> {
        self.by_id.values().map(|entry| entry.conversation.clone()).collect()
    }

    /// Adds a conversation that no history finds yet, unless its session has one.
    pub(super) fn add(&mut self, conversation: &Arc<Conversation>) -> bool {
        let entry = || IndexEntry { conversation: conversation.clone(), keys: Vec::new() };
        Arc::ptr_eq(&self.by_id.entry(conversation.id.clone()).or_insert_with(entry).conversation, conversation)
    }

    pub(super) fn remove(&mut self, id: &SessionId) {
        self.update(id, &[]);
        self.by_id.remove(id);
    }

    /// Has a conversation be found by this history from now on.
    pub(super) fn update(&mut self, id: &SessionId, history: &[Fingerprint]) {
        let Some(IndexEntry { conversation, keys }) = self.by_id.get_mut(id) else { return };
        let chain = conversation.scope.chain(history);
        let replies = history.iter().zip(&chain).filter(|(message, _)| message.is_reply());
        let of_replies =
            replies.flat_map(|(reply, link)| proofs(conversation.scope, reply).chain([IndexKey::Reply(*link)]));
        let mut wanted = of_replies.chain(chain.last().copied().map(IndexKey::End)).peekable();
        // A history changes at its end as a rule, so most of its keys stay as they are.
        let unchanged = keys.iter().take_while(|(key, _)| wanted.next_if_eq(key).is_some()).count();
        for gone in keys.drain(unchanged..) {
            self.by_key.remove(&gone);
        }
        for key in wanted {
            self.updates += 1;
            keys.push((key, self.updates));
            self.by_key.insert((key, self.updates), conversation.clone());
        }
    }

    /// For each kind of key, those that have the latest one of that kind in `history`.
    pub(super) fn candidates(&self, scope: Scope, history: &[Fingerprint]) -> Vec<Arc<Conversation>> {
        let chain = scope.chain(history);
        let links = || chain.iter().rev().copied();
        let mut found = self.with_first(links().map(IndexKey::End));
        found.extend(self.with_first(links().map(IndexKey::Reply)));
        found.extend(self.with_first(history.iter().rev().flat_map(|message| proofs(scope, message))));
        let mut seen = HashSet::new();
        found.retain(|conversation| conversation.scope.key == scope.key && seen.insert(Arc::as_ptr(conversation)));
        found
    }

    fn with_first(&self, keys: impl Iterator<Item = IndexKey>) -> Vec<Arc<Conversation>> {
        let with = |key| self.by_key.range((key, 0)..=(key, u64::MAX)).rev().take(CANDIDATES_PER_KEY);
        let mut each = keys.map(|key| with(key).map(|(_, conversation)| conversation.clone()).collect::<Vec<_>>());
        each.find(|found| !found.is_empty()).unwrap_or_default()
    }
}

fn proofs(scope: Scope, message: &Fingerprint) -> impl Iterator<Item = IndexKey> + use<> {
    message.proofs().map(move |proof| IndexKey::Proof(proof ^ scope.key as u64))
}
