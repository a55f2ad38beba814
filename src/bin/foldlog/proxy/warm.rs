//! Keeps the provider's cache of a conversation warm while its client is silent. The library says when that pays.

use std::sync::Arc;

use anyhow::Result;
use foldlog::{CancellationToken, Request, Session};
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::{summaries::Caller, tally::Tally};
use crate::clock::KEEP_WARM_HEADER;

/// A step that has been answered.
pub struct Pause {
    pub session: Session,
    pub step: Request,
    pub sent: Instant,
    pub caller: Caller,
    pub tally: Arc<Tally>,
}

impl Pause {
    /// Makes the calls as they fall due, until the guard is dropped.
    pub fn keep_warm(self) -> DropGuard {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        tokio::spawn(async move {
            if let Err(error) = self.make_calls(&stop).await {
                self.tally.note_failure("the cache was not kept warm", &error);
            }
        });
        guard
    }

    async fn make_calls(&self, stop: &CancellationToken) -> Result<()> {
        let mut sent = self.sent;
        while let Some(next) = self.session.keep_warm(&self.step).await? {
            // Only the wait is called off. A call that has been sent is paid for, so it must reach the bill.
            let wait = tokio::time::sleep(next.every.saturating_sub(sent.elapsed()));
            if stop.run_until_cancelled(wait).await.is_none() {
                break;
            }
            // A summary may have landed meanwhile.
            let Some(call) = self.session.keep_warm(&self.step).await? else { break };
            sent = Instant::now();
            let route = call.request.route();
            let reply = self.caller.clone().client(route.api)?.send(&call.request, &[KEEP_WARM_HEADER]).await?;
            let usage = reply.usage.unwrap_or_default();
            self.tally.add_hidden_call(route, usage);
            self.session.record_keep_warm(usage).await?;
        }
        Ok(())
    }
}
