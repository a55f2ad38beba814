//! Stores to test, and events to put in them.

use std::{
    any::Any,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use foldlog::{
    Event, Seq, SessionId,
    store::{self, MemoryStore, Store, StoreError},
};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use crate::common::left_out;

/// The version of the format that this release writes.
pub const VERSION: u8 = 4;

/// An empty store, which is removed when this is dropped.
pub struct Place {
    pub store: Arc<dyn Store>,
    /// Where to open it again. A store in memory has none.
    pub location: String,
    _ground: Box<dyn Any>,
}

impl Place {
    pub async fn memory() -> Option<Self> {
        Some(Self { store: Arc::new(MemoryStore::new()), location: String::new(), _ground: Box::new(()) })
    }

    pub async fn sqlite() -> Option<Self> {
        let (folder, path) = scratch();
        Some(Self::at(path.display().to_string(), folder).await)
    }

    #[cfg(all(unix, feature = "postgres"))]
    pub async fn postgres() -> Option<Self> {
        let schema = crate::cluster::Schema::new().await?;
        Some(Self::at(schema.url.clone(), schema).await)
    }

    async fn at(location: String, ground: impl Any) -> Self {
        Self { store: store::open(&location).await.unwrap(), location, _ground: Box::new(ground) }
    }

    /// Another store of the same kind, which holds a sample and has not been opened. Its `store` is not to be used.
    pub async fn restored_from(&self, sample: &Path) -> Self {
        let store = Arc::new(MemoryStore::new());
        #[cfg(all(unix, feature = "postgres"))]
        if self.is_postgres() {
            let schema = crate::cluster::Schema::new().await.unwrap();
            crate::cluster::connect(&schema.url)
                .await
                .batch_execute(&fs::read_to_string(sample).unwrap())
                .await
                .unwrap();
            return Self { store, location: schema.url.clone(), _ground: Box::new(schema) };
        }
        let (folder, path) = scratch();
        fs::write(&path, fs::read(sample).unwrap()).unwrap();
        Self { store, location: path.display().to_string(), _ground: Box::new(folder) }
    }

    /// The store as another process would have it.
    pub async fn reopen(&self) -> Arc<dyn Store> {
        if self.location.is_empty() { self.store.clone() } else { store::open(&self.location).await.unwrap() }
    }

    pub fn is_postgres(&self) -> bool {
        self.location.contains("://")
    }

    /// Runs SQL behind the store's back. The names of tables are written in braces.
    pub async fn execute(&self, sql: &str) {
        let sql = sql.replace('{', if self.is_postgres() { "foldlog_" } else { "" }).replace('}', "");
        #[cfg(all(unix, feature = "postgres"))]
        if self.is_postgres() {
            return crate::cluster::connect(&self.location).await.batch_execute(&sql).await.unwrap();
        }
        rusqlite::Connection::open(&self.location).unwrap().execute_batch(&sql).unwrap();
    }

    /// The version of the format that the database says it is in.
    pub async fn version(&self) -> u8 {
        #[cfg(all(unix, feature = "postgres"))]
        if self.is_postgres() {
            let client = crate::cluster::connect(&self.location).await;
            return client.query_one("SELECT version FROM foldlog_format", &[]).await.unwrap().get::<_, i32>(0) as u8;
        }
        let db = rusqlite::Connection::open(&self.location).unwrap();
        db.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
    }

    pub async fn set_version(&self, version: u8) {
        let set = if self.is_postgres() { "UPDATE {format} SET version" } else { "PRAGMA user_version" };
        self.execute(&format!("{set} = {version}")).await;
    }

    /// The SQL for some bytes.
    pub fn blob(&self, bytes: &[u8]) -> String {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        if self.is_postgres() { format!("'\\x{hex}'") } else { format!("x'{hex}'") }
    }
}

/// Makes a test for each kind of store from each `async fn(&Place)`.
macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {
        $crate::support::on_every_store!(memory: $($test),+);
        $crate::support::on_every_database!($($test),+);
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

/// The same for the stores that outlast a process.
macro_rules! on_every_database {
    ($($test:ident),+ $(,)?) => {
        $crate::support::on_every_store!(sqlite: $($test),+);
        #[cfg(all(unix, feature = "postgres"))]
        $crate::support::on_every_store!(postgres: $($test),+);
    };
}
pub(crate) use on_every_database;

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

/// Asks until there is an answer, for what another process or the database's clock brings about.
pub async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let answer = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(20));
        loop {
            ticks.tick().await;
            if let Some(answer) = ask().await {
                return answer;
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(120), answer).await.expect("it never happened")
}

/// Runs a command that must succeed, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Text that compresses little, so that it takes about this much room in a store.
pub fn noise(random: &mut fastrand::Rng, bytes: usize) -> String {
    std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
}
