//! Finding the store's tables, creating them, and raising their version.

use deadpool_postgres::{Object, PoolError};
use tokio_postgres::{Client, error::SqlState};

use super::{
    PostgresOptions,
    db::{Db, failure, pool_failure},
};
use crate::{log::record::FORMAT_VERSION, model::StoreError, store::rows::newer};

/// The tables, which are the same in every version of the format.
const SCHEMA: &str = include_str!("schema.sql");
/// The key of the advisory lock under which they are created or raised: `foldlog` in ASCII.
const CREATION_LOCK: i64 = 0x66_6f6c_646c_6f67;

pub(super) async fn prepare(db: &Db, options: &PostgresOptions) -> Result<(), StoreError> {
    let no_store = || StoreError::NoStore(options.place());
    let client = db.connect().await.map_err(|error| match error {
        PoolError::Backend(error) if options.read_only && error.code() == Some(&SqlState::INVALID_CATALOG_NAME) => {
            no_store()
        }
        error => pool_failure(error),
    })?;
    match version(&client).await? {
        0 if options.read_only => Err(no_store()),
        found if options.read_only || found == u32::from(FORMAT_VERSION) => Ok(()),
        // Out of the pool, so that any failure closes it and so ends the transaction.
        _ => create_or_raise(&Object::take(client)).await,
    }
}

/// Brings the database to this release's version of the format, in one transaction. Stored records keep their own.
async fn create_or_raise(client: &Client) -> Result<(), StoreError> {
    let begin = format!(
        "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = 0;
         SELECT pg_advisory_xact_lock({CREATION_LOCK})"
    );
    client.batch_execute(&begin).await.map_err(failure)?;
    // Asked again under the lock: another process may have got here first.
    let change = match version(client).await? {
        0 => format!("{SCHEMA} INSERT INTO foldlog_format VALUES ({FORMAT_VERSION})"),
        _ => format!("UPDATE foldlog_format SET version = {FORMAT_VERSION}"),
    };
    client.batch_execute(&format!("{change}; COMMIT")).await.map_err(failure)
}

/// The version of the store's format, or 0 if the search path has no store.
async fn version(client: &Client) -> Result<u32, StoreError> {
    // Not `to_regclass`, whose cache can miss a table that was made while this waited for the lock.
    let find = "SELECT FROM pg_tables WHERE tablename = 'foldlog_format' AND schemaname = ANY (current_schemas(false))";
    if client.query_typed(find, &[]).await.map_err(failure)?.is_empty() {
        return Ok(0);
    }
    let rows = client.query_typed("SELECT * FROM foldlog_format", &[]).await.map_err(failure)?;
    match rows.first().and_then(|row| row.try_get("version").ok()).map(i32::cast_unsigned) {
        Some(found) if found > FORMAT_VERSION.into() => Err(newer(found)),
        Some(found @ 1..) => Ok(found),
        _ => Err(StoreError::NotAStore("the table foldlog_format holds no version".into())),
    }
}
