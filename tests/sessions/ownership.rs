//! Who may write to a session after it was deleted, taken by another writer or lost with its actor.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use foldlog::{
    Api, Error, Event, Message, Seq, SessionId, async_trait,
    store::{Epoch, MemoryStore, SessionInfo, Snapshot, Store, StoreError},
};

use crate::rig::{Rig, Setup, overflow, until};

const IDLE: Duration = Duration::from_secs(5);

fn soon_idle() -> Setup {
    Setup::new(Api::OpenAi).builder(|builder| builder.idle_timeout(IDLE))
}

async fn stored_sessions(rig: &Rig) -> Vec<SessionInfo> {
    rig.setup.store.list(None, 10).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_turn_from_before_a_delete_cannot_touch_the_new_session_of_that_id() {
    let old = Rig::new().await;
    let old_turn = old.turn("The old request.").await;
    old.runtime.delete("chat").await.unwrap();
    let mut new = old.neighbour("chat").await;
    let turn = new.turn("The new request.").await;
    assert_eq!(old_turn.id(), turn.id());

    assert_eq!(old_turn.append(Message::assistant("The old reply.")).await, Err(Error::TurnEnded));
    assert_eq!(old_turn.pre_step().await.err(), Some(Error::TurnEnded));
    assert_eq!(old_turn.request_error(&overflow()).await.err(), Some(Error::TurnEnded));
    drop(old_turn);
    assert!(!new.step(&turn).await.contains("The old"));
}

#[tokio::test(start_paused = true)]
async fn a_turn_from_before_a_delete_does_not_create_the_session_again() {
    let rig = Rig::new().await;
    let turn = rig.turn("Hello.").await;
    rig.runtime.delete("chat").await.unwrap();
    assert_eq!(turn.append(Message::assistant("Hi.")).await, Err(Error::TurnEnded));
    drop(turn);
    rig.runtime.shutdown().await;
    assert_eq!(stored_sessions(&rig).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_session_reads_as_empty_and_only_opening_creates_it_again() {
    let rig = Rig::new().await;
    rig.runtime.delete("chat").await.unwrap();
    assert_eq!(rig.session.status().await.unwrap().next_seq, 0);
    assert_eq!(rig.session.inject("Hello.").await, Err(StoreError::NoSession.into()));
    assert_eq!(stored_sessions(&rig).await, []);
    rig.runtime.session("chat").await.unwrap();
    assert_eq!(stored_sessions(&rig).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fenced_session_stays_fenced_after_it_is_put_away() {
    let setup = soon_idle();
    let first = setup.clone().start().await;
    let mut second = setup.start().await;
    let turn = second.turn("Hello.").await;
    let fenced = Some(Error::Store(StoreError::Fenced));
    assert_eq!(first.session.inject("Too late.").await.err(), fenced);

    until(async || first.runtime.stats().live_sessions == 0).await;
    assert_eq!(first.session.status().await.err(), fenced);
    second.step(&turn).await;
    second.reply(&turn, Message::assistant("Hi.")).await;

    // Opening it again is how the host takes it back.
    first.runtime.session("chat").await.unwrap();
    first.session.inject("Mine again.").await.unwrap();
}

/// A store that knows which epoch holds the lease of its one session.
#[derive(Default)]
struct Leased {
    store: MemoryStore,
    holder: Mutex<Option<Epoch>>,
}

#[async_trait]
impl Store for Leased {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        let epoch = self.store.acquire(id).await?;
        *self.holder.lock().unwrap() = Some(epoch);
        Ok(epoch)
    }

    async fn release(&self, _: &SessionId, epoch: Epoch) -> Result<(), StoreError> {
        self.holder.lock().unwrap().take_if(|holder| *holder == epoch);
        Ok(())
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        self.store.append(id, epoch, events, snapshot).await
    }

    async fn read(&self, id: &SessionId, from: Seq, limit: usize) -> Result<Vec<Event>, StoreError> {
        self.store.read(id, from, limit).await
    }

    async fn list(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        self.store.list(after, limit).await
    }

    async fn delete(&self, id: &SessionId) -> Result<(), StoreError> {
        self.store.delete(id).await
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_of_a_session_whose_actor_died_is_released_once_it_is_idle() {
    let store = Arc::new(Leased::default());
    let mut setup = soon_idle();
    setup.store = store.clone();
    let rig = setup.start().await;
    assert!(store.holder.lock().unwrap().is_some());

    // The session's actor is the last that was started.
    let actors = rig.runtime.actor().get_children();
    actors.iter().max_by_key(|actor| actor.get_id().pid()).unwrap().kill();
    until(async || rig.runtime.stats().restarts == 1).await;
    tokio::time::sleep(2 * IDLE).await;
    assert_eq!(*store.holder.lock().unwrap(), None);
}
