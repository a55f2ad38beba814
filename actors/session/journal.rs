//! A session's engine and its store, kept in step. Memory never runs ahead of what is stored.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};

use super::slot::{Head, Memory, Slot, Tenure};
use crate::{
    actors::lifecycle::blocking,
    engine::{Engine, SessionView, Snapshot},
    log::{Event, EventKind, Redaction, Redactor, TurnOutcome},
    model::{Error, Seq, StoreError},
    store::{self, Epoch},
};

/// A snapshot stores the whole surface a second time. Fewer events than this are read in a few milliseconds.
const LEAST_SPARED_EVENTS: Seq = 1000;

pub(super) struct Journal {
    pub(super) slot: Arc<Slot>,
    pub(super) engine: Engine,
    freshness: Freshness,
    /// The first event that the last snapshot does not include.
    snapshot: Seq,
}

/// How the engine stands to the store.
#[derive(Clone, Copy, PartialEq)]
enum Freshness {
    Unloaded,
    /// A write failed, so the store may hold events that the engine does not.
    Behind(Epoch),
    Current(Epoch),
}

impl Journal {
    pub(super) fn new(slot: Arc<Slot>) -> Self {
        let engine = Engine::new(SessionView::default(), slot.environment.sizers.of(None));
        Self { slot, engine, freshness: Freshness::Unloaded, snapshot: 0 }
    }

    /// Whether the engine is at the last acknowledged write, whatever has failed since.
    pub(super) fn is_loaded(&self) -> bool {
        self.freshness != Freshness::Unloaded
    }

    /// Makes the engine current, opening the session if need be, and closes what nobody is running.
    pub(super) async fn ready(&mut self) -> Result<(), Error> {
        let reopened = !matches!(self.freshness, Freshness::Current(_));
        if reopened {
            Box::pin(self.reopen()).await?;
        }
        let has_new_settings = self.follow_tenant();
        let mut events = self.closing_events(reopened);
        // The session may have been stored under other settings.
        if (reopened || has_new_settings)
            && let Some(header) = self.engine.state().header.clone()
        {
            let slow = !self.engine.has_header(&header);
            events.extend(Box::pin(self.decide(slow, |engine| engine.set_header(header))).await?);
        }
        self.commit(events).await?;
        self.slot.memory().opened = true;
        Ok(())
    }

    /// Puts the engine under the settings that the session's tenant has now. Returns whether they have changed.
    fn follow_tenant(&mut self) -> bool {
        let Some(tenant) = &self.engine.state().tenant else { return false };
        let sizer = self.slot.environment.sizers.of(Some(tenant));
        let is_new = !Arc::ptr_eq(&sizer.settings, &self.engine.cx().sizer.settings);
        if is_new {
            self.engine = Engine::new(self.engine.view().clone(), sizer);
        }
        is_new
    }

    /// What ends a compaction or a turn that is open in the log, and that nobody holds a claim on.
    fn closing_events(&self, reopened: bool) -> Vec<EventKind> {
        let state = self.engine.state();
        let memory = self.slot.memory();
        let abandoned = state.lock.filter(|id| memory.compaction.holder() != Some(*id));
        let mut events = Vec::new();
        if (!memory.opened && state.next > 0) || (reopened && abandoned.is_some()) {
            events.push(EventKind::Boundary);
        } else if let Some(compaction) = abandoned {
            events.extend(self.engine.fail_compaction(compaction, "abandoned".into(), None));
        }
        if state.turn.is_some() && (!memory.opened || state.turn != memory.turn.holder()) {
            events.push(EventKind::TurnEnd { outcome: TurnOutcome::Interrupted });
        }
        events
    }

    async fn reopen(&mut self) -> Result<(), Error> {
        match self.slot.memory().tenure {
            Tenure::Fenced => return Err(StoreError::Fenced.into()),
            Tenure::Deleted => return Err(StoreError::NoSession.into()),
            Tenure::Released | Tenure::Writer(_) => {}
        }
        let slot = self.slot.clone();
        let store = &*slot.environment.store;
        let (epoch, view) = match self.freshness {
            Freshness::Behind(epoch) | Freshness::Current(epoch) => {
                let mut view = self.engine.view().clone();
                store::catch_up(store, &slot.id, &mut view, Seq::MAX).await?;
                (epoch, view)
            }
            Freshness::Unloaded => {
                let epoch = store.acquire(&slot.id).await?;
                slot.memory().tenure = Tenure::Writer(epoch);
                match store::load(store, &slot.id).await {
                    // Another process has deleted it, and acquiring it has left an empty session in its place.
                    Ok(view) if view.state().next == 0 && self.had_events() => {
                        if let Err(error) = store.delete_unchanged(&slot.id, 0).await {
                            tracing::warn!(session = %slot.id, %error, "a deleted session is left as an empty one");
                        }
                        self.close_as(Tenure::Deleted).await;
                        return Err(StoreError::NoSession.into());
                    }
                    Ok(view) => {
                        self.snapshot = view.state().next;
                        (epoch, view)
                    }
                    Err(error) => {
                        self.close().await;
                        return Err(error.into());
                    }
                }
            }
        };
        self.engine = Engine::new(view, slot.environment.sizers.of(None));
        self.freshness = Freshness::Current(epoch);
        self.publish();
        Ok(())
    }

    /// Whether the log had events when this runtime last had it open.
    fn had_events(&self) -> bool {
        let opened = self.slot.memory().opened;
        opened && self.slot.head.borrow().next > 0
    }

    /// Removes a text from the stored log, and reads the session again.
    pub(super) async fn redact(&mut self, redactor: &Redactor) -> Result<Redaction, Error> {
        self.ready().await?;
        let Freshness::Current(epoch) = self.freshness else { return Err(StoreError::Conflict.into()) };
        let done = store::redact_as_writer(&*self.slot.environment.store, &self.slot.id, epoch, redactor).await;
        // Also after a failure, since the write may have been made. Catching up would miss the changed events.
        *self = Self::new(self.slot.clone());
        self.slot.memory().unacknowledged = None;
        if done == Err(StoreError::Fenced.into()) {
            self.slot.memory().tenure = Tenure::Fenced;
        }
        let done = done?;
        self.ready().await?;
        Ok(done)
    }

    /// Asks the engine, off the async workers if that is `slow`.
    pub(super) async fn decide<T: Send + 'static>(
        &self,
        slow: bool,
        decide: impl FnOnce(&Engine) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if !slow {
            return decide(&self.engine);
        }
        let engine = self.engine.clone();
        blocking(move || decide(&engine)).await?
    }

    /// Stores `kinds` in one transaction, and only then applies them.
    pub(super) async fn commit(&mut self, kinds: Vec<EventKind>) -> Result<(), Error> {
        if kinds.is_empty() {
            return Ok(());
        }
        let Freshness::Current(epoch) = self.freshness else { return Err(StoreError::Conflict.into()) };
        let events = self.engine.numbered(kinds, (self.slot.environment.clock)());

        // Edits are tried on a copy first, so that one that does not apply is never stored. Plain
        // appends copy nothing.
        let mut edited = events.iter().any(|event| event.kind.edits()).then(|| self.engine.clone());
        if let Some(engine) = &mut edited {
            events.iter().try_for_each(|event| engine.apply(event))?;
        }
        let snapshot = edited.as_ref().and_then(|engine| self.due_snapshot(engine));

        let written = self.slot.environment.store.append(&self.slot.id, epoch, &events, snapshot.as_ref()).await;
        if let Err(error) = written
            && !(matches!(error, StoreError::Unavailable(_)) && Box::pin(self.is_stored(&events)).await)
        {
            tracing::warn!(session = %self.slot.id, %error, "a write failed");
            self.freshness = Freshness::Behind(epoch);
            if error == StoreError::Fenced {
                self.freshness = Freshness::Unloaded;
                self.slot.memory().tenure = Tenure::Fenced;
            }
            return Err(error.into());
        }
        self.snapshot = snapshot.map_or(self.snapshot, |snapshot| snapshot.next_seq());
        match edited {
            Some(engine) => self.engine = engine,
            None => events.iter().try_for_each(|event| self.engine.apply(event))?,
        }
        events.iter().for_each(|event| self.slot.environment.billing.count(self.engine.view(), event));
        self.publish();
        Ok(())
    }

    /// A snapshot is taken with each checkpoint, and when it would spare a reader many events, and more than it has
    /// nodes.
    fn due_snapshot(&self, after: &Engine) -> Option<Snapshot> {
        let state = after.state();
        let compacted = state.compactions > self.engine.state().compactions;
        let spared = state.next - self.snapshot;
        (compacted || spared > LEAST_SPARED_EVENTS.max(state.surface.len() as Seq))
            .then(|| Snapshot(after.view().clone()))
    }

    /// Whether a write that went unanswered can be seen to have been made.
    async fn is_stored(&self, events: &[Event]) -> bool {
        let stored = store::events(&*self.slot.environment.store, &self.slot.id, self.engine.state().next);
        stored.take(events.len()).try_collect::<Vec<_>>().await.is_ok_and(|stored| stored == events)
    }

    /// Tells those who wait where the log stands. A lock that nobody holds keeps nobody waiting.
    pub(super) fn publish(&self) {
        let state = self.engine.state();
        let locked = state.lock.is_some() && state.lock == self.slot.memory().compaction.holder();
        self.slot.head.send_replace(Head { next: state.next, in_turn: state.turn.is_some(), locked });
    }

    /// Closes it and forgets all else of it, so that no handle writes to it until it is opened again.
    pub(super) async fn close_as(&mut self, tenure: Tenure) {
        self.close().await;
        *self.slot.memory() = Memory { tenure, ..Memory::default() };
        self.publish();
    }

    /// Lets go of the engine and of the store's lease, also one that an earlier actor took.
    pub(super) async fn close(&mut self) {
        let tenure = self.slot.memory().tenure;
        if let Tenure::Writer(epoch) = tenure {
            store::release(&*self.slot.environment.store, &self.slot.id, epoch).await;
            self.slot.memory().tenure = Tenure::Released;
        }
        *self = Self::new(self.slot.clone());
    }
}
