//! Which sessions a history fits.
//!
//! The best has the most of the history. It must have one of its replies, since the same opening words prove
//! nothing. The client's ids only say where to look first, and settle a tie.

use std::{cmp::Reverse, sync::Arc};

use foldlog::{
    Fingerprint, History, Overlap, SessionId,
    store::{self, SessionInfo, Store, StoreError},
};

use super::{
    conversation::{Conversation, Left},
    listed::is_reply,
    lock,
    tenants::Tenant,
    tuning::{LIST_PAGE, STORED_IN_FAMILY, STORED_OF_TENANT},
};

pub struct Search<'a> {
    pub store: &'a dyn Store,
    pub tenant: &'a Tenant,
    /// How the ids of all sessions that may be found begin.
    pub prefix: String,
    /// How the ids of the likeliest begin.
    pub family: String,
    pub history: &'a History,
}

pub struct Candidate {
    pub conversation: Arc<Conversation>,
    pub overlap: Overlap,
    /// A branch that the session has left, if it is that which fits.
    pub left: Option<Left>,
    is_in_family: bool,
}

impl Candidate {
    /// The best is the least.
    pub fn rank(&self) -> impl Ord + use<> {
        let Overlap { shared, revised, discarded, .. } = self.overlap;
        (Reverse(shared), revised, self.left.is_some(), !self.is_in_family, discarded)
    }
}

impl Search<'_> {
    /// The sessions that fit, the best first. The store is asked only about replies that memory lacks.
    pub async fn candidates(&self) -> Result<Vec<Candidate>, StoreError> {
        let mut candidates = self.in_memory();
        for (prefix, most) in [(&self.family, STORED_IN_FAMILY), (&self.prefix, STORED_OF_TENANT)] {
            let best = candidates.first();
            if self.has_every_reply(best.map(|best| best.overlap).unwrap_or_default()) {
                break;
            }
            self.read_stored(prefix, most, best).await?;
            candidates = self.in_memory();
            if candidates.first().is_some_and(|best| best.is_in_family) {
                break;
            }
        }
        Ok(candidates)
    }

    pub fn shares_reply(&self, overlap: Overlap) -> bool {
        self.history.fingerprints()[..overlap.shared].iter().any(is_reply)
    }

    pub fn has_every_reply(&self, overlap: Overlap) -> bool {
        !self.history.fingerprints()[overlap.shared..].iter().any(is_reply)
    }

    fn in_memory(&self) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for conversation in self.tenant.conversations(&self.prefix) {
            let known = lock(&conversation.known);
            let left = known.left.iter().map(|branch| (&branch.fingerprints, Some(branch.left)));
            for (fingerprints, left) in left.chain([(&known.fingerprints, None)]) {
                let overlap = self.history.overlap(fingerprints);
                // A branch is returned to only from its end. From anywhere else it is one more edit.
                let is_reachable = left.is_none() || overlap.discarded == 0;
                let is_unanswered_opening = overlap.shared > 0 && overlap.discarded == 0 && left.is_none();
                if is_reachable && (self.shares_reply(overlap) || is_unanswered_opening) {
                    let is_in_family = conversation.id.as_str().starts_with(&self.family);
                    candidates.push(Candidate { conversation: conversation.clone(), overlap, left, is_in_family });
                }
            }
        }
        candidates.sort_by_key(Candidate::rank);
        candidates
    }

    /// Brings memory up to date with stored sessions whose ids have this prefix, until one has every reply.
    /// It reads the `likeliest` first, and then the latest.
    async fn read_stored(&self, prefix: &str, most: usize, likeliest: Option<&Candidate>) -> Result<(), StoreError> {
        let is_likeliest = |session: &SessionInfo| likeliest.is_some_and(|best| best.conversation.id == session.id);
        let mut sessions = list(self.store, prefix).await?;
        sessions.sort_unstable_by_key(|session| Reverse((is_likeliest(session), session.updated_ms)));
        for session in sessions.into_iter().take(most) {
            let conversation = self.tenant.conversation(session.id);
            if lock(&conversation.known).events == Some(session.events) {
                continue;
            }
            let fingerprints = stored_fingerprints(self.store, &conversation).await?;
            let overlap = self.history.overlap(&fingerprints);
            conversation.set_fingerprints(fingerprints, Some(session.events));
            if self.has_every_reply(overlap) && overlap.revised == 0 && overlap.discarded == 0 {
                break;
            }
        }
        Ok(())
    }
}

async fn stored_fingerprints(store: &dyn Store, conversation: &Conversation) -> Result<Vec<Fingerprint>, StoreError> {
    match store::fingerprints(store, &conversation.id).await {
        // The client has the conversation, so it can go on in a new session.
        Err(StoreError::Damaged { .. } | StoreError::NoSession) => Ok(Vec::new()),
        read => read,
    }
}

async fn list(store: &dyn Store, prefix: &str) -> Result<Vec<SessionInfo>, StoreError> {
    let mut sessions: Vec<SessionInfo> = Vec::new();
    let start = SessionId::new(prefix).ok();
    let mut limit = STORED_OF_TENANT;
    loop {
        let after = sessions.last().map(|session| &session.id).or(start.as_ref());
        let mut page = store.list(after, limit).await?;
        page.retain(|session| session.id.as_str().starts_with(prefix));
        let is_last = page.len() < limit;
        sessions.extend(page);
        if is_last {
            return Ok(sessions);
        }
        limit = LIST_PAGE;
    }
}
