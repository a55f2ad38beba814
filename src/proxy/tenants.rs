//! The tenants that have been heard from lately, each with its conversations.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use super::{
    ProxyState,
    conversation::Conversation,
    storage, summaries,
    tenant::ProxyTenant,
    tuning::{CONVERSATION_BYTES, UNSAVED_BYTES},
};
use crate::{lock::lock, model::Error};

#[derive(Default)]
pub(super) struct Tenants {
    by_name: Mutex<HashMap<String, Registered>>,
    /// The size of the conversations that were begun since room was last made.
    admitted_bytes: AtomicUsize,
}

struct Registered {
    tenant: Arc<ProxyTenant>,
    unregister: Box<dyn FnOnce() + Send + Sync>,
}

impl Tenants {
    /// Each has summarizers of its own, so that one's bad key or rate limit holds up no other.
    pub(super) fn get(&self, proxy: &ProxyState, name: String) -> Result<Arc<ProxyTenant>, Error> {
        let mut by_name = lock(&self.by_name);
        if let Some(registered) = by_name.get(&name) {
            return Ok(registered.tenant.clone());
        }
        let tenant = Arc::new(ProxyTenant::new(name.clone()));
        let unregister =
            proxy.runtime.lend_tenant(&name, summaries::for_tenant(proxy, &tenant), proxy.tenancy.is_by_credential)?;
        by_name.insert(name, Registered { tenant: tenant.clone(), unregister });
        Ok(tenant)
    }

    pub(super) fn conversations(&self) -> Vec<(Arc<ProxyTenant>, Arc<Conversation>)> {
        let tenants: Vec<_> = lock(&self.by_name).values().map(|registered| registered.tenant.clone()).collect();
        tenants.into_iter().flat_map(ProxyTenant::conversations).collect()
    }

    pub(super) fn conversations_of(&self, name: &str) -> Vec<(Arc<ProxyTenant>, Arc<Conversation>)> {
        let tenant = lock(&self.by_name).get(name).map(|registered| registered.tenant.clone());
        tenant.into_iter().flat_map(ProxyTenant::conversations).collect()
    }
}

/// Counts a new conversation of this size, and now and then drops the oldest from memory.
pub(super) fn admit(proxy: &Arc<ProxyState>, bytes: usize) {
    let admitted = &proxy.tenants.admitted_bytes;
    if admitted.fetch_add(CONVERSATION_BYTES + bytes, Ordering::Relaxed) < UNSAVED_BYTES / 2 {
        return;
    }
    admitted.store(0, Ordering::Relaxed);
    let mut all = proxy.tenants.conversations();
    all.sort_by_cached_key(|(_, conversation)| std::cmp::Reverse(lock(&conversation.known).used));
    let (mut newer, mut count) = (0, 0);
    for (tenant, conversation) in all {
        let unsaved = lock(&conversation.known).unsaved_bytes;
        newer += CONVERSATION_BYTES + unsaved;
        count += 1;
        // Dropping a conversation that is stored frees little, so it goes only if there are too many.
        let weight = if unsaved > 0 { newer } else { count * CONVERSATION_BYTES };
        if weight > UNSAVED_BYTES / 2 && conversation.held.try_lock().is_ok() {
            storage::close(proxy, &tenant, &conversation);
        }
    }
}

/// Saves and forgets the conversations that have been unused for `idle`, which ends their turns and drops their
/// keys. Then it forgets the tenants that have none left.
pub(super) async fn sweep(proxy: &Arc<ProxyState>, idle: Duration) {
    for (tenant, conversation) in proxy.tenants.conversations() {
        let Ok(mut held) = conversation.held.try_lock() else { continue };
        if lock(&conversation.known).used.elapsed() < idle && !storage::may_hold_redacted(proxy, &conversation) {
            drop(held);
            storage::save(proxy, &tenant, &conversation).await;
            continue;
        }
        if let Some(turn) = held.turn.take() {
            // If this fails, the turn is logged as interrupted when the session is next opened.
            let _ = turn.end().await;
        }
        storage::save(proxy, &tenant, &conversation).await;
        let closed = storage::close(proxy, &tenant, &conversation);
        drop(held);
        let _ = closed.await;
    }
    let mut by_name = lock(&proxy.tenants.by_name);
    let is_unused = |tenant: &Arc<ProxyTenant>| Arc::strong_count(tenant) == 1 && lock(&tenant.index).all().is_empty();
    by_name.values().for_each(|registered| registered.tenant.drop_old());
    by_name.extract_if(|_, registered| is_unused(&registered.tenant)).for_each(|(_, unused)| (unused.unregister)());
}
