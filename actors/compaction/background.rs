//! A summary that is made while steps go on.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    actors::{session::SessionAddress, summarizer::Urgency},
    log::Compaction,
    model::Error,
    policy::BackgroundSummary,
};

#[derive(Clone)]
enum Phase {
    Writing,
    /// The digest has stood in for it, and it is still being written. No step waits for it.
    Following,
    /// The summary is made, and waits for a good moment to be committed.
    Ready,
    Committed(Compaction),
}

/// The session's side. The summary is over when the other side is dropped, however that happens.
#[derive(Clone)]
pub(super) struct Background {
    phase: watch::Receiver<Phase>,
    stop: CancellationToken,
    urgency: Urgency,
}

/// The side of the task that makes it.
pub(super) struct BackgroundTask {
    phase: watch::Sender<Phase>,
    pub(super) stop: CancellationToken,
    pub(super) urgency: Urgency,
}

impl Background {
    /// `follows` says that a digest has already stood in for it.
    pub(super) fn new(stop: CancellationToken, follows: bool) -> (Self, BackgroundTask) {
        let (sender, phase) = watch::channel(if follows { Phase::Following } else { Phase::Writing });
        let urgency = Urgency::default();
        (Self { phase, stop: stop.clone(), urgency: urgency.clone() }, BackgroundTask { phase: sender, stop, urgency })
    }

    pub(super) fn is_over(&self) -> bool {
        self.phase.has_changed().is_err()
    }

    pub(super) fn is_following(&self) -> bool {
        !self.is_over() && matches!(*self.phase.borrow(), Phase::Following)
    }

    /// What a step can get out of it.
    pub(super) fn status(&self) -> BackgroundSummary {
        match *self.phase.borrow() {
            _ if self.is_over() => BackgroundSummary::None,
            Phase::Following => BackgroundSummary::None,
            Phase::Writing => BackgroundSummary::Running,
            Phase::Ready | Phase::Committed(_) => BackgroundSummary::Ready,
        }
    }

    /// Has it committed as soon as it is made, ahead of other calls if it is still queued.
    pub(super) async fn commit(self) -> Option<Compaction> {
        self.urgency.raise();
        self.outcome().await
    }

    /// The same for a step, which gives up if the summary turns out to need more calls.
    pub(super) async fn commit_for_step(self) -> Option<Compaction> {
        self.urgency.raise();
        let is_following = self.phase.clone().wait_for(|phase| matches!(phase, Phase::Following)).await.is_ok();
        if is_following { None } else { self.outcome().await }
    }

    /// Calls it off, and waits until it has let go of the lock.
    pub(super) async fn call_off(self) {
        self.stop.cancel();
        self.outcome().await;
    }

    async fn outcome(mut self) -> Option<Compaction> {
        while self.phase.changed().await.is_ok() {}
        if let Phase::Committed(compaction) = &*self.phase.borrow() { Some(compaction.clone()) } else { None }
    }
}

impl BackgroundTask {
    /// Waits for a moment at which an edit costs the cache least: between steps, or between turns.
    pub(super) async fn good_moment(&self, link: &SessionAddress) -> Result<(), Error> {
        self.phase.send_replace(Phase::Ready);
        tokio::select! {
            biased;
            () = link.lifecycle().closing.cancelled() => Ok(()),
            () = self.stop.cancelled() => Err(Error::Cancelled),
            () = self.urgency.raised() => Ok(()),
            () = link.until(|head| !head.in_turn) => Ok(()),
        }
    }

    pub(super) fn resume_following(&self) {
        self.phase.send_replace(Phase::Following);
    }

    pub(super) fn committed(self, compaction: Compaction) {
        self.phase.send_replace(Phase::Committed(compaction));
    }
}
