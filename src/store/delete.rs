//! Deleting a session so that it stays deleted, even if a client sends its conversation to a proxy again.

use xxhash_rust::xxh3::Xxh3Default;

use super::{SessionId, Store, StoreError, client_copy, forgotten::note_deleted, load};
use crate::{model::Estimate, wire::Fingerprint};

/// A conversation is known by this many messages that end with a reply. Fewer could be a stock exchange.
const MESSAGES_IN_KEY: usize = 4;
/// So many of the last replies are noted, since a client may never have got the very last.
const NOTED_REPLIES: usize = 2;
/// A model may give many people the same greeting, but not this much.
const STOCK_REPLIES: Estimate = Estimate(50);

/// Removes a session for good. If it was a proxy's, the proxy goes on serving that conversation, and does not
/// store it again.
pub async fn delete(store: &dyn Store, id: &SessionId) -> Result<(), StoreError> {
    note_deletion(store, id).await?;
    store.delete(id).await
}

/// Notes that the session is about to be deleted, if it is a proxy's.
pub(crate) async fn note_deletion(store: &dyn Store, id: &SessionId) -> Result<(), StoreError> {
    let read = async {
        let view = load(store, id).await?;
        let Some(tenant) = view.tenant().filter(|_| view.state().relay().is_some()) else { return Ok(Vec::new()) };
        let copy = client_copy(store, id, &view).await?;
        let history = copy.fingerprints();
        // A client that edits an early message keeps only the start, which is known by the first reply that is surely its own.
        let mut said = Estimate::ZERO;
        let is_past_stock = copy.entries.iter().position(|entry| {
            said += if entry.witnessed { entry.size } else { Estimate::ZERO };
            entry.witnessed && (said > STOCK_REPLIES || entry.fingerprint.proofs().next().is_some())
        });
        let of_start = is_past_stock.and_then(|reply| deletion_keys(tenant, &history[..=reply]).next());
        Ok(deletion_keys(tenant, &history).take(NOTED_REPLIES).chain(of_start).collect())
    };
    let keys: Vec<u128> = match read.await {
        // A session that cannot be read can still be deleted.
        Err(StoreError::NoSession | StoreError::Damaged { .. } | StoreError::Newer { .. }) => Vec::new(),
        keys => keys?,
    };
    for key in keys {
        note_deleted(store, key).await?;
    }
    Ok(())
}

/// A key for each reply of a tenant's history, the latest first.
pub(crate) fn deletion_keys<'a>(tenant: &'a str, history: &'a [Fingerprint]) -> impl Iterator<Item = u128> + 'a {
    (0..history.len()).rev().filter(|index| history[*index].is_reply()).map(move |reply| {
        let mut hash = Xxh3Default::new();
        hash.update(tenant.as_bytes());
        let messages = history[..=reply].iter().rev().take(MESSAGES_IN_KEY);
        messages.for_each(|message| hash.update(&message.gist().to_le_bytes()));
        hash.digest128()
    })
}
