//! What a session's actor can be asked.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering},
};

use crate::{
    actors::lifecycle::ReplyTo,
    engine::{Arrival, Chosen, Engine, History, Overlap, RewindTo},
    log::{EventKind, Redaction, Redactor, Rewound},
    model::{Error, Seq},
    wire::{Fingerprint, Header, Request},
};

pub(in crate::actors) enum SessionMessage {
    /// The host opens the session, which also takes it back from another writer.
    Open(ReplyTo<()>),
    /// A copy of the engine. It is served even while the store is failing.
    Read(ReplyTo<Engine>),
    /// The same, if this turn is open.
    ReadInTurn(TurnRef, ReplyTo<Engine>),
    /// The request as things stand, with no check of pressure.
    Render(TurnRef, ReplyTo<Rendered>),
    SetHeader(Box<Header>, ReplyTo<()>),
    BeginTurn(Option<Arrival>, ReplyTo<Claim>),
    /// Sets the header and begins a turn, or else changes nothing. With no words, a reply must be awaited.
    BeginRun(Box<Header>, Option<Arrival>, ReplyTo<Claim>),
    EndTurn(TurnRef, ReplyTo<()>),
    Append(Option<TurnRef>, Arrival, ReplyTo<Seq>),
    /// Ends the turn as stopped by the user, with what there is of the reply.
    Abort(TurnRef, Option<Arrival>, ReplyTo<()>),
    Rewind(RewindTo, ReplyTo<Arc<Rewound>>),
    /// The claim is on the turn that is open afterwards, and takes the place of any earlier one.
    Sync(Arc<Header>, History, ReplyTo<(Claim, Overlap)>),
    Fingerprints(ReplyTo<Vec<Fingerprint>>),
    BeginCompaction(Box<Chosen>, ReplyTo<Claim>),
    /// Decide on the current state and log the result, with nothing in between.
    Transact {
        slow: bool,
        decide: Decide,
        answer: ReplyTo<()>,
    },
    /// A claim has lapsed: close what it left open.
    CloseAbandoned,
    /// Put the session away, if it is idle.
    RetireIfIdle,
    /// Put it away, whatever it is doing.
    Retire(ReplyTo<()>),
    /// As `Read`, but a session that the store does not have is read as an empty one, and is not created.
    Peek(ReplyTo<Engine>),
    /// Opens it as this tenant's. Another's is refused before it is taken from its writer.
    Tenant(Arc<str>, ReplyTo<()>),
    /// Forgets the session, until it is opened again.
    #[cfg(feature = "proxy")]
    Abandon(ReplyTo<()>),
    Redact(Redactor, ReplyTo<Redaction>),
    /// With a number of events, only if the log has no more and the session is idle.
    Delete(Option<u64>, ReplyTo<()>),
}

pub(in crate::actors) type Decide = Box<dyn FnOnce(&Engine) -> Result<Vec<EventKind>, Error> + Send>;

/// A request, and the engine at the moment that it was made.
pub(in crate::actors) struct Rendered {
    pub(in crate::actors) request: Request,
    pub(in crate::actors) engine: Engine,
}

/// A message, counted for as long as it waits in the mailbox.
pub(in crate::actors) struct Mail {
    pub(super) message: SessionMessage,
    pub(super) counted: Counted,
}

pub(super) struct Counted(Arc<AtomicUsize>);

impl Counted {
    pub(super) fn among(queued: &Arc<AtomicUsize>) -> Self {
        queued.fetch_add(1, Ordering::Relaxed);
        Self(queued.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Held by whoever runs the turn or the compaction that began at a seq. It lapses however its holder
/// ends, so nothing stays open because a message was lost.
#[derive(Debug)]
pub(in crate::actors) struct Claim(Arc<Seq>);

impl Claim {
    pub(in crate::actors) fn id(&self) -> Seq {
        *self.0
    }

    /// The turn that this claim is on.
    pub(in crate::actors) fn turn(&self) -> TurnRef {
        TurnRef { id: self.id(), claim: Some(Arc::downgrade(&self.0)) }
    }
}

/// The session's side of a claim.
#[derive(Default)]
pub(super) struct Granted(Weak<Seq>);

impl Granted {
    pub(super) fn grant(&mut self, id: Seq) -> Claim {
        let claim = Arc::new(id);
        self.0 = Arc::downgrade(&claim);
        Claim(claim)
    }

    /// The id that is claimed, unless the claim has lapsed.
    pub(super) fn holder(&self) -> Option<Seq> {
        self.0.upgrade().map(|id| *id)
    }

    /// Whether `turn` may be this one. Ids start again when a session is deleted, and claims do not.
    pub(super) fn admits(&self, turn: &TurnRef) -> bool {
        turn.claim.as_ref().is_none_or(|claim| claim.ptr_eq(&self.0))
    }
}

/// Names a turn: by its claim if a handle asks, and by its id alone if a message does.
#[derive(Clone, Debug)]
pub(in crate::actors) struct TurnRef {
    pub(in crate::actors) id: Seq,
    claim: Option<Weak<Seq>>,
}

impl From<Seq> for TurnRef {
    fn from(id: Seq) -> Self {
        Self { id, claim: None }
    }
}
