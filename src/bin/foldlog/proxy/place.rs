//! The session in which a request is served.
//!
//! As a rule it is the one that fits best, and a sync rewinds it if need be. A fork stores the history again,
//! so it is made only for two agents that are both at work. A question on the side gets a scratch copy.

use anyhow::Result;
use foldlog::{ModelTool, Runtime, SessionId, store};

use super::{
    asked::Asked,
    conversation::{Claim, Conversation, Left},
    find::{Candidate, Search},
    listed::is_reply,
    lock,
    scratch::{self, Scratch},
    tuning::HANG_UP_WAIT,
};

pub struct Placer<'a> {
    runtime: &'a Runtime,
    asked: &'a Asked<'a>,
    search: Search<'a>,
}

impl<'a> Placer<'a> {
    pub fn new(runtime: &'a Runtime, asked: &'a Asked<'a>) -> Self {
        Self { runtime, asked, search: asked.search(&**runtime.store()) }
    }

    /// `None` for a side request that goes on from no session.
    pub async fn claim(&self) -> Result<Option<Claim>> {
        if self.asked.is_lone_question() {
            return Ok(None);
        }
        let candidates = self.search.candidates().await?;
        let Some(best) = candidates.first() else {
            let is_side_request = !self.asked.has_tools && self.quotes_an_agent();
            return if is_side_request { Ok(None) } else { self.new_session().await.map(Some) };
        };
        // An agent has tools in every step, so this is a question about its history, such as for a summary.
        if !self.asked.has_tools && self.has_tools(&best.conversation).await? {
            return self.copy(best, self.new_scratch().await?).await.map(Some);
        }
        match best.left {
            Some(left) => self.return_to(best, left).await.map(Some),
            None => self.go_on(best, &candidates).await.map(Some),
        }
    }

    pub async fn new_scratch(&self) -> Result<Claim> {
        let mut claim = self.claim_new(scratch::PREFIX).await?;
        let (id, conversations) = (claim.conversation.id.clone(), self.asked.tenant.all.clone());
        claim.scratch = Some(Scratch { id, runtime: self.runtime.clone(), conversations });
        Ok(claim)
    }

    async fn go_on(&self, best: &Candidate, candidates: &[Candidate]) -> Result<Claim> {
        let mut equals = candidates.iter().take_while(|other| other.rank() == best.rank());
        if let Some(claim) = equals.find_map(|equal| equal.conversation.try_claim()) {
            return Ok(claim);
        }
        if !self.search.shares_reply(best.overlap) {
            return self.new_session().await;
        }
        if let Ok(claim) = tokio::time::timeout(HANG_UP_WAIT, best.conversation.claim()).await {
            return Ok(claim);
        }
        // Only a reply that the session lacks shows that this is a second agent, and not a single request.
        let is_single = self.search.has_every_reply(best.overlap);
        self.copy(best, if is_single { self.new_scratch().await? } else { self.new_session().await? }).await
    }

    /// The first return may be from a single request, so the session goes back. The second is another agent's.
    async fn return_to(&self, best: &Candidate, left: Left) -> Result<Claim> {
        lock(&best.conversation.known).left.retain(|branch| branch.left != left);
        match best.conversation.try_claim().filter(|_| !left.is_for_return) {
            Some(mut claim) => {
                claim.returns_to = left.last_message;
                Ok(claim)
            }
            None => self.copy(best, self.new_session().await?).await,
        }
    }

    /// Gives the new session of `claim` the log of a candidate.
    async fn copy(&self, from: &Candidate, claim: Claim) -> Result<Claim> {
        let (store, id) = (self.search.store, &from.conversation.id);
        let last_event = match from.left {
            Some(left) => Some(left.last_event),
            None => store::load(store, id).await?.status().next_seq.checked_sub(1),
        };
        if let Some(last_event) = last_event {
            store::fork(store, id, last_event, &claim.conversation.id).await?;
        }
        metrics::counter!("foldlog_proxy_forks_total").increment(claim.scratch.is_none().into());
        Ok(claim)
    }

    async fn has_tools(&self, conversation: &Conversation) -> Result<bool> {
        if let Some(has_tools) = lock(&conversation.known).has_tools {
            return Ok(has_tools);
        }
        let request = store::load(self.search.store, &conversation.id).await?.request()?;
        // The recall tools are offered beside the client's own, and not beside those that a provider runs.
        Ok(request.tools().any(|tool| tool.contains(ModelTool::RecallSearch.name())))
    }

    /// Whether the history is a piece of an agent's, as in a check that the agent is not in a loop.
    fn quotes_an_agent(&self) -> bool {
        let Some(reply) = self.search.history.fingerprints().iter().rfind(|one| is_reply(one)) else { return false };
        self.asked.tenant.conversations(&self.search.prefix).iter().any(|conversation| {
            let known = lock(&conversation.known);
            known.has_tools == Some(true) && known.fingerprints.contains(reply)
        })
    }

    async fn new_session(&self) -> Result<Claim> {
        self.claim_new(&self.search.family).await
    }

    async fn claim_new(&self, prefix: &str) -> Result<Claim> {
        let id = SessionId::new(format!("{prefix}{:016x}", getrandom::u64()?))?;
        Ok(self.asked.tenant.conversation(id).claim().await)
    }
}
