//! What sessions have cost, and how much room they take.

use serde::Serialize;

use super::{SessionId, Store, StoreError, load};
use crate::model::Bill;

/// The bill and the stored size of one session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Account {
    /// The session that it was forked from.
    pub parent: Option<SessionId>,
    /// Its own calls, without those of its parent.
    pub bill: Bill,
    /// As [`Store::size`] gives it.
    pub bytes: u64,
}

/// Reads one session's account, from its snapshot and the events since.
pub async fn account(store: &dyn Store, id: &SessionId) -> Result<Account, StoreError> {
    let view = load(store, id).await?;
    Ok(Account { parent: view.parent().cloned(), bill: view.bill().clone(), bytes: store.size(id).await? })
}
