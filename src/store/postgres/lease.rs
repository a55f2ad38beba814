//! Who owns a session. A lease only decides who may take a new epoch: it is the epoch that keeps a log
//! from forking, so nothing depends on a process noticing that its lease has lapsed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::MissedTickBehavior;
use tokio_postgres::types::Type;

use super::{
    PostgresOptions,
    db::{Db, Params, failure},
};
use crate::{lock::lock, model::StoreError, store::SessionId};

const ACQUIRE: &str = "
    INSERT INTO foldlog_sessions AS s (id, epoch, owner, holder, lease_ends)
    VALUES ($1, nextval('foldlog_epochs'), $2, $3, clock_timestamp() + make_interval(secs => $4))
    ON CONFLICT (id) DO UPDATE
    SET epoch = nextval('foldlog_epochs'), owner = $2, holder = $3,
        lease_ends = clock_timestamp() + make_interval(secs => $4)
    WHERE s.holder IS NULL OR s.holder = $3 OR s.lease_ends < clock_timestamp()
    RETURNING epoch";

/// Renews leases, and returns those that a newer epoch has replaced. It skips locked rows so that it cannot
/// deadlock with a group of appends, which renew their own leases.
const RENEW: &str = "
    WITH held AS (SELECT * FROM unnest($1, $2) AS held (id, epoch)),
    renewed AS (
        UPDATE foldlog_sessions SET lease_ends = clock_timestamp() + make_interval(secs => $3)
        WHERE key IN (
            SELECT key FROM foldlog_sessions s JOIN held USING (id, epoch) FOR NO KEY UPDATE OF s SKIP LOCKED
        )
    )
    SELECT id, epoch FROM held
    WHERE NOT EXISTS (SELECT FROM foldlog_sessions s WHERE s.id = held.id AND s.epoch = held.epoch)";

pub(super) struct Leases {
    owner: String,
    /// A random number that tells this owner from another of the same name, such as the process before a restart.
    token: i64,
    length: Duration,
    /// Only these are renewed, so a lease lapses if the answer to acquiring or releasing it was lost.
    held: Mutex<HashMap<SessionId, i64>>,
}

impl Leases {
    pub(super) fn new(options: &PostgresOptions) -> Result<Self, StoreError> {
        let token = getrandom::u64().map_err(StoreError::unavailable)?.cast_signed();
        Ok(Self { owner: options.owner.clone(), token, length: options.lease, held: Mutex::default() })
    }

    pub(super) async fn acquire(&self, db: &Db, id: &SessionId) -> Result<i64, StoreError> {
        let name = id.as_str();
        let seconds = self.length.as_secs_f64();
        loop {
            let params: &Params =
                &[(&name, Type::TEXT), (&self.owner, Type::TEXT), (&self.token, Type::INT8), (&seconds, Type::FLOAT8)];
            if let Some(row) = db.query(ACQUIRE, params).await?.pop() {
                let epoch: i64 = row.try_get(0).map_err(failure)?;
                lock(&self.held).entry(id.clone()).and_modify(|held| *held = epoch.max(*held)).or_insert(epoch);
                return Ok(epoch);
            }
            // Find out who holds it. If nobody does, it was released or deleted just now, so try again.
            let sql = "SELECT owner FROM foldlog_sessions WHERE id = $1 AND holder IS NOT NULL";
            if let Some(row) = db.query(sql, &[(&name, Type::TEXT)]).await?.pop() {
                return Err(StoreError::Owned { owner: row.try_get(0).map_err(failure)? });
            }
        }
    }

    pub(super) async fn release(&self, db: &Db, id: &SessionId, epoch: i64) -> Result<(), StoreError> {
        self.forget(id, epoch);
        let sql = "UPDATE foldlog_sessions SET holder = NULL WHERE id = $1 AND epoch = $2";
        db.query(sql, &[(&id.as_str(), Type::TEXT), (&epoch, Type::INT8)]).await.map(drop)
    }

    pub(super) async fn keep_renewing(self: Arc<Self>, db: Db) {
        if self.length.is_zero() {
            return;
        }
        let mut ticks = tokio::time::interval(self.length / 3);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            // Given up before the leases lapse, so that a silent connection is replaced in time.
            match tokio::time::timeout(self.length / 2, self.renew(&db)).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::warn!(%error, "leases were not renewed"),
                Err(_) => tracing::warn!("leases were not renewed in time"),
            }
        }
    }

    async fn renew(&self, db: &Db) -> Result<(), StoreError> {
        let (ids, epochs): (Vec<_>, Vec<_>) =
            lock(&self.held).iter().map(|(id, epoch)| (id.to_string(), *epoch)).unzip();
        if ids.is_empty() {
            return Ok(());
        }
        let seconds = self.length.as_secs_f64();
        let lost =
            db.query(RENEW, &[(&ids, Type::TEXT_ARRAY), (&epochs, Type::INT8_ARRAY), (&seconds, Type::FLOAT8)]).await?;
        for row in lost {
            self.forget(&SessionId::new(row.get::<_, &str>(0)).map_err(StoreError::unavailable)?, row.get(1));
        }
        Ok(())
    }

    fn forget(&self, id: &SessionId, epoch: i64) {
        let mut held = lock(&self.held);
        if held.get(id) == Some(&epoch) {
            held.remove(id);
        }
    }
}
