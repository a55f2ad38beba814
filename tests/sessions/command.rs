//! `/compact`: its answers, its events and its six codes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use foldlog::{
    Api, Event, EventKind, Seq, SessionId, SummaryError, async_trait,
    compaction::CommandReply,
    error::FailureCode,
    event::Source,
    store::{Epoch, MemoryStore, SessionInfo, Snapshot, Store, StoreError},
};
use serde_json::json;

use crate::rig::{Rig, Setup, never, words};

async fn run(rig: &Rig, arguments: &str) -> CommandReply {
    rig.session.compact_command(arguments, &never()).await.unwrap()
}

/// The code of a `/compact` during whose summary `meanwhile` happens.
async fn code_despite(rig: &Rig, meanwhile: impl Future) -> Option<FailureCode> {
    let calls = rig.model.calls();
    rig.model.pause(true);
    let meanwhile = async {
        rig.model.called(calls + 1).await;
        meanwhile.await;
        rig.model.pause(false);
    };
    tokio::join!(run(rig, ""), meanwhile).0.failure
}

#[tokio::test(start_paused = true)]
async fn success_logs_the_bracket_inside_the_command() {
    let mut rig = Setup::new(Api::OpenAi).reference().start().await;
    assert_eq!(run(&rig, "").await.text, "No compactable history yet.");
    assert_eq!(rig.count("compaction/start").await, 0);
    rig.load(5, 500).await;
    assert_eq!(run(&rig, " now ").await.text, "Usage: /compact (no arguments)");

    let from = rig.events().await.len();
    let reply = run(&rig, " ").await;
    let (compaction, events) = (reply.compaction.unwrap(), rig.events().await.split_off(from));
    assert_eq!(reply.text, "Compacted 4 history items (~2028 tokens).");
    let names =
        ["command/run", "compaction/start", "compaction/summary", "checkpoint", "compaction/end", "command/done"];
    assert!(events.iter().map(|event| event.kind.name()).eq(names));
    let seq = |index: usize| events[index].seq;
    assert_eq!(
        (compaction.command, compaction.id, compaction.summary_seq, compaction.end_seq),
        (Some(seq(0)), seq(1), seq(2), seq(4))
    );
    assert_eq!((compaction.summary.range, &*compaction.summary.shadowed), ((3, 6), &[3, 4, 5, 6][..]));
    assert!(
        matches!(events[3].message(), Some((Source::Checkpoint { compaction, command, .. }, _)) if (compaction, command) == (seq(1), Some(seq(0))))
    );
    assert!(matches!(events[5].kind, EventKind::CommandDone { summary, .. } if summary == Some(seq(2))));

    // The range goes by position, so it can begin at a higher seq than it ends at.
    rig.load(1, 500).await;
    assert_eq!(rig.compact().await.summary.range, (seq(3), 7));
}

#[tokio::test(start_paused = true)]
async fn a_focus_guides_the_summary() {
    let mut rig = Rig::new().await;
    rig.load(6, 500).await;
    assert!(run(&rig, "the database schema").await.compaction.is_some());
    assert!(rig.model.last_instruction().ends_with("the database schema"));
}

#[tokio::test(start_paused = true)]
async fn busy_cancelled_changed_and_summary() {
    let mut rig = Rig::new().await;
    let turn = rig.turn("Read it.").await;
    rig.use_tool(&turn, "look", json!({}), &words(3000)).await;
    assert_eq!(run(&rig, "").await.failure, Some(FailureCode::Busy));
    turn.end().await.unwrap();
    rig.load(2, 500).await;
    let before = rig.surface().await;

    let second = async {
        assert_eq!(run(&rig, "").await.failure, Some(FailureCode::Busy));
        rig.session.cancel().await;
    };
    assert_eq!(code_despite(&rig, second).await, Some(FailureCode::Cancelled));
    rig.model.fails(SummaryError::Empty);
    assert_eq!(run(&rig, "").await.failure, Some(FailureCode::Summary));
    assert_eq!(rig.surface().await, before);

    rig.model.says(words(100));
    assert_eq!(code_despite(&rig, rig.session.prune()).await, Some(FailureCode::Changed));
    assert_eq!((rig.compactions().await, rig.count("command/run").await, rig.count("command/done").await), (0, 5, 5));
}

#[tokio::test(start_paused = true)]
async fn commit_when_another_writer_has_the_session() {
    let mut rig = Rig::new().await;
    rig.load(6, 500).await;
    assert_eq!(code_despite(&rig, rig.setup.store.acquire(rig.session.id())).await, Some(FailureCode::Commit));
    rig.session = rig.runtime.session("chat").await.unwrap();
    assert_eq!(rig.compactions().await, 0);
    rig.compact().await;
}

#[derive(Default)]
struct Filling {
    store: MemoryStore,
    full: AtomicBool,
}

#[async_trait]
impl Store for Filling {
    async fn acquire(&self, id: &SessionId) -> Result<Epoch, StoreError> {
        self.store.acquire(id).await
    }

    async fn append(
        &self,
        id: &SessionId,
        epoch: Epoch,
        events: &[Event],
        snapshot: Option<&Snapshot>,
    ) -> Result<(), StoreError> {
        if self.full.load(Ordering::Relaxed) {
            Err(StoreError::Full)
        } else {
            self.store.append(id, epoch, events, snapshot).await
        }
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
async fn persistence_when_the_store_fails_and_a_boundary_frees_the_lock() {
    let (store, mut setup) = (Arc::new(Filling::default()), Setup::new(Api::OpenAi));
    setup.store = store.clone();
    let mut rig = setup.start().await;
    rig.load(6, 500).await;
    let before = rig.surface().await;
    assert_eq!(
        code_despite(&rig, async { store.full.store(true, Ordering::Relaxed) }).await,
        Some(FailureCode::Persistence)
    );
    assert_eq!(rig.surface().await, before);
    store.full.store(false, Ordering::Relaxed);
    rig.compact().await;
    assert_eq!(rig.count("session/boundary").await, 1);
}
