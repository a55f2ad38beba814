//! Deleting the sessions that nobody has used for a while.

use std::{pin::pin, time::Duration};

use futures_util::TryStreamExt;

use super::{SessionInfo, Store, StoreError, read::sessions};

/// The sessions whose last event is older than `age`, which [`expire`] would delete. A fork is no older
/// than the moment that it was made, and a session with no event has no age.
pub async fn expired(store: &dyn Store, age: Duration) -> Result<Vec<SessionInfo>, StoreError> {
    let oldest_kept = super::now_ms().saturating_sub(age.as_millis().try_into().unwrap_or(u64::MAX));
    let mut expired = Vec::new();
    let mut sessions = pin!(sessions(store));
    while let Some(session) = sessions.try_next().await? {
        if session.events > 0 && session.updated_ms < oldest_kept && forked_ms(store, &session).await? < oldest_kept {
            expired.push(session);
        }
    }
    Ok(expired)
}

/// Deletes the sessions that have [`expired`], and returns them. One that is written to meanwhile is kept.
pub async fn expire(store: &dyn Store, age: Duration) -> Result<Vec<SessionInfo>, StoreError> {
    let mut deleted = Vec::new();
    for session in expired(store, age).await? {
        match store.delete_unchanged(&session.id, session.events).await {
            Ok(()) => deleted.push(session),
            Err(StoreError::Conflict | StoreError::NoSession) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(deleted)
}

/// When it was forked, if nothing has been logged since, and otherwise 0.
async fn forked_ms(store: &dyn Store, session: &SessionInfo) -> Result<u64, StoreError> {
    match store.read(&session.id, session.events - 1, 1).await {
        Ok(mut last) => Ok(last.pop().and_then(|event| event.fork).map_or(0, |fork| fork.time_ms)),
        // Damage does not keep a session past its time.
        Err(StoreError::Damaged { .. } | StoreError::NoSession) => Ok(0),
        Err(error) => Err(error),
    }
}
