//! Gets one summary out of a model: in one call if it can, and in pieces if it must.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio_util::sync::CancellationToken;

use super::{compute, lane::Lane, link::Link, summarizer::Job};
use crate::{
    lock::lock,
    log::{EventKind, Node, Remedy, Source},
    model::{Error, ProviderError, Seq, Summary, SummaryError, Usage},
    provider::SummaryCall,
    settings::Preset,
    store,
    summary::{
        self, Draft,
        prompt::{self, SummaryPlan},
    },
    wire::Request,
};

const RETRIES: usize = 2;
const FIRST_DELAY: Duration = Duration::from_millis(200);
/// Providers ask for as much as a day. Past this, the breaker and the digest take over.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// How often the summarizer's window may turn out smaller than was thought.
const SHRINKS: u32 = 10;

pub(super) struct Writer<'a> {
    pub(super) link: &'a Link,
    pub(super) lane: &'a Arc<Lane>,
    pub(super) brief: SummaryPlan,
    pub(super) urgent: Arc<AtomicBool>,
    pub(super) usage: Option<Usage>,
    pub(super) shrinks: u32,
}

impl Writer<'_> {
    pub(super) async fn write(mut self) -> Result<Draft, Error> {
        let blocks = match self.at_once().await? {
            Some(summary) => summary.blocks,
            None => vec![self.in_pieces().await?],
        };
        Ok(Draft::Written {
            blocks,
            provider: self.brief.route.provider,
            model: self.brief.route.model,
            usage: self.usage,
        })
    }

    /// The summary from one call that repeats the session's prefix, unless no such call will do.
    async fn at_once(&mut self) -> Result<Option<Summary>, Error> {
        if self.adapts() && self.brief.nodes().iter().any(is_digest) {
            return Ok(None);
        }
        while let Some(request) = self.brief.repeating() {
            if let Some(summary) = self.attempt(request, true).await? {
                return Ok(Some(summary));
            }
        }
        Ok(None)
    }

    /// Sends the span as text, merging each piece into the summary of those before it.
    async fn in_pieces(&mut self) -> Result<String, Error> {
        let text: Arc<str> = self.span_as_text().await?.into();
        let (mut done, mut so_far, mut count) = (0, None::<String>, 0);
        while done < text.len() {
            let (brief, text, earlier) = (self.brief.clone(), text.clone(), so_far.clone());
            let piece = compute(true, move || Ok(brief.piece(earlier.as_deref(), &text[done..]))).await?;
            let (request, bytes) =
                piece.ok_or_else(|| SummaryError::Failed("its window has no room for any of the span".into()))?;
            if let Some(summary) = self.attempt(request, false).await? {
                (done, so_far, count) = (done + bytes, Some(summary.blocks.concat()), count + 1);
            }
        }
        if count > 1 {
            self.link.tell(Remedy::Pieces { count }).await;
        }
        Ok(so_far.ok_or(SummaryError::Empty)?)
    }

    /// The span, with each digest in it replaced from the log by what it stood for.
    async fn span_as_text(&self) -> Result<String, Error> {
        let (store, id) = (&*self.link.shared.store, &self.link.slot.id);
        let mut text = String::new();
        for node in self.brief.nodes() {
            let mut pending: Vec<Seq> = match node.summary.as_ref().filter(|_| self.adapts() && is_digest(node)) {
                Some(digest) => digest.shadowed.iter().rev().copied().collect(),
                None => {
                    text += &prompt::as_text(node.source, &node.item.message);
                    continue;
                }
            };
            while let Some(seq) = pending.pop() {
                let mut event = store::event_at(store, id, seq).await?;
                // A rewritten copy is enough for a tool's output. Words are read whole.
                if let EventKind::Replacement { original, ref item, .. } = event.kind {
                    if !item.message.has_text() {
                        text += &prompt::as_text(
                            if item.message.call_ids().is_empty() { Source::Tool } else { Source::Model },
                            &item.message,
                        );
                        continue;
                    }
                    event = store::event_at(store, id, original).await?;
                }
                if matches!(event.kind, EventKind::Checkpoint { .. })
                    && let EventKind::CompactionSummary(earlier) = store::event_at(store, id, event.seq - 1).await?.kind
                    && earlier.digest
                {
                    pending.extend(earlier.shadowed.iter().rev());
                } else if let Some((source, message)) = event.message() {
                    text += &prompt::as_text(source, message);
                }
            }
        }
        Ok(text)
    }

    /// A usable summary, or `None` if the brief has been changed and the request must be built anew.
    async fn attempt(&mut self, request: Request, repeats_prefix: bool) -> Result<Option<Summary>, Error> {
        match self.call(&request, repeats_prefix).await {
            Ok(summary) => {
                self.usage = self.usage.into_iter().chain(summary.usage).reduce(Usage::plus);
                summary::judge(&summary, &self.brief.sizer)?;
                return Ok(Some(summary));
            }
            Err(SummaryError::Truncated) if self.adapts() && !self.brief.shorter => {
                self.brief.shorter = true;
                self.link.tell(Remedy::AskedShorter).await;
            }
            Err(SummaryError::Provider(error)) if self.adapts() && error.overflow && self.shrinks < SHRINKS => {
                self.shrink(&request, &error)
            }
            Err(error) => return Err(error.into()),
        }
        Ok(None)
    }

    fn shrink(&mut self, refused: &Request, error: &ProviderError) {
        let route = &mut self.brief.route;
        let stated = error.limit.filter(|limit| *limit > 0 && route.window.is_none_or(|window| *limit < window));
        if let Some(window) = stated {
            lock(&self.lane.windows).insert(route.model.clone(), window);
        }
        route.window = stated.or(Some((refused.tokens() + refused.max_output().unwrap_or(0)) / 3 * 2));
        self.shrinks += 1;
    }

    /// One call, made again after a failure that may pass.
    async fn call(&self, request: &Request, repeats_prefix: bool) -> Result<Summary, SummaryError> {
        let mut delays =
            ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_jitter().with_max_times(RETRIES).build();
        loop {
            let seat = self.lane.seat(self.urgent.clone()).await?;
            let call = SummaryCall {
                repeats_prefix,
                cancel: CancellationToken::new(),
                ..SummaryCall::new(self.link.slot.id.clone(), request.clone())
            };
            let _called_off = call.cancel.clone().drop_guard();
            let route = request.route();
            let span = tracing::info_span!(
                "summary_call",
                provider = route.provider,
                model = route.model,
                tokens = request.tokens()
            );
            let answer =
                self.lane.workers[seat.worker].ask(&self.link.shared.closed, |reply| Job(call, span, reply)).await;
            let error = match answer.unwrap_or(Err(SummaryError::Crashed)) {
                Err(error) if error.is_retryable() => error,
                settled => return settled,
            };
            let delay = delays.next();
            let provider = if let SummaryError::Provider(error) = &error { Some(error) } else { None };
            let wait = provider.and_then(|error| error.retry_after).or(delay).unwrap_or(FIRST_DELAY).min(LONGEST_WAIT);
            if provider.is_some_and(|error| error.rate_limited) {
                self.lane.pause(wait);
            }
            drop(seat);
            delay.ok_or(error)?;
            tokio::time::sleep(wait).await;
        }
    }

    /// The reference makes one request and takes what comes.
    fn adapts(&self) -> bool {
        self.brief.state.preset() == Preset::Default
    }
}

fn is_digest(node: &Node) -> bool {
    node.summary.as_ref().is_some_and(|summary| summary.digest)
}
