//! Stores to test, and events to put in them.

use std::{io::Write, ops::Range, path::PathBuf, sync::Arc};

use foldlog::{
    Event, Seq, SessionId,
    store::{self, MemoryStore, Store, StoreError},
};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tempfile::TempDir;

/// An empty store, which is removed when this is dropped.
pub struct Place {
    pub store: Arc<dyn Store>,
    _folder: Option<TempDir>,
}

impl Place {
    pub async fn memory() -> Option<Self> {
        Some(Self { store: Arc::new(MemoryStore::new()), _folder: None })
    }

    pub async fn sqlite() -> Option<Self> {
        let (folder, path) = scratch();
        Some(Self { store: store::open(path.to_str().unwrap()).await.unwrap(), _folder: Some(folder) })
    }
}

/// Makes a test for each kind of store from each `async fn(&Place)`.
macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {
        $crate::support::on_every_store!(memory: $($test),+);
        $crate::support::on_every_store!(sqlite: $($test),+);
    };
    ($kind:ident: $($test:ident),+) => {
        mod $kind {$(
            #[tokio::test]
            async fn $test() {
                if let Some(place) = $crate::support::Place::$kind().await {
                    super::$test(&place).await;
                }
            }
        )+}
    };
}
pub(crate) use on_every_store;

/// Says what a test left out, past the harness's capture.
pub fn left_out(what: &str) {
    writeln!(std::io::stderr(), "left out: {what}").unwrap();
}

/// A folder, and a path in it where there is no file yet.
pub fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a store?#%.db");
    (folder, path)
}

pub fn id(name: impl AsRef<str>) -> SessionId {
    SessionId::new(name).unwrap()
}

pub fn event(seq: Seq, kind: Value) -> Event {
    serde_json::from_value(json!({"seq": seq, "time_ms": 1000 + seq, "kind": kind})).unwrap()
}

pub fn note(seq: Seq, text: &str) -> Event {
    event(seq, json!({"notice": {"text": text}}))
}

pub fn notes(seqs: Range<Seq>) -> Vec<Event> {
    seqs.map(|seq| note(seq, &format!("note {seq}"))).collect()
}

/// Creates a session with these events, and lets it go.
pub async fn put(store: &dyn Store, id: &SessionId, events: &[Event]) {
    let epoch = store.acquire(id).await.unwrap();
    store.append(id, epoch, events, None).await.unwrap();
    store.release(id, epoch).await.unwrap();
}

pub async fn log(store: &dyn Store, id: &SessionId) -> Result<Vec<Event>, StoreError> {
    store::events(store, id, 0).try_collect().await
}
