//! The requests for which a session reads its own log before it decides.

use std::sync::Arc;

use super::journal::Journal;
use crate::{
    engine::{self, Earlier, History, Overlap, RewindTo, SessionView, SyncPlan},
    log::{ClientCopy, Rewound},
    model::{Error, Seq},
    store,
    wire::{Header, Message},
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
        let mut plan = self.plan(history, &copy, self.engine.view()).await?;
        let is_summarizing = self.engine.state().lock.is_some() || self.slot.memory().background.holder().is_some();
        if is_summarizing && (plan.rewind.is_some() || plan.voids_summary) {
            return Err(Error::Busy);
        }
        let store = &*self.slot.environment.store;
        let mut then: Option<Earlier> = None;
        while let Some(to) = plan.rewind.take() {
            let view = store::view_at(store, &self.slot.id, to).await?;
            let is_unrevised = copy.can_rewind(view.state().next);
            // The rewind also takes back revisions of earlier messages, so those are compared again.
            if !is_unrevised {
                copy = store::client_copy(store, &self.slot.id, &view).await?;
                plan = self.plan(history, &copy, &view).await?.keeping_uncut(plan);
            }
            then = Some(Earlier { view, is_unrevised: is_unrevised && then.is_none() });
        }
        let header_bytes = if self.engine.has_header(&header) { 0 } else { header.bytes() };
        let slow = self.engine.cx().sizer.is_slow(header_bytes + plan.bytes());
        let (events, synced) = self.decide(slow, |engine| engine.sync(header, plan, then)).await?;
        self.commit(events).await?;
        Ok(synced)
    }

    /// What `history` changes in the session as of `view`, whose client's copy is `copy`.
    async fn plan(&self, history: &History, copy: &ClientCopy, view: &SessionView) -> Result<SyncPlan, Error> {
        let alignment = history.align(copy);
        let mut logged = Vec::new();
        for seq in alignment.differences.iter().map(|difference| copy.entries[difference.logged].seq) {
            logged.push(match view.state().surface.find(seq).filter(|node| node.rewrite.is_none()) {
                Some(whole) => whole.message().clone(),
                None => {
                    let event = store::present_event(&*self.slot.environment.store, &self.slot.id, view, seq).await?;
                    // A message that was left out has no text.
                    event.message().map_or_else(|| Message::user(""), |(_, message)| message.clone())
                }
            });
        }
        let mut plan = SyncPlan::new(history, alignment, &logged, copy, view.state())?;
        for (index, seq) in plan.cut_off.clone() {
            let event = store::present_event(&*self.slot.environment.store, &self.slot.id, view, seq).await?;
            plan.uncut.extend(event.message().map(|(_, message)| (index, message.clone())));
        }
        Ok(plan)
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
