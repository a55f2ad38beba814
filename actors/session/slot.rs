//! What this process knows of a session that its log does not. It outlives the session's actor.

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicUsize, Ordering},
};

use ractor::ActorRef;
use tokio::{sync::watch, time::Instant};

use super::{
    billing::BillingMetrics,
    mail::{Granted, Mail},
    sizers::Sizers,
};
use crate::{
    actors::lifecycle::Lifecycle,
    engine::{Arrival, SentRequest},
    lock::lock,
    model::{Seq, SessionId},
    store::{Epoch, Store},
};

/// What the sessions of one runtime have in common.
pub(in crate::actors) struct Environment {
    pub(in crate::actors) store: Arc<dyn Store>,
    pub(in crate::actors) sizers: Sizers,
    pub(in crate::actors) billing: BillingMetrics,
    /// The time that events are given, in milliseconds since 1970.
    pub(in crate::actors) clock: Arc<dyn Fn() -> u64 + Send + Sync>,
    pub(in crate::actors) lifecycle: Arc<Lifecycle>,
}

pub(in crate::actors) struct Slot {
    pub(super) id: SessionId,
    pub(super) environment: Arc<Environment>,
    pub(super) head: watch::Sender<Head>,
    /// How many messages wait in the mailbox.
    pub(super) queued: Arc<AtomicUsize>,
    address: Mutex<Address>,
    memory: Mutex<Memory>,
}

/// Where the log stands, for those who wait on it.
#[derive(Clone, Copy, Default)]
pub(in crate::actors) struct Head {
    pub(in crate::actors) next: Seq,
    pub(in crate::actors) in_turn: bool,
    /// Whether a compaction is being run.
    pub(in crate::actors) locked: bool,
}

pub(super) struct Address {
    /// `None` while the session is unloaded.
    pub(super) actor: Option<ActorRef<Mail>>,
    /// When it was last sent a message.
    pub(super) used: Instant,
}

/// What one actor of the session leaves to the next.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) tenure: Tenure,
    /// Whether this runtime has opened the session before, and so has logged its boundary.
    pub(super) opened: bool,
    pub(super) turn: Granted,
    pub(super) compaction: Granted,
    /// Held by a background summary, also before it has the lock.
    pub(super) background: Granted,
    /// The request that the next reply answers.
    pub(super) last_request: Option<SentRequest>,
    /// A message whose write was not acknowledged, and the seq that it has if it was written.
    pub(super) unacknowledged: Option<(Seq, Arrival)>,
}

impl Memory {
    /// The host opens the session, so neither another writer nor a deletion keeps it closed any longer.
    pub(super) fn take_back(&mut self) {
        if matches!(self.tenure, Tenure::Fenced | Tenure::Deleted) {
            self.tenure = Tenure::Released;
            self.opened = false;
        }
    }
}

/// How this runtime stands to the session in the store.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Tenure {
    #[default]
    Released,
    Writer(Epoch),
    /// Another writer has the session. Only the host's opening it again takes it back.
    Fenced,
    /// It was deleted. It reads as empty, and only the host's opening it creates it again.
    Deleted,
}

impl Slot {
    pub(super) fn new(id: SessionId, environment: Arc<Environment>) -> Self {
        Self {
            id,
            environment,
            head: watch::Sender::default(),
            queued: Arc::default(),
            address: Mutex::new(Address { actor: None, used: Instant::now() }),
            memory: Mutex::default(),
        }
    }

    pub(super) fn address(&self) -> MutexGuard<'_, Address> {
        lock(&self.address)
    }

    pub(super) fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.memory)
    }

    pub(super) fn queued(&self) -> usize {
        self.queued.load(Ordering::Relaxed)
    }

    /// Whether a turn or a compaction is being run.
    pub(super) fn is_busy(&self) -> bool {
        let memory = self.memory();
        [&memory.turn, &memory.compaction, &memory.background].iter().any(|claim| claim.holder().is_some())
    }
}
