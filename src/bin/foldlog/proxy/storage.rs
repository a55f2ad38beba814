//! The proxy's store.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result};
use foldlog::store::{self, MemoryStore, PostgresOptions, PostgresStore, Store};

pub const IN_MEMORY: &str = ":memory:";

/// The file that the proxy uses, and the other commands read, unless they are given a store.
pub fn default_location() -> String {
    dirs::data_local_dir().unwrap_or_default().join("foldlog").join("sessions.db").display().to_string()
}

/// Whether several proxies may be serving the same sessions from it.
pub fn is_shared(location: &str) -> bool {
    location
        .split_once(':')
        .is_some_and(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql"))
}

pub async fn open(location: &str) -> Result<Arc<dyn Store>> {
    if location == IN_MEMORY {
        return Ok(Arc::new(MemoryStore::new()));
    }
    if is_shared(location) {
        // The proxy that gets a request takes its session at once, also from one that was killed.
        let options = location.parse::<PostgresOptions>()?.without_leases();
        return Ok(Arc::new(PostgresStore::open_with(options).await?));
    }
    // The library refuses these, and does not quote them because they may hold a password.
    if !location.contains("://") && !location.contains("password=") {
        create_private(Path::new(location)).with_context(|| format!("cannot create {location}"))?;
    }
    Ok(store::open(location).await?)
}

/// Creates the file and its folders for their owner alone. SQLite gives its other files the same mode.
fn create_private(path: &Path) -> std::io::Result<()> {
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
    file.append(true).create(true).open(path).map(drop)
}
