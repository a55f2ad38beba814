//! Which session a history belongs to.
//!
//! It is the one that has the most of the history, provided that it has one of its replies: the same opening
//! words prove nothing. A sync then rewinds that session if need be. Only two agents that are both at work
//! on it make a fork.

use std::{cmp::Reverse, sync::Arc};

use anyhow::Result;
use foldlog::{
    History, Overlap, Seq, SessionId,
    store::{self, SessionInfo, Store, StoreError},
};

use super::{
    conversation::{Claim, Conversation},
    listed::is_reply,
    lock,
    tenants::Tenant,
    tuning::{HANG_UP_WAIT, LIST_PAGE, STORED_CANDIDATES},
};

pub struct Search<'a> {
    pub store: &'a dyn Store,
    pub tenant: &'a Tenant,
    /// How the ids of all sessions that may be found begin.
    pub prefix: String,
    /// What follows that in the ids of the likeliest.
    pub family: String,
    pub history: &'a History,
}

pub struct Candidate {
    pub conversation: Arc<Conversation>,
    pub overlap: Overlap,
    /// The last event of a branch that the session has left, if it is that which fits.
    pub left_at: Option<Seq>,
}

impl Candidate {
    /// The best is the least.
    fn rank(&self) -> impl Ord + use<> {
        let Overlap { shared, revised, discarded, .. } = self.overlap;
        (Reverse(shared), revised, self.left_at.is_some(), discarded)
    }
}

impl Search<'_> {
    /// The session in which to serve a step. It may be a new one.
    pub async fn claim(&self) -> Result<Claim> {
        let candidates = self.candidates().await?;
        let Some(best) = candidates.first() else { return self.claim_new().await };
        if let Some(at) = best.left_at {
            lock(&best.conversation.known).left.retain(|branch| branch.last_event != at);
            return self.fork(&best.conversation.id, at).await;
        }
        let mut equals = candidates.iter().take_while(|other| other.rank() == best.rank());
        if let Some(claim) = equals.find_map(|equal| equal.conversation.try_claim()) {
            return Ok(claim);
        }
        if !self.shares_reply(best.overlap) {
            return self.claim_new().await;
        }
        if let Ok(claim) = tokio::time::timeout(HANG_UP_WAIT, best.conversation.claim()).await {
            return Ok(claim);
        }
        let next = store::load(self.store, &best.conversation.id).await?.status().next_seq;
        self.fork(&best.conversation.id, next.saturating_sub(1)).await
    }

    /// The sessions that fit, the best first. The store is asked only about replies that memory lacks.
    pub async fn candidates(&self) -> Result<Vec<Candidate>, StoreError> {
        let mut candidates = self.in_memory();
        for prefix in [format!("{}{}-", self.prefix, self.family), self.prefix.clone()] {
            let shared = candidates.first().map_or(0, |best| best.overlap.shared);
            if !self.history.fingerprints()[shared..].iter().any(is_reply) {
                break;
            }
            self.read_stored(&prefix).await?;
            candidates = self.in_memory();
            if candidates.first().is_some_and(|best| best.conversation.id.as_str().starts_with(&prefix)) {
                break;
            }
        }
        Ok(candidates)
    }

    fn in_memory(&self) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for conversation in self.tenant.conversations(&self.prefix) {
            let known = lock(&conversation.known);
            let left = known.left.iter().map(|branch| (&branch.fingerprints, Some(branch.last_event)));
            for (fingerprints, left_at) in left.chain([(&known.fingerprints, None)]) {
                let overlap = self.history.overlap(fingerprints);
                // A branch is returned to only from its end. From anywhere else it is one more edit.
                let is_reachable = left_at.is_none() || overlap.discarded == 0;
                let is_unanswered_opening = overlap.shared > 0 && overlap.discarded == 0 && left_at.is_none();
                if is_reachable && (self.shares_reply(overlap) || is_unanswered_opening) {
                    candidates.push(Candidate { conversation: conversation.clone(), overlap, left_at });
                }
            }
        }
        candidates.sort_by_key(Candidate::rank);
        candidates
    }

    fn shares_reply(&self, overlap: Overlap) -> bool {
        self.history.fingerprints()[..overlap.shared].iter().any(is_reply)
    }

    /// Brings memory up to date with the latest stored sessions whose ids have this prefix.
    async fn read_stored(&self, prefix: &str) -> Result<(), StoreError> {
        let mut sessions = list(self.store, prefix).await?;
        sessions.sort_unstable_by_key(|session| Reverse(session.updated_ms));
        for session in sessions.into_iter().take(STORED_CANDIDATES) {
            let conversation = self.tenant.conversation(session.id);
            if lock(&conversation.known).events == Some(session.events) {
                continue;
            }
            let fingerprints = match store::fingerprints(self.store, &conversation.id).await {
                // The client has the conversation, so it can go on in a new session.
                Err(StoreError::Damaged { .. } | StoreError::NoSession) => Vec::new(),
                read => read?,
            };
            conversation.set_fingerprints(fingerprints, Some(session.events));
        }
        Ok(())
    }

    async fn fork(&self, from: &SessionId, at: Seq) -> Result<Claim> {
        let claim = self.claim_new().await?;
        store::fork(self.store, from, at, &claim.conversation.id).await?;
        metrics::counter!("foldlog_proxy_forks_total").increment(1);
        Ok(claim)
    }

    async fn claim_new(&self) -> Result<Claim> {
        let id = SessionId::new(format!("{}{}-{:016x}", self.prefix, self.family, getrandom::u64()?))?;
        Ok(self.tenant.conversation(id).claim().await)
    }
}

async fn list(store: &dyn Store, prefix: &str) -> Result<Vec<SessionInfo>, StoreError> {
    let mut sessions: Vec<SessionInfo> = Vec::new();
    let start = SessionId::new(prefix).ok();
    let mut limit = STORED_CANDIDATES;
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
