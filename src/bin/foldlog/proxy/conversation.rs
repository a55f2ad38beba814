//! What the proxy keeps in memory of one session. All of it can be lost.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
};

use foldlog::{Fingerprint, Seq, SessionId, Turn};
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{lock, opening::Opening, summaries::Caller, tuning::LEFT_BRANCHES};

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
    /// The length of the log when the fingerprints were read from the store, if they were.
    pub events: Option<u64>,
    pub left: Vec<Branch>,
    pub used: Instant,
}

/// The conversation as it was before a sync changed its past.
pub struct Branch {
    pub fingerprints: Vec<Fingerprint>,
    pub last_event: Seq,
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
}

impl Conversation {
    pub fn new(id: SessionId) -> Arc<Self> {
        let known = Known { fingerprints: Vec::new(), events: None, left: Vec::new(), used: Instant::now() };
        Arc::new(Self { id, known: known.into(), caller: Mutex::default(), kept: Arc::default() })
    }

    pub fn try_claim(self: &Arc<Self>) -> Option<Claim> {
        Some(Claim { conversation: self.clone(), kept: self.kept.clone().try_lock_owned().ok()? })
    }

    pub async fn claim(self: &Arc<Self>) -> Claim {
        Claim { conversation: self.clone(), kept: self.kept.clone().lock_owned().await }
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
