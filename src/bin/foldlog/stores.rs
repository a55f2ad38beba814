//! Naming and opening a store, and finding its sessions.

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use clap::{Args, builder::NonEmptyStringValueParser};
use foldlog::{
    SessionId,
    report::Overview,
    store::{self, MemoryStore, PostgresOptions, PostgresStore, SessionInfo, Store, StoreError},
};
use futures_util::TryStreamExt;

use crate::terminal;

pub const IN_MEMORY: &str = ":memory:";

#[derive(Args)]
pub struct Location {
    /// An SQLite file or a postgres:// URL [default: the proxy's file, in your data folder]
    #[arg(long, value_name = "PATH|URL", value_parser = NonEmptyStringValueParser::new())]
    #[arg(default_value_t = default_location(), hide_default_value = true)]
    pub store: String,
}

/// One session of a store.
#[derive(Args)]
pub struct StoredSession {
    #[command(flatten)]
    pub location: Location,
    /// The session's id
    #[arg(long, value_name = "ID")]
    pub session: SessionId,
}

impl Location {
    pub async fn read(&self) -> Result<Arc<dyn Store>, StoreError> {
        store::open_read_only(&self.store).await
    }
}

impl StoredSession {
    pub fn name(&self) -> String {
        format!("session `{}`", self.session)
    }

    /// Opens the store to read, once the session is known to be in it, so that a slip creates no store.
    pub async fn existing(&self) -> Result<Arc<dyn Store>> {
        let store = self.location.read().await?;
        match store.read(&self.session, 0, 1).await {
            Ok(_) | Err(StoreError::Damaged { .. }) => Ok(store),
            Err(error) => Err(error).context(self.name()),
        }
    }

    pub async fn writable(&self) -> Result<Arc<dyn Store>> {
        self.existing().await?;
        Ok(store::open(&self.location.store).await?)
    }
}

/// When a session was last written to.
pub fn updated(session: &SessionInfo) -> String {
    if session.events == 0 { "never".into() } else { terminal::local_time(session.updated_ms, "%Y-%m-%d %H:%M") }
}

pub async fn latest_first(store: &dyn Store) -> Result<Vec<SessionInfo>, StoreError> {
    let mut sessions: Vec<_> = store::sessions(store, None).try_collect().await?;
    sessions.sort_by_key(|session| Reverse(session.updated_ms));
    Ok(sessions)
}

/// The session with this id, or else the latest that its agent knows by it. With no id, the latest of all.
pub async fn find(store: &dyn Store, name: Option<&SessionId>) -> Result<SessionId> {
    let Some(name) = name else {
        let latest = latest_first(store).await?.into_iter().next();
        return Ok(latest.ok_or(StoreError::NoSession).context("the store is empty")?.id);
    };
    if store.read(name, 0, 1).await.err() != Some(StoreError::NoSession) {
        return Ok(name.clone());
    }
    for session in latest_first(store).await? {
        if Overview::read(store, &session.id).await.is_ok_and(|one| one.agent_id.as_deref() == Some(name.as_str())) {
            return Ok(session.id);
        }
    }
    Err(StoreError::NoSession).context(format!("session `{name}`"))
}

/// What was read of one of many sessions. One that was deleted meanwhile gives `None`, and so, with a note, does one
/// that is damaged.
pub fn if_readable<T>(id: &SessionId, read: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    match read {
        Err(StoreError::NoSession) => Ok(None),
        Err(error @ (StoreError::Damaged { .. } | StoreError::Newer { .. })) => {
            terminal::stderr(format!("session `{id}` cannot be read: {error}"));
            Ok(None)
        }
        read => read.map(Some),
    }
}

/// The folder for all that foldlog keeps on this machine.
pub fn data_folder() -> PathBuf {
    dirs::data_local_dir().unwrap_or_default().join("foldlog")
}

/// The file that the proxy uses, and the other commands read, unless they are given a store.
pub fn default_location() -> String {
    data_folder().join("sessions.db").display().to_string()
}

/// Whether a location is a path. Any other may hold a password, and is never printed.
pub fn is_file(location: &str) -> bool {
    location != IN_MEMORY && !location.contains("://") && !location.contains("password=")
}

/// A store's name, with no password in it.
pub fn name(location: &str) -> &str {
    if is_file(location) || location == IN_MEMORY { location } else { "the database" }
}

/// Whether several proxies may be serving the same sessions from it.
pub fn is_shared(location: &str) -> bool {
    location
        .split_once(':')
        .is_some_and(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql"))
}

/// Opens a store as the proxy does.
pub async fn open_for_proxy(location: &str) -> Result<Arc<dyn Store>> {
    if location == IN_MEMORY {
        return Ok(Arc::new(MemoryStore::new()));
    }
    if is_shared(location) {
        // The proxy that gets a request takes its session at once, also from one that was killed.
        let options = location.parse::<PostgresOptions>()?.without_leases();
        return Ok(Arc::new(PostgresStore::open_with(options).await?));
    }
    if is_file(location) {
        create_private(Path::new(location)).with_context(|| format!("cannot create {location}"))?;
    }
    Ok(store::open(location).await?)
}

/// Opens a file to append to, and creates it and its folders for their owner alone. SQLite gives its other files
/// the same mode.
pub fn create_private(path: &Path) -> std::io::Result<fs::File> {
    let mut folders = fs::DirBuilder::new();
    let mut file = fs::File::options();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folders.mode(0o700);
        file.mode(0o600);
    }
    if let Some(folder) = path.parent() {
        folders.recursive(true).create(folder)?;
    }
    file.append(true).create(true).open(path)
}

/// Erases the pieces of deleted sessions that a database may keep. That needs free disk, which deleting does not.
pub async fn erase_remains(store: &dyn Store) {
    if let Err(error) = store.purge().await {
        terminal::stderr(format!(
            "warning: pieces of what was deleted may stay in the file until the next deletion: {error}"
        ));
    }
}
