//! Running a statement: a pooled connection, a deadline, and a typed error.

use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use tokio_postgres::{
    Row,
    error::SqlState,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::PostgresOptions;
use crate::{model::StoreError, net::causes};

pub(super) type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

#[derive(Clone)]
pub(super) struct Db {
    pool: Pool,
    timeout: Duration,
}

impl Db {
    pub(super) fn new(options: &PostgresOptions, tls: &MakeRustlsConnect, size: usize) -> Result<Self, StoreError> {
        let timeout = options.timeout;
        // The server's own defaults might acknowledge a commit before it is on disk, or wait for ever.
        let setup = format!(
            "SET statement_timeout = {}; SET lock_timeout = {}; SET default_transaction_isolation = 'read committed';
             SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
            timeout.as_millis(),
            (timeout / 4).as_millis(),
        );
        let set_up = Hook::async_fn(move |client, _| {
            let setup = setup.clone();
            Box::pin(async move { client.batch_execute(&setup).await.map_err(HookError::Backend) })
        });
        let pool = Pool::builder(Manager::new(options.config.clone(), tls.clone())).max_size(size).post_create(set_up);
        Ok(Self { pool: pool.build().map_err(StoreError::unavailable)?, timeout })
    }

    /// Runs one statement as its own transaction, in one round trip. The server then never waits for this
    /// process while it holds a lock, so a process that is paused holds up no other.
    ///
    /// The statement is not prepared: a plan made while the tables were small would outlast that, and the
    /// driver logs the parameters of prepared statements.
    pub(super) async fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, StoreError> {
        self.in_time(async {
            let mut connection = Connection(Some(self.connect().await.map_err(pool_failure)?));
            let rows = connection.0.as_ref().expect("just set").query_typed(sql, params).await.map_err(failure)?;
            drop(connection.0.take());
            Ok(rows)
        })
        .await
    }

    pub(super) async fn connect(&self) -> Result<Object, PoolError> {
        self.pool.get().await
    }

    pub(super) async fn in_time<T>(&self, work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let late = |_| StoreError::unavailable(format_args!("the database did not answer in {:?}", self.timeout));
        tokio::time::timeout(self.timeout, work).await.map_err(late)?
    }
}

/// Closes a connection whose statement failed or was abandoned, instead of pooling it. It may never
/// answer again, or lead to a server that has become a standby.
struct Connection(Option<Object>);

impl Drop for Connection {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

pub(super) fn pool_failure(error: PoolError) -> StoreError {
    match error {
        PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => failure(error),
        error => StoreError::unavailable(error),
    }
}

/// Not a `From`, which would make the driver's error a part of the public API.
pub(super) fn failure(error: tokio_postgres::Error) -> StoreError {
    let Some(error) = error.as_db_error() else { return StoreError::Unavailable(causes(&error)) };
    match *error.code() {
        SqlState::DISK_FULL => StoreError::Full,
        SqlState::READ_ONLY_SQL_TRANSACTION => StoreError::ReadOnly,
        SqlState::LOCK_NOT_AVAILABLE => StoreError::Locked,
        SqlState::DUPLICATE_TABLE => StoreError::NotAStore(error.message().into()),
        // Without its detail, which may quote a row.
        _ => StoreError::unavailable(error.message()),
    }
}
