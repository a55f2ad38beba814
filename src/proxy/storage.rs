//! The proxy's use of the store, which no request depends on.

use std::sync::{Arc, Mutex};

use tokio::{task::JoinHandle, time::Instant};

use super::{
    ProxyState,
    client_request::ClientRequest,
    conversation::{Conversation, Keeping},
    steering::Steering,
    tenant::ProxyTenant,
    tuning::{SAVE_WAIT, STORE_REST, STORE_WAIT, STORED_IN_FAMILY},
};
use crate::{
    lock::lock,
    model::{SessionId, StoreError},
    store::{self, Forgotten},
};

#[derive(Default)]
pub(super) struct Storage {
    pub(super) forgotten: Forgotten,
    /// Until when the store is left alone, after it did not answer.
    resting_until: Mutex<Option<Instant>>,
}

/// Work that needs the store. A failure is counted, as one that had this `outcome`.
pub(super) async fn guarded<T>(
    proxy: &ProxyState,
    outcome: &'static str,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Option<T> {
    let resting_until = &proxy.storage.resting_until;
    if lock(resting_until).is_some_and(|until| Instant::now() < until) {
        return None;
    }
    let done = tokio::time::timeout(STORE_WAIT, work).await.unwrap_or_else(|_| {
        *lock(resting_until) = Some(Instant::now() + STORE_REST);
        Err(StoreError::Unavailable("it did not answer in time".into()))
    });
    done.inspect_err(|error| proxy.tally.note_failure(outcome, error)).ok()
}

/// Reads what has been redacted and deleted since it was last asked. Says whether it could.
pub(super) async fn refresh(proxy: &ProxyState) -> bool {
    let refresh = proxy.storage.forgotten.refresh(proxy.runtime.store());
    guarded(proxy, "a request was folded in memory", refresh).await.is_some()
}

/// Whether a text has been redacted since the conversation was opened.
pub(super) fn may_hold_redacted(proxy: &ProxyState, conversation: &Conversation) -> bool {
    conversation.redactions != proxy.storage.forgotten.redactions()
}

/// Whether a conversation is still as the store has it. If the store is down, it is taken to be.
pub(super) async fn is_current(proxy: &ProxyState, conversation: &Conversation) -> bool {
    let is_current = proxy.runtime.drafts.is_current(&conversation.id);
    !may_hold_redacted(proxy, conversation)
        && guarded(proxy, "a request was folded in memory", is_current).await != Some(false)
}

/// Stores what is new in a conversation that is kept. After a failure, that stays in memory for the next time.
pub(super) async fn save(proxy: &Arc<ProxyState>, tenant: &Arc<ProxyTenant>, conversation: &Arc<Conversation>) {
    let drafts = &proxy.runtime.drafts;
    let is_kept = lock(&conversation.known).keeping == Keeping::Kept;
    if !is_kept || !drafts.has_unsaved(&conversation.id) || !refresh(proxy).await {
        return;
    }
    let save = async {
        if may_hold_redacted(proxy, conversation) {
            return Ok(false);
        }
        match drafts.save(&conversation.id).await {
            Err(StoreError::Conflict) => Ok(false),
            saved => saved.map(|()| true),
        }
    };
    match guarded(proxy, "a step was not stored yet", save).await {
        Some(true) => lock(&conversation.known).unsaved_bytes = 0,
        // The client's next request brings all that is lost here.
        Some(false) => drop(close(proxy, tenant, conversation)),
        None => {}
    }
}

/// Forgets a conversation, with all of it that was not saved. No request finds it from now on, and its session can
/// be loaded again once the task has ended.
pub(super) fn close(
    proxy: &Arc<ProxyState>,
    tenant: &Arc<ProxyTenant>,
    conversation: &Arc<Conversation>,
) -> JoinHandle<()> {
    let (was_closed, session) = {
        let mut known = lock(&conversation.known);
        known.upstream_auth = None;
        (std::mem::replace(&mut known.is_closed, true), known.session.take())
    };
    let (proxy, tenant, id, held) = (proxy.clone(), tenant.clone(), conversation.id.clone(), conversation.held.clone());
    if !was_closed {
        lock(&tenant.index).update(&id, &[]);
    }
    tokio::spawn(async move {
        if let Some(session) = session {
            session.abandon().await;
        }
        if !was_closed {
            // A request that still has it must not write to the session once another has opened that again.
            held.lock().await.turn = None;
            proxy.runtime.drafts.close(&id);
            lock(&tenant.index).remove(&id);
        }
    })
}

/// Brings into memory the stored sessions that the request's history may have grown from.
pub(super) async fn load_kin(proxy: &Arc<ProxyState>, client_request: &ClientRequest<'_>) {
    const OUTCOME: &str = "a stored session was passed over";
    let store = proxy.runtime.store();
    for family in client_request.scope.families(client_request.message_list.fingerprints()) {
        let Ok(start) = SessionId::new(&family) else { continue };
        let Some(listed) = guarded(proxy, OUTCOME, store.list(Some(&start), STORED_IN_FAMILY)).await else { return };
        for session in listed.into_iter().take_while(|session| session.id.as_str().starts_with(&family)) {
            let in_memory = lock(&client_request.tenant.index).get(&session.id);
            if let Some(conversation) = in_memory {
                let looks_current = proxy.runtime.drafts.stored(&session.id) == Some(session.events);
                if (looks_current && !may_hold_redacted(proxy, &conversation)) || is_current(proxy, &conversation).await
                {
                    continue;
                }
                let _ = tokio::time::timeout(SAVE_WAIT, close(proxy, client_request.tenant, &conversation)).await;
            }
            guarded(proxy, OUTCOME, load(proxy, client_request, session.id)).await;
        }
    }
}

async fn load(proxy: &ProxyState, client_request: &ClientRequest<'_>, id: SessionId) -> Result<(), StoreError> {
    let store = proxy.runtime.store();
    let redactions = proxy.storage.forgotten.redactions();
    let view = store::load(store, &id).await?;
    let Some(header) = view.header().filter(|header| header.relay.is_some()) else { return Ok(()) };
    let copy = store::client_copy(store, &id, &view).await?;
    let history = copy.fingerprints();
    let steering = client_request
        .tenant
        .steering(client_request.scope, redactions)
        .unwrap_or_else(|| Arc::new(Steering::of(&view).into()));
    let conversation = Conversation::new(id, client_request.scope, redactions, Keeping::Kept, steering);
    {
        let mut known = lock(&conversation.known);
        (known.copy, known.is_folded, known.takes_tools) =
            (copy, view.state().is_folded, !header.model_tools.is_empty());
    }
    let mut index = lock(&client_request.tenant.index);
    if view.tenant() == Some(&client_request.tenant.name) && index.add(&conversation) {
        proxy.runtime.drafts.open(&conversation.id, view.state().next);
        index.update(&conversation.id, &history);
    }
    Ok(())
}
