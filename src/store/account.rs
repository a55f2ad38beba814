//! What sessions have cost, and how much room they take.

use std::{collections::BTreeMap, pin::pin};

use futures_util::TryStreamExt;
use serde::Serialize;

use super::{SessionId, Store, StoreError, events, load, read::sessions};
use crate::{cost::CostModel, model::Bill};

/// The bill and the stored size of one session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Account {
    /// Its tenant, if it has one.
    pub tenant: Option<String>,
    /// The session that it was forked from.
    pub parent: Option<SessionId>,
    /// Its own calls, without those of its parent.
    pub bill: Bill,
    /// As [`Store::size`] gives it.
    pub bytes: u64,
}

/// The accounts of one tenant's sessions, added up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Total {
    /// The tenant, or `None` for the sessions that have none.
    pub tenant: Option<String>,
    /// How many sessions.
    pub sessions: u64,
    /// Their calls.
    pub bill: Bill,
    /// Their stored size.
    pub bytes: u64,
}

/// Reads one session's account, from its snapshot and the events since.
pub async fn account(store: &dyn Store, id: &SessionId) -> Result<Account, StoreError> {
    let view = load(store, id).await?;
    Ok(Account {
        tenant: view.tenant().map(Into::into),
        parent: view.parent().cloned(),
        bill: view.bill().clone(),
        bytes: store.size(id).await?,
    })
}

/// Reads a session's whole log, to price each of its calls.
pub async fn costs(store: &dyn Store, id: &SessionId) -> Result<CostModel, StoreError> {
    let mut model = CostModel::default();
    update_costs(store, id, &mut model).await?;
    Ok(model)
}

/// Gives `model` the events of a session that it does not have yet.
pub async fn update_costs(store: &dyn Store, id: &SessionId, model: &mut CostModel) -> Result<(), StoreError> {
    let mut events = pin!(events(store, id, model.view().state().next));
    while let Some(event) = events.try_next().await? {
        model.apply(&event)?;
    }
    Ok(())
}

/// Adds up the account of every session by tenant, in the order of their names, and sets the gauge
/// `foldlog_stored_bytes`. A session that cannot be read fails it, because the bill would be short.
pub async fn totals(store: &dyn Store) -> Result<Vec<Total>, StoreError> {
    let mut totals: BTreeMap<Option<String>, Total> = BTreeMap::new();
    let mut sessions = pin!(sessions(store, None));
    while let Some(session) = sessions.try_next().await? {
        let Account { tenant, bill, bytes, .. } = match account(store, &session.id).await {
            // It was deleted after it was listed.
            Err(StoreError::NoSession) => continue,
            account => account?,
        };
        let total = totals.entry(tenant.clone()).or_insert_with(|| Total { tenant, ..Total::default() });
        total.sessions += 1;
        total.bytes += bytes;
        bill.charges().iter().for_each(|charge| total.bill.add(charge.clone()));
    }
    for Total { tenant, bytes, .. } in totals.values() {
        metrics::gauge!("foldlog_stored_bytes", "tenant" => tenant.clone().unwrap_or_default()).set(*bytes as f64);
    }
    Ok(totals.into_values().collect())
}
