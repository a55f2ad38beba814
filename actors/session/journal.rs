//! A session's engine and its store, kept in step. Memory never runs ahead of what is stored.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use futures_util::{StreamExt, TryStreamExt};

use super::slot::{Head, Slot, Tenure};
use crate::{
    actors::lifecycle::blocking,
    engine::{Engine, SessionView, Snapshot},
    log::{Event, EventKind, TurnOutcome},
    model::{Error, Seq, StoreError},
    store::{self, Epoch},
};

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
        let engine = Engine::new(SessionView::default(), slot.environment.sizer.clone());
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
        let mut events = self.closing_events(reopened);
        // The session may have been stored under other settings.
        if reopened && let Some(header) = self.engine.state().header.clone() {
            let slow = !self.engine.has_header(&header);
            events.extend(Box::pin(self.decide(slow, |engine| engine.set_header(header))).await?);
        }
        self.commit(events).await?;
        self.slot.memory().opened = true;
        Ok(())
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
            events.extend(self.engine.fail_compaction(compaction, "abandoned".into()));
        }
        if state.turn.is_some() && (!memory.opened || state.turn != memory.turn.holder()) {
            events.push(EventKind::TurnEnd { outcome: TurnOutcome::Interrupted });
        }
        events
    }

    async fn reopen(&mut self) -> Result<(), Error> {
        if self.slot.memory().tenure == Tenure::Fenced {
            return Err(StoreError::Fenced.into());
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
        self.engine = Engine::new(view, slot.environment.sizer.clone());
        self.freshness = Freshness::Current(epoch);
        self.publish();
        Ok(())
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
        let time_ms = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64);
        let events = self.engine.numbered(kinds, time_ms);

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
        self.publish();
        Ok(())
    }

    /// A snapshot is taken with each checkpoint, and when it would spare a reader more events than it has nodes.
    fn due_snapshot(&self, after: &Engine) -> Option<Snapshot> {
        let state = after.state();
        let compacted = state.compactions > self.engine.state().compactions;
        (compacted || state.next - self.snapshot > state.surface.len() as Seq).then(|| Snapshot(after.view().clone()))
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

    /// Lets go of the engine and of the store's lease, also one that an earlier actor took.
    pub(super) async fn close(&mut self) {
        let tenure = self.slot.memory().tenure;
        if let Tenure::Writer(epoch) = tenure {
            if let Err(error) = self.slot.environment.store.release(&self.slot.id, epoch).await {
                tracing::warn!(session = %self.slot.id, %error, "a lease was not released, and will lapse");
            }
            self.slot.memory().tenure = Tenure::Released;
        }
        *self = Self::new(self.slot.clone());
    }
}
