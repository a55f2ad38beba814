//! Deleting the sessions that nobody has used for a while.

use std::{pin::pin, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{SessionId, SessionInfo, Store, StoreError, load, now_ms, read::sessions, release};
use crate::log::{Event, EventKind};

/// How many sessions are deleted at a time. On SQLite they share a transaction and its syncs.
const DELETIONS_AT_ONCE: usize = 128;
/// The name of the note that ends an imported log. Its `time_ms` is the time of the import.
const IMPORTED: &str = "imported";

/// The sessions whose last event is older than `age`, which [`expire`] would delete. A fork or an
/// [import](mark_imported) is no older than the moment that it was made, and a session with no event has no age.
pub async fn expired(store: &dyn Store, age: Duration) -> Result<Vec<SessionInfo>, StoreError> {
    let oldest_kept = now_ms().saturating_sub(age.as_millis().try_into().unwrap_or(u64::MAX));
    let mut expired = Vec::new();
    let mut sessions = pin!(sessions(store, None));
    while let Some(session) = sessions.try_next().await? {
        if session.events > 0 && session.updated_ms < oldest_kept && made_ms(store, &session).await? < oldest_kept {
            expired.push(session);
        }
    }
    Ok(expired)
}

/// Deletes the sessions that have [`expired`], [gives their room back](Store::shrink), and returns them. One that
/// is written to meanwhile is kept.
pub async fn expire(store: &dyn Store, age: Duration) -> Result<Vec<SessionInfo>, StoreError> {
    let delete = |session: SessionInfo| async move {
        match store.delete_unchanged(&session.id, session.events).await {
            Err(StoreError::Conflict | StoreError::NoSession) => Ok(None),
            deleted => deleted.map(|()| Some(session)),
        }
    };
    expire_by(store, age, delete).await
}

/// As [`expire`], with the caller's own way to delete a session, which gives the session back unless it was kept.
pub(crate) async fn expire_by<E: From<StoreError>, F: Future<Output = Result<Option<SessionInfo>, E>>>(
    store: &dyn Store,
    age: Duration,
    delete: impl Fn(SessionInfo) -> F,
) -> Result<Vec<SessionInfo>, E> {
    let deletions = stream::iter(expired(store, age).await?).map(delete).buffered(DELETIONS_AT_ONCE);
    let deleted: Vec<_> = deletions.try_collect().await?;
    store.shrink().await?;
    Ok(deleted.into_iter().flatten().collect())
}

/// Makes a session's age start now, though its events have the times of an older log. It logs a note, and takes
/// the session from its writer to do so.
pub async fn mark_imported(store: &dyn Store, id: &SessionId) -> Result<(), StoreError> {
    let next = load(store, id).await?.state().next;
    let Some(last) = store.read(id, next.saturating_sub(1), 1).await?.pop() else { return Ok(()) };
    // The note has the log's own time, so that reports still show when the conversation took place.
    let note = EventKind::Note { name: IMPORTED.into(), data: json!({ "time_ms": now_ms() }) };
    let epoch = store.acquire(id).await?;
    let written = store.append(id, epoch, &[Event::new(next, last.time_ms, note)], None).await;
    release(store, id, epoch).await;
    written
}

/// When the session was forked or imported, if nothing has been logged since, and otherwise 0.
async fn made_ms(store: &dyn Store, session: &SessionInfo) -> Result<u64, StoreError> {
    let made = |event: Event| match event {
        Event { fork: Some(fork), .. } => Some(fork.time_ms),
        Event { kind: EventKind::Note { name, data }, .. } if name == IMPORTED => data["time_ms"].as_u64(),
        _ => None,
    };
    match store.read(&session.id, session.events - 1, 1).await {
        Ok(mut last) => Ok(last.pop().and_then(made).unwrap_or(0)),
        // Damage does not keep a session past its time.
        Err(StoreError::Damaged { .. } | StoreError::NoSession) => Ok(0),
        Err(error) => Err(error),
    }
}
