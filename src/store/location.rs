//! Choosing a store by a path or a URL.

use std::sync::Arc;

use super::{SqliteStore, Store, StoreError};

/// Opens the store at `location`, and creates it if there is none. That is PostgreSQL for a
/// `postgres://` or `postgresql://` URL, and SQLite for a path.
pub async fn open(location: &str) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match LocationKind::of(location)? {
        LocationKind::Sqlite => Arc::new(SqliteStore::open(location).await?),
        #[cfg(feature = "postgres")]
        LocationKind::Postgres => Arc::new(super::PostgresStore::open(location).await?),
    })
}

/// Opens the store at `location` only to read it. If there is none, it answers [`StoreError::NoStore`].
pub async fn open_read_only(location: &str) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match LocationKind::of(location)? {
        LocationKind::Sqlite => Arc::new(SqliteStore::open_read_only(location).await?),
        #[cfg(feature = "postgres")]
        LocationKind::Postgres => Arc::new(super::PostgresStore::open_read_only(location).await?),
    })
}

enum LocationKind {
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres,
}

impl LocationKind {
    /// Errors name paths, so what may hold a password is not taken for one: any URL, a mistyped one for
    /// PostgreSQL, or libpq's `key=value` form.
    fn of(location: &str) -> Result<Self, StoreError> {
        let location = location.to_ascii_lowercase();
        match location.split_once(':') {
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                Err(StoreError::Location("this build of foldlog lacks the `postgres` feature".into()))
            }
            _ if location.is_empty() || location.contains("://") || location.contains("password=") => {
                Err(StoreError::Location("give the path of a file, or a postgres:// URL".into()))
            }
            _ => Ok(Self::Sqlite),
        }
    }
}
