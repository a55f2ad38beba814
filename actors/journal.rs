//! A session's state and its store, kept in step. Memory never runs ahead of what is stored.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use futures_util::{StreamExt, TryStreamExt};

use super::{
    compute,
    link::{Head, Link},
};
use crate::{
    log::{Event, EventKind, SessionView, State, TurnOutcome},
    meter::Sizer,
    model::{Error, Seq, StoreError},
    store::{self, Epoch, Snapshot},
};

pub(super) struct Journal {
    link: Link,
    view: SessionView,
    standing: Standing,
    /// Where the last snapshot was taken.
    snapshot: Seq,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Closed,
    /// Opened, or a write failed: the store may hold events that memory does not.
    Behind(Epoch),
    Current(Epoch),
    /// Another writer has the session. Only the host's opening it again takes it back.
    Fenced,
}

impl Journal {
    pub(super) fn new(link: Link) -> Self {
        Self { link, view: SessionView::default(), standing: Standing::Closed, snapshot: 0 }
    }

    pub(super) fn state(&self) -> &Arc<State> {
        &self.view.0
    }

    /// Whether the state is that of the last acknowledged write, whatever has failed since.
    pub(super) fn is_readable(&self) -> bool {
        matches!(self.standing, Standing::Behind(_) | Standing::Current(_))
    }

    pub(super) fn unfence(&mut self) {
        if self.standing == Standing::Fenced {
            self.standing = Standing::Closed;
            self.link.memo().opened = false;
        }
    }

    /// Makes the state current, opening the session if need be, and closes what nobody is running.
    pub(super) async fn ready(&mut self) -> Result<(), Error> {
        let reopened = !matches!(self.standing, Standing::Current(_));
        if reopened {
            Box::pin(self.reopen()).await?;
        }
        let state = self.state();
        let (first, turn, bracket) = {
            let memo = self.link.memo();
            (!memo.opened, memo.turn.holder(), memo.bracket.holder())
        };
        let abandoned = state.lock.filter(|id| bracket != Some(*id));
        let mut events = Vec::new();
        if (first && state.next > 0) || (reopened && abandoned.is_some()) {
            events.push(EventKind::Boundary);
        } else if let Some(compaction) = abandoned {
            events.push(EventKind::CompactionEnd { compaction, error: Some("abandoned".into()) });
        }
        if state.turn.is_some() && (first || state.turn != turn) {
            events.push(EventKind::TurnEnd { outcome: TurnOutcome::Interrupted });
        }
        // The session may have been stored under other settings.
        if let Some(header) =
            state.header.clone().filter(|header| reopened && !state.has_header(header, &self.link.shared.sizer))
        {
            events.extend(Box::pin(self.decide(true, |state, sizer| state.decide_header(header, sizer))).await?);
        }
        self.commit(events).await?;
        if first {
            self.link.memo().opened = true;
        }
        Ok(())
    }

    async fn reopen(&mut self) -> Result<(), Error> {
        let (store, id) = (&*self.link.shared.store, &self.link.slot.id);
        self.standing = Standing::Current(match self.standing {
            Standing::Fenced => return Err(StoreError::Fenced.into()),
            Standing::Behind(epoch) | Standing::Current(epoch) => {
                store::catch_up(store, id, &mut self.view, Seq::MAX).await?;
                epoch
            }
            Standing::Closed => {
                let epoch = store.acquire(id).await?;
                self.view = match store::load(store, id).await {
                    Ok(view) => view,
                    Err(error) => {
                        let _ = store.release(id, epoch).await;
                        return Err(error.into());
                    }
                };
                self.snapshot = self.view.0.next;
                epoch
            }
        });
        self.publish();
        Ok(())
    }

    pub(super) async fn decide<T: Send + 'static>(
        &self,
        slow: bool,
        decide: impl FnOnce(&State, &Sizer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (state, sizer) = (self.state().clone(), self.link.shared.sizer.clone());
        compute(slow, move || decide(&state, &sizer)).await
    }

    /// Stores `kinds` in one transaction, and only then applies them.
    pub(super) async fn commit(&mut self, kinds: Vec<EventKind>) -> Result<(), Error> {
        if kinds.is_empty() {
            return Ok(());
        }
        let Standing::Current(epoch) = self.standing else { return Err(StoreError::Conflict.into()) };
        let time_ms = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64);
        let events: Vec<Event> =
            kinds.into_iter().zip(self.state().next..).map(|(kind, seq)| Event { seq, time_ms, kind }).collect();

        // Edits are tried on a copy first, which is also the snapshot. Plain appends copy nothing.
        let folds = events.iter().any(|event| matches!(event.kind, EventKind::Checkpoint { .. }));
        let edits = folds
            || events.iter().any(|event| matches!(event.kind, EventKind::Replacement { .. } | EventKind::Undo { .. }));
        let mut edited = edits.then(|| self.view.clone());
        if let Some(view) = &mut edited {
            events.iter().try_for_each(|event| view.apply(event))?;
        }
        let is_due = |view: &&SessionView| folds || view.0.next - self.snapshot > view.0.surface.len() as Seq;
        let snapshot = edited.as_ref().filter(is_due).map(|view| Snapshot(view.0.clone()));

        if let Err(error) = self.link.shared.store.append(&self.link.slot.id, epoch, &events, snapshot.as_ref()).await
            && !(matches!(error, StoreError::Unavailable(_)) && Box::pin(self.is_stored(&events)).await)
        {
            tracing::warn!(session = %self.link.slot.id, %error, "a write failed");
            self.standing = if error == StoreError::Fenced { Standing::Fenced } else { Standing::Behind(epoch) };
            return Err(error.into());
        }
        self.snapshot = snapshot.map_or(self.snapshot, |snapshot| snapshot.next_seq());
        match edited {
            Some(view) => self.view = view,
            None => events.iter().try_for_each(|event| self.view.apply(event))?,
        }
        self.publish();
        Ok(())
    }

    /// Whether a write that went unanswered can be seen to have been made.
    async fn is_stored(&self, events: &[Event]) -> bool {
        let stored = store::events(&*self.link.shared.store, &self.link.slot.id, self.state().next);
        stored.take(events.len()).try_collect::<Vec<_>>().await.is_ok_and(|stored| stored == events)
    }

    /// Tells those who wait where the log stands. A lock that nobody holds keeps nobody waiting.
    pub(super) fn publish(&self) {
        let state = self.state();
        let locked = state.lock.is_some() && state.lock == self.link.memo().bracket.holder();
        self.link.slot.head.send_replace(Head { next: state.next, in_turn: state.turn.is_some(), locked });
    }

    /// Lets go of the state and of the store's lease.
    pub(super) async fn close(&mut self) {
        if let Standing::Behind(epoch) | Standing::Current(epoch) = self.standing
            && let Err(error) = self.link.shared.store.release(&self.link.slot.id, epoch).await
        {
            tracing::warn!(session = %self.link.slot.id, %error, "a lease was not released, and will lapse");
        }
        *self = Self::new(self.link.clone());
    }
}
