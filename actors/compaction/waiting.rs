//! The steps that are waiting for a session's summary, which its compactions watch.

use std::time::Duration;

use tokio::sync::watch;

/// How many steps are in each state.
#[derive(Clone, Copy, Default)]
struct Steps {
    /// They cannot be sent until a summary is made.
    blocked: usize,
    /// They have passed their deadline.
    overdue: usize,
}

#[derive(Default)]
pub(super) struct Waiting(watch::Sender<Steps>);

/// Keeps a step counted until it is dropped.
struct WaitingStep<'a> {
    steps: &'a watch::Sender<Steps>,
    count: fn(&mut Steps) -> &mut usize,
}

impl Drop for WaitingStep<'_> {
    fn drop(&mut self) {
        self.steps.send_modify(|steps| *(self.count)(steps) -= 1);
    }
}

impl Waiting {
    /// Awaits the work of a step, which counts as overdue from `deadline` on.
    pub(super) async fn with_deadline<T>(&self, deadline: Duration, work: impl Future<Output = T>) -> T {
        let overdue = async {
            tokio::time::sleep(deadline).await;
            let _overdue = self.count(|steps| &mut steps.overdue);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            value = work => value,
            never = overdue => never,
        }
    }

    /// Awaits a summary that a step is blocked on.
    pub(super) async fn blocked_on<T>(&self, summary: impl Future<Output = T>) -> T {
        let _blocked = self.count(|steps| &mut steps.blocked);
        summary.await
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.0.borrow().overdue > 0
    }

    pub(super) async fn until_overdue(&self) {
        drop(self.0.subscribe().wait_for(|steps| steps.overdue > 0).await);
    }

    pub(super) async fn until_blocked(&self) {
        drop(self.0.subscribe().wait_for(|steps| steps.blocked > 0).await);
    }

    fn count(&self, count: fn(&mut Steps) -> &mut usize) -> WaitingStep<'_> {
        self.0.send_modify(|steps| *count(steps) += 1);
        WaitingStep { steps: &self.0, count }
    }
}
