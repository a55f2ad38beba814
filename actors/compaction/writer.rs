//! Makes the calls that one summary needs.

use std::{ops::Range, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::watch;

use super::backlog::{self, Covered};
use crate::{
    actors::{
        lifecycle::{blocking, compute},
        session::SessionAddress,
        summarizer::{Lane, Urgency, UsageTally},
    },
    engine::Engine,
    log::Source,
    model::{Error, SummaryError},
    provider::SummaryCall,
    summary::{self, Draft, Next, Writing},
    wire::Message,
};

/// A summary that is being written. It can be moved to another task.
pub(super) type Pending = BoxFuture<'static, Result<Draft, Error>>;

/// Who writes a session's summary.
#[derive(Clone)]
pub(super) struct SummaryWriter {
    pub(super) link: SessionAddress,
    pub(super) lane: Arc<Lane>,
    pub(super) model: String,
    pub(super) focus: Option<String>,
    pub(super) urgency: Urgency,
    pub(super) tally: Arc<UsageTally>,
    /// Set once the span turns out to hold a backlog: more of what digests stood for than one call can take.
    pub(super) has_backlog: watch::Sender<bool>,
}

impl SummaryWriter {
    pub(super) fn start(&self, engine: Engine, span: Range<usize>, covered: Option<Covered>) -> Pending {
        let this = self.clone();
        let writing = engine.writing(span, self.lane.pool.route(&self.model, &engine), self.focus.clone());
        let write = async move {
            match this.link.lifecycle().guarded("compaction", this.write(engine, writing, covered)).await {
                // A host's counter has panicked. Trying again at once would only pay for the same summary twice.
                Err(Error::Crashed) => Err(SummaryError::Crashed.into()),
                written => written,
            }
        };
        write.boxed()
    }

    async fn write(&self, engine: Engine, mut writing: Writing, covered: Option<Covered>) -> Result<Draft, Error> {
        let may_block = engine.cx().sizer.may_block();
        let has_digest = writing.plan.nodes(engine.cx()).iter().any(|node| writing.replaces_digest(node));
        loop {
            // Building a request renders and counts.
            let slow = may_block || engine.is_large() || writing.is_in_pieces();
            let own = engine.clone();
            let next;
            (next, writing) = compute(slow, move || (writing.next(own.cx()), writing)).await?;
            match next? {
                Next::Call { request, repeats_prefix } => {
                    if has_digest && writing.has_more_pieces() {
                        self.has_backlog.send_replace(true);
                    }
                    let tenant = engine.state().tenant.as_deref().map(String::from);
                    let call = || {
                        let plain = SummaryCall::new(self.link.id().clone(), request.clone());
                        let call = SummaryCall { repeats_prefix, tenant: tenant.clone(), ..plain };
                        self.tally.add(&call);
                        call
                    };
                    let answer = self.lane.call(call, &self.urgency).await;
                    let own = engine.clone();
                    let outcome;
                    (outcome, writing) =
                        compute(may_block, move || (writing.answer(own.cx(), answer), writing)).await?;
                    let outcome = outcome?;
                    if let Some(window) = outcome.window {
                        self.lane.pool.learn_window(&self.model, window);
                    }
                    if let Some(remedy) = outcome.remedy {
                        self.link.tell(remedy).await;
                    }
                }
                Next::ReadSpan => {
                    let messages = backlog::span_messages(&self.link, &engine, &writing, covered.as_ref()).await?;
                    let as_text = |(source, message): &(Source, Message)| summary::as_text(*source, message);
                    let own = engine.clone();
                    writing = blocking(move || {
                        writing.give_text(own.cx(), messages.iter().map(as_text).collect());
                        writing
                    })
                    .await?;
                }
                Next::Done(draft, remedy) => {
                    if let Some(remedy) = remedy {
                        self.link.tell(remedy).await;
                    }
                    return Ok(draft);
                }
            }
        }
    }
}
