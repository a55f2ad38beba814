//! Choosing a store by a path or a URL.

use std::sync::Arc;

use super::{SqliteStore, Store, StoreError};

/// Opens the store at `location`, and creates it if there is none. That is PostgreSQL for a
/// `postgres://` or `postgresql://` URL, and SQLite for a path.
pub async fn open(location: &str) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match Kind::of(location)? {
        Kind::Sqlite => Arc::new(SqliteStore::open(location).await?),
        #[cfg(feature = "postgres")]
        Kind::Postgres => Arc::new(super::PostgresStore::open(location).await?),
    })
}

/// Opens the store at `location` only to read it. If there is none, it answers [`StoreError::NoStore`].
pub async fn open_read_only(location: &str) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match Kind::of(location)? {
        Kind::Sqlite => Arc::new(SqliteStore::open_read_only(location).await?),
        #[cfg(feature = "postgres")]
        Kind::Postgres => Arc::new(super::PostgresStore::open_read_only(location).await?),
    })
}

enum Kind {
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres,
}

impl Kind {
    /// No URL is taken for a path, because errors name paths and a URL may hold a password.
    fn of(location: &str) -> Result<Self, StoreError> {
        match location.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            None => Ok(Self::Sqlite),
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => Ok(Self::Postgres),
            #[cfg(not(feature = "postgres"))]
            Some("postgres" | "postgresql") => {
                Err(StoreError::Location("this build of foldlog lacks the `postgres` feature".into()))
            }
            Some(_) => Err(StoreError::Location("give the path of a file, or a postgres:// URL".into())),
        }
    }
}
