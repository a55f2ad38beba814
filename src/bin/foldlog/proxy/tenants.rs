//! The tenants that have been heard from lately, each with its conversations.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use foldlog::{Error, Runtime, SessionId};

use super::{
    conversation::Conversation, forms::PROVIDERS, listed::Memo, lock, summaries::AsClient, tally::Tally, tuning::IDLE,
};

pub type Conversations = Mutex<HashMap<SessionId, Arc<Conversation>>>;

pub struct Tenant {
    pub name: String,
    pub memo: Memo,
    pub all: Arc<Conversations>,
}

impl Tenant {
    /// The conversation in this session, of which nothing may be known yet.
    pub fn conversation(&self, id: SessionId) -> Arc<Conversation> {
        lock(&self.all).entry(id.clone()).or_insert_with(|| Conversation::new(id)).clone()
    }

    /// Those whose ids have this prefix.
    pub fn conversations(&self, prefix: &str) -> Vec<Arc<Conversation>> {
        lock(&self.all).values().filter(|one| one.id.as_str().starts_with(prefix)).cloned().collect()
    }
}

pub struct Tenants {
    runtime: Runtime,
    tally: Arc<Tally>,
    by_name: Mutex<HashMap<String, Arc<Tenant>>>,
}

impl Tenants {
    pub fn new(runtime: Runtime, tally: Arc<Tally>) -> Self {
        Self { runtime, tally, by_name: Mutex::default() }
    }

    /// Each has summarizers of its own, so that one's bad key or rate limit holds up no other.
    pub fn get(&self, name: String) -> Result<Arc<Tenant>, Error> {
        let mut by_name = lock(&self.by_name);
        if let Some(tenant) = by_name.get(&name) {
            return Ok(tenant.clone());
        }
        let conversations = Arc::<Conversations>::default();
        let summarizers = PROVIDERS.map(|provider| AsClient {
            provider,
            conversations: conversations.clone(),
            tally: self.tally.clone(),
        });
        self.runtime
            .set_tenant(&name, summarizers.into_iter().fold(foldlog::Tenant::new(), foldlog::Tenant::summarizer))?;
        let tenant = Arc::new(Tenant { name: name.clone(), memo: Memo::default(), all: conversations });
        by_name.insert(name, tenant.clone());
        Ok(tenant)
    }

    /// Forgets idle conversations, which ends their turns and drops their keys, and tenants that have none left.
    pub fn sweep(&self) {
        lock(&self.by_name).retain(|name, tenant| {
            let mut conversations = lock(&tenant.all);
            conversations.retain(|_, one| Arc::strong_count(one) > 1 || lock(&one.known).used.elapsed() < IDLE);
            let is_in_use = !conversations.is_empty() || Arc::strong_count(tenant) > 1;
            if !is_in_use {
                self.runtime.remove_tenant(name);
            }
            is_in_use
        });
    }
}
