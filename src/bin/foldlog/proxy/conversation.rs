//! What the proxy keeps in memory of one session. All of it can be lost.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
};

use foldlog::{Fingerprint, Seq, SessionId, Turn};
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{lock, opening::Opening, scratch::Scratch, summaries::Caller, tuning::LEFT_BRANCHES};

pub struct Conversation {
    pub id: SessionId,
    pub known: Mutex<Known>,
    /// How its latest request was sent, which is how a summary is asked for.
    pub caller: Mutex<Option<Caller>>,
    /// Locked by the request that is being served.
    kept: Arc<tokio::sync::Mutex<Kept>>,
}

/// What a history is compared with.
pub struct Known {
    pub fingerprints: Vec<Fingerprint>,
    /// The length of the log when the fingerprints were taken, if they were.
    pub events: Option<u64>,
    pub left: Vec<Branch>,
    /// Whether the client offers tools, unless no request has been served since the session was read.
    pub has_tools: Option<bool>,
    pub used: Instant,
}

/// The conversation as it was before a sync changed its past.
pub struct Branch {
    pub fingerprints: Vec<Fingerprint>,
    pub left: Left,
}

/// Where and why a branch was left.
#[derive(Clone, Copy, PartialEq)]
pub struct Left {
    pub last_event: Seq,
    pub last_message: Option<Seq>,
    /// Whether the session left it to return to another branch.
    pub is_for_return: bool,
}

/// What one request leaves to the next.
#[derive(Default)]
pub struct Kept {
    /// Open for as long as the model calls tools.
    pub turn: Option<Turn>,
    pub opening: Option<Opening>,
    /// The estimated tokens in the client's last request.
    pub received: u64,
}

/// The right to serve a request in a conversation.
pub struct Claim {
    pub conversation: Arc<Conversation>,
    kept: OwnedMutexGuard<Kept>,
    /// The last message of a branch that the session is to go back to first.
    pub returns_to: Option<Seq>,
    /// Set if the session is for this request alone.
    pub scratch: Option<Scratch>,
}

impl Conversation {
    pub fn new(id: SessionId) -> Arc<Self> {
        let known =
            Known { fingerprints: Vec::new(), events: None, left: Vec::new(), has_tools: None, used: Instant::now() };
        Arc::new(Self { id, known: known.into(), caller: Mutex::default(), kept: Arc::default() })
    }

    pub fn try_claim(self: &Arc<Self>) -> Option<Claim> {
        Some(self.claimed(self.kept.clone().try_lock_owned().ok()?))
    }

    pub async fn claim(self: &Arc<Self>) -> Claim {
        self.claimed(self.kept.clone().lock_owned().await)
    }

    fn claimed(self: &Arc<Self>, kept: OwnedMutexGuard<Kept>) -> Claim {
        Claim { conversation: self.clone(), kept, returns_to: None, scratch: None }
    }

    pub fn set_fingerprints(&self, fingerprints: Vec<Fingerprint>, events: Option<u64>) {
        let mut known = lock(&self.known);
        known.fingerprints = fingerprints;
        known.events = events;
    }

    pub fn note_left(&self, branch: Branch) {
        let left = &mut lock(&self.known).left;
        left.insert(0, branch);
        left.truncate(LEFT_BRANCHES);
    }
}

impl Deref for Claim {
    type Target = Kept;

    fn deref(&self) -> &Kept {
        &self.kept
    }
}

impl DerefMut for Claim {
    fn deref_mut(&mut self) -> &mut Kept {
        &mut self.kept
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.conversation.known).used = Instant::now();
    }
}
