//! What a store has forgotten, so that it stays forgotten in sessions that are made later.
//!
//! The ledger is a session of `note` events under a reserved id, so any [`Store`] can keep it. It holds
//! only hashes.

use std::{collections::HashSet, sync::Mutex, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Epoch, SessionId, Snapshot, Store, StoreError, Tip, events, load};
use crate::{
    lock::lock,
    log::{Event, EventKind, Redactor, Scrubber, TextHash},
    model::Seq,
};

/// The ledger's id. It is no host's session, so it is not listed and cannot be opened.
pub(crate) const LEDGER: &str = "foldlog:forgotten";
/// The name of its notes.
const NOTE: &str = "forgotten";
/// The waits while another writer has the ledger. That is for one write as a rule, but they add up to more
/// than the ten seconds for which a killed process keeps its lease by default.
const WAITS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(500))
    .with_max_times(30)
    .with_jitter();

/// The sessions that a redaction applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scope {
    All,
    /// Those of one tenant, or those that have none.
    Tenant(Option<String>),
}

/// One note of the ledger.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LedgerNote {
    Redacted {
        scope: Scope,
        hash: TextHash,
    },
    /// The key's bytes, big-endian.
    Deleted([u8; 16]),
}

/// The ledger, as far as it has been read. The default has read none of it.
#[derive(Debug, Default)]
pub(crate) struct Forgotten(Mutex<LedgerContents>);

#[derive(Debug, Default)]
struct LedgerContents {
    /// Where the ledger stood just before it was last read.
    tip: Option<Tip>,
    last_read: Option<Event>,
    redacted: Vec<(Scope, TextHash)>,
    deleted: HashSet<u128>,
}

#[cfg_attr(not(feature = "proxy"), allow(dead_code, reason = "only a proxy is sent old text again"))]
impl Forgotten {
    /// Reads what is new in the ledger. If nothing is, that takes one look-up of one row. Any number of tasks may do
    /// so at once, and none waits for another.
    pub(crate) async fn refresh(&self, store: &dyn Store) -> Result<(), StoreError> {
        let tip = match store.tip(&ledger_id()).await {
            Err(StoreError::NoSession) if lock(&self.0).last_read.is_none() => return Ok(()),
            Err(StoreError::NoSession) => None,
            tip => tip?,
        };
        let last_read = match &*lock(&self.0) {
            known if tip.is_some() && known.tip == tip => return Ok(()),
            known => known.last_read.clone(),
        };
        let new = read(store, last_read.as_ref().map_or(0, |event| event.seq)).await?;
        if last_read.is_none() || new.first() == last_read.as_ref() {
            let (last, mut known) = (new.last().cloned(), lock(&self.0));
            known.add(new)?;
            // Another task may have read a different ledger meanwhile.
            known.tip = tip.filter(|_| known.last_read == last);
            return Ok(());
        }
        // The last event that was read is gone, so the ledger has been deleted since.
        let mut anew = LedgerContents::default();
        anew.add(read(store, 0).await?)?;
        *lock(&self.0) = anew;
        Ok(())
    }

    /// Removes what was redacted in a session of this tenant, or in all sessions.
    pub(crate) fn scrubber(&self, tenant: Option<&str>) -> Scrubber {
        self.scrubber_of(&Scope::Tenant(tenant.map(Into::into)))
    }

    /// How many texts have been redacted.
    pub(crate) fn redactions(&self) -> usize {
        lock(&self.0).redacted.len()
    }

    /// Whether [`note_deleted`] was given this key.
    pub(crate) fn is_deleted(&self, key: u128) -> bool {
        lock(&self.0).deleted.contains(&key)
    }

    fn scrubber_of(&self, wanted: &Scope) -> Scrubber {
        let mut scrubber = Scrubber::default();
        for (scope, hash) in &lock(&self.0).redacted {
            if *scope == Scope::All || scope == wanted {
                scrubber.add(hash.clone());
            }
        }
        scrubber
    }
}

impl LedgerContents {
    /// It passes over the events that it has already.
    fn add(&mut self, events: Vec<Event>) -> Result<(), StoreError> {
        for event in events {
            if event.seq != self.last_read.as_ref().map_or(0, |last| last.seq + 1) {
                continue;
            }
            if let EventKind::Note { name, data } = &event.kind
                && name == NOTE
            {
                match LedgerNote::deserialize(data) {
                    Ok(LedgerNote::Redacted { scope, hash }) => self.redacted.push((scope, hash)),
                    Ok(LedgerNote::Deleted(key)) => self.deleted.extend([u128::from_be_bytes(key)]),
                    Err(_) => return Err(StoreError::damaged(event.seq, "it is no entry of what was forgotten")),
                }
            }
            self.last_read = Some(event);
        }
        Ok(())
    }
}

async fn read(store: &dyn Store, from: Seq) -> Result<Vec<Event>, StoreError> {
    match events(store, &ledger_id(), from).try_collect().await {
        Err(StoreError::NoSession) => Ok(Vec::new()),
        events => events,
    }
}

/// Notes that the conversation which the caller knows by `key` was deleted.
pub(super) async fn note_deleted(store: &dyn Store, key: u128) -> Result<(), StoreError> {
    note(store, &LedgerNote::Deleted(key.to_be_bytes())).await
}

/// Notes that a text was redacted, unless that is known already.
pub(super) async fn note_redacted(store: &dyn Store, scope: Scope, redactor: &Redactor) -> Result<(), StoreError> {
    let known = Forgotten::default();
    known.refresh(store).await?;
    match redactor.hash_for(&known.scrubber_of(&scope)) {
        Some(hash) => note(store, &LedgerNote::Redacted { scope, hash }).await,
        None => Ok(()),
    }
}

async fn note(store: &dyn Store, entry: &LedgerNote) -> Result<(), StoreError> {
    let kind = EventKind::Note { name: NOTE.into(), data: serde_json::json!(entry) };
    let mut waits = WAITS.build();
    loop {
        match (try_note(store, &kind).await, waits.next()) {
            (Err(StoreError::Fenced | StoreError::Conflict | StoreError::Owned { .. }), Some(wait)) => {
                tokio::time::sleep(wait).await;
            }
            (outcome, _) => return outcome,
        }
    }
}

async fn try_note(store: &dyn Store, kind: &EventKind) -> Result<(), StoreError> {
    let id = ledger_id();
    let epoch = store.acquire(&id).await?;
    let written = append(store, &id, epoch, kind.clone()).await;
    super::release(store, &id, epoch).await;
    written
}

/// With a snapshot, which tells the next writer where the log ends without its being read.
async fn append(store: &dyn Store, id: &SessionId, epoch: Epoch, kind: EventKind) -> Result<(), StoreError> {
    let mut view = load(store, id).await?;
    let event = Event::new(view.state().next, super::now_ms(), kind);
    view.apply(&event)?;
    store.append(id, epoch, &[event], Some(&Snapshot(view))).await
}

fn ledger_id() -> SessionId {
    SessionId::new(LEDGER).expect("a valid id")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Runtime,
        store::{self, SqliteStore},
    };

    fn removes(forgotten: &Forgotten, tenant: Option<&str>, text: &str) -> bool {
        forgotten.scrubber(tenant).json(&format!("[\"{text}\"]")) == r#"["[redacted]"]"#
    }

    #[tokio::test]
    async fn a_redaction_holds_for_its_tenant_or_for_all_and_outlives_its_session() {
        let folder = tempfile::tempdir().unwrap();
        let runtime = Runtime::builder().store(SqliteStore::open(folder.path().join("log.db")).await.unwrap());
        let runtime = runtime.counter(|text: &str| text.len() as u64).start().await.unwrap();
        let (store, forgotten) = (runtime.store(), Forgotten::default());
        forgotten.refresh(store).await.unwrap();
        assert!(forgotten.scrubber(None).is_empty());

        runtime.tenant_session("acme", "a").await.unwrap().redact("of acme").await.unwrap();
        runtime.delete("a").await.unwrap();
        forgotten.refresh(store).await.unwrap();
        runtime.session("b").await.unwrap().redact("of nobody").await.unwrap();
        for _ in 0..2 {
            store::redact_all(store, "of all").await.unwrap();
        }
        forgotten.refresh(store).await.unwrap();
        let removed = |tenant| ["of acme", "of nobody", "of all"].map(|text| removes(&forgotten, tenant, text));
        assert_eq!(removed(Some("acme")), [true, false, true]);
        assert_eq!(removed(Some("other")), [false, false, true]);
        assert_eq!(removed(None), [false, true, true]);
        assert_eq!(lock(&forgotten.0).redacted.len(), 3);
    }

    #[tokio::test]
    async fn writers_take_turns_and_a_deleted_ledger_starts_again() {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(folder.path().join("log.db")).await.unwrap();
        let keys = (0..8).map(|n| u128::MAX - n);
        futures_util::future::try_join_all(keys.clone().map(|key| note_deleted(&store, key))).await.unwrap();
        let forgotten = Forgotten::default();
        forgotten.refresh(&store).await.unwrap();
        assert!(keys.clone().all(|key| forgotten.is_deleted(key)) && !forgotten.is_deleted(1));
        store::verify(&store, &ledger_id()).await.unwrap();

        store.delete(&ledger_id()).await.unwrap();
        note_deleted(&store, 1).await.unwrap();
        forgotten.refresh(&store).await.unwrap();
        assert!(forgotten.is_deleted(1) && !forgotten.is_deleted(u128::MAX));
    }
}
