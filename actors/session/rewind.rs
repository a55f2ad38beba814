//! The requests for which a session reads its own log before it decides.

use std::sync::Arc;

use super::journal::Journal;
use crate::{
    engine::{self, History, Overlap, RewindTo, SyncPlan},
    log::{ClientCopy, Rewound},
    model::{Error, Seq},
    store,
    wire::Header,
};

impl Journal {
    pub(super) async fn rewind(&mut self, to: RewindTo) -> Result<Arc<Rewound>, Error> {
        self.ready().await?;
        let then = store::view_at(&*self.slot.environment.store, &self.slot.id, to).await?;
        let (events, rewound) = engine::rewind(self.engine.state(), then.state())?;
        self.commit(events).await?;
        self.slot.memory().last_request = None;
        Ok(rewound)
    }

    /// Gives the id of the turn that it leaves open.
    pub(super) async fn sync(&mut self, header: Arc<Header>, history: &History) -> Result<(Seq, Overlap), Error> {
        let mut copy = self.client_copy().await?;
        let mut plan = SyncPlan::new(history, &copy)?;
        if plan.rewind.is_some() && self.engine.state().lock.is_some() {
            return Err(Error::Busy);
        }
        let store = &*self.slot.environment.store;
        let mut then = None;
        while let Some(to) = plan.rewind.take() {
            let view = then.insert(store::view_at(store, &self.slot.id, to).await?);
            // The rewind also takes back revisions of earlier messages, so those are compared again.
            if !copy.can_rewind(view.state().next) {
                copy = store::client_copy(store, &self.slot.id, view).await?;
                plan = SyncPlan::new(history, &copy)?;
            }
        }
        let header_bytes = if self.engine.has_header(&header) { 0 } else { header.bytes() };
        let slow = self.engine.cx().sizer.is_slow(header_bytes + plan.bytes());
        let (events, synced) = self.decide(slow, |engine| engine.sync(header, plan, then)).await?;
        self.commit(events).await?;
        Ok(synced)
    }

    /// The engine keeps it from now on.
    pub(super) async fn client_copy(&mut self) -> Result<Arc<ClientCopy>, Error> {
        self.ready().await?;
        if let Some(kept) = self.engine.view().client_copy() {
            return Ok(kept.clone());
        }
        let copy = store::client_copy(&*self.slot.environment.store, &self.slot.id, self.engine.view()).await?;
        self.engine.set_client_copy(Some(copy.clone()));
        Ok(copy)
    }
}
