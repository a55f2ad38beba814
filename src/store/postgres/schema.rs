//! Finding the store's tables, and creating them.

use deadpool_postgres::{Object, PoolError};
use tokio_postgres::{Client, error::SqlState};

use super::{
    PostgresOptions,
    db::{Db, failure, pool_failure},
};
use crate::{log::version::NEWEST_VERSION, model::StoreError, store::rows::newer};

/// The tables, which are the same in every version of the format.
const SCHEMA: &str = include_str!("schema.sql");
/// The key of the advisory lock under which they are created: `foldlog` in ASCII.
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
        // Out of the pool, so that any failure closes it and so ends the transaction.
        0 => create(&Object::take(client)).await,
        _ => Ok(()),
    }
}

async fn create(client: &Client) -> Result<(), StoreError> {
    let begin = format!(
        "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = 0;
         SELECT pg_advisory_xact_lock({CREATION_LOCK})"
    );
    client.batch_execute(&begin).await.map_err(failure)?;
    // Asked again under the lock: another process may have got here first.
    if version(client).await? == 0 {
        client.batch_execute(SCHEMA).await.map_err(failure)?;
    }
    client.batch_execute("COMMIT").await.map_err(failure)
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
        Some(found) if found > NEWEST_VERSION.into() => Err(newer(found)),
        Some(found @ 1..) => Ok(found),
        _ => Err(StoreError::NotAStore("the table foldlog_format holds no version".into())),
    }
}
