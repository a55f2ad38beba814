//! Checking a whole log.

use std::pin::pin;

use futures_util::TryStreamExt;
use serde::Serialize;

use super::{SessionId, Store, StoreError, events, read::ensure_whole};
use crate::{engine::SessionView, model::Seq};

/// What [`verify`] found in a log with no damage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// How many events it holds.
    pub events: u64,
    /// How many compactions succeeded.
    pub compactions: u64,
    /// A turn that is running, or that a crash left open.
    pub open_turn: Option<Seq>,
    /// A compaction that is running, or that a crash left open.
    pub open_compaction: Option<Seq>,
}

/// Reads a session from its first event and checks checksums, seqs, turns and compactions, and that its
/// snapshot agrees with its log. The first fault is [`StoreError::Damaged`]. It may run beside a writer.
pub async fn verify(store: &dyn Store, id: &SessionId) -> Result<Verified, StoreError> {
    // Taken first, so that a writer cannot put it ahead of the events that are read.
    let snapshot = store.snapshot(id).await?;
    let mut view = SessionView::default();
    let mut events = pin!(events(store, id, 0));
    loop {
        if snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.next_seq() == view.state().next && snapshot.0.state() != view.state())
        {
            let last = view.state().next.saturating_sub(1);
            return Err(StoreError::damaged(last, "the snapshot taken after it disagrees with the log"));
        }
        let Some(event) = events.try_next().await? else { break };
        view.apply(&event)?;
    }
    ensure_whole(&view)?;
    let state = view.state();
    if snapshot.is_some_and(|snapshot| snapshot.next_seq() > state.next) {
        return Err(StoreError::damaged(state.next, "it is missing, and the snapshot includes it"));
    }
    Ok(Verified {
        events: state.next,
        compactions: state.compactions,
        open_turn: state.turn,
        open_compaction: state.lock,
    })
}
