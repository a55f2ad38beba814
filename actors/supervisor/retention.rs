//! Expiring old sessions: when the host asks, and by the setting `expireAfterDays`.

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;

use super::Directory;
use crate::{
    actors::session::SessionMessage,
    model::{Error, StoreError},
    store::{self, SessionInfo},
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How often old sessions are looked for. The setting is in days, so a session outlives it by little.
const EXPIRE_EVERY: Duration = Duration::from_secs(60 * 60);
/// How long a shutdown waits for sessions that are being expired. The next start does the rest.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(4);

/// A runtime's task that expires sessions. Its lock is held while it is at work.
#[derive(Clone, Default)]
pub(in crate::actors) struct Retention(Arc<Mutex<()>>);

impl Retention {
    /// Expires sessions now and from time to time until shutdown, if the runtime's settings say so.
    pub(in crate::actors) async fn start(directory: Arc<Directory>) -> Self {
        let retention = Self::default();
        let Some(days) = directory.environment.sizers.of(None).settings.expire_after_days else { return retention };
        // Taken before the task runs, so that even the shortest run of a program expires sessions.
        let mut at_work = retention.0.clone().lock_owned().await;
        let (lock, closing) = (retention.0.clone(), directory.lifecycle().closing.clone());
        tokio::spawn(closing.run_until_cancelled_owned(async move {
            loop {
                // A host's clock that is behind, as a replay's is, makes its newest events look old.
                let behind = Duration::from_millis(store::now_ms().saturating_sub((directory.environment.clock)()));
                match directory.expire(DAY * days + behind).await {
                    Ok(deleted) => metrics::counter!("foldlog_expired_sessions_total").increment(deleted.len() as u64),
                    Err(error) => tracing::warn!(%error, "old sessions were not expired"),
                }
                drop(at_work);
                tokio::time::sleep(EXPIRE_EVERY).await;
                at_work = lock.clone().lock_owned().await;
            }
        }));
        retention
    }

    /// Waits a short while for the task to finish what it is doing.
    pub(in crate::actors) async fn finish(&self) {
        let _ = tokio::time::timeout(SHUTDOWN_WAIT, self.0.lock()).await;
    }
}

impl Directory {
    /// Each session is deleted by its own actor, which keeps one that is in a turn.
    pub(in crate::actors) async fn expire(&self, age: Duration) -> Result<Vec<SessionInfo>, Error> {
        let delete = |session: SessionInfo| async move {
            let port = self.port(session.id.clone());
            port.link().admit()?;
            let deleted = port.link().ask(|answer| SessionMessage::Delete(Some(session.events), answer)).await;
            port.link().send(SessionMessage::RetireIfIdle);
            match deleted {
                Err(Error::Busy | Error::Store(StoreError::Conflict | StoreError::NoSession)) => Ok(None),
                deleted => deleted.map(|()| Some(session)),
            }
        };
        store::expire_by(&*self.environment.store, age, delete).await
    }
}
