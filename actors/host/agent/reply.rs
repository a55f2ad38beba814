//! Gets one reply out of a model, whatever is refused or breaks on the way.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::TryStreamExt;
use tracing::{Instrument, field::Empty};

use super::{RunError, Update, work::Work};
use crate::{
    actors::lifecycle::trace_usage,
    model::{Purpose, tuning::agent::*},
    provider::SendError,
    wire::{Delta, Reply, Request, StreamReader},
};

impl Work {
    pub(super) async fn reply(&mut self) -> Result<Reply, RunError> {
        let backoff = ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY).with_jitter();
        let mut delays = backoff.with_max_times(RETRIES).build();
        loop {
            let request = self.with_notices(self.turn.pre_step()).await?;
            let error = match self.traced_call(&request).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if let Some(usage) = self.arriving.take().and_then(|reader| reader.usage()) {
                self.turn.session().record_failed_step(usage).await?;
            }
            let (is_mended, asked_wait) = match &error {
                SendError::Provider(refusal) => {
                    (self.with_notices(self.turn.request_error(refusal)).await?.retry, refusal.retry_after)
                }
                _ => (false, None),
            };
            let wait = match is_mended {
                true => Some(Duration::ZERO),
                false => delays.next().filter(|_| error.is_retryable()).map(|delay| asked_wait.unwrap_or(delay)),
            };
            let Some(wait) = wait.filter(|wait| *wait <= LONGEST_RETRY_WAIT) else {
                self.turn.session().note_failed_step(&error.to_string()).await?;
                return Err(error.into());
            };
            self.show(Update::Retry(error, wait)).await;
            tokio::time::sleep(wait).await;
        }
    }

    /// One call, in a span that follows OpenTelemetry's conventions for generative AI.
    async fn traced_call(&mut self, request: &Request) -> Result<Reply, SendError> {
        let route = request.route();
        let span = tracing::info_span!(
            "chat",
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = route.provider,
            gen_ai.request.model = route.model,
            gen_ai.request.max_tokens = request.max_output(),
            gen_ai.conversation.id = %self.turn.session().id(),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            error.r#type = Empty,
        );
        let reply = self.call(request).instrument(span.clone()).await;
        match &reply {
            Ok(reply) => trace_usage(&span, reply.usage),
            Err(error) => _ = span.record("error.type", error.kind()),
        }
        reply
    }

    async fn call(&mut self, request: &Request) -> Result<Reply, SendError> {
        let model = self.agent.model.clone();
        let mut body = unless_silent(model.stream(request, Purpose::Step)).await?;
        let reader = self.arriving.insert(StreamReader::with_deltas(model.api()));
        let mut has_shown = false;
        while !reader.is_over() {
            let bytes = match unless_silent(body.try_next()).await {
                Ok(Some(bytes)) => bytes,
                // Some servers hang up on a reply that is whole.
                Err(error) if !reader.has_finish_reason() => return Err(error),
                Ok(None) | Err(_) => break,
            };
            let pushed = reader.push(&bytes);
            for delta in reader.take_deltas() {
                has_shown = true;
                // The run ends by itself once nobody reads this.
                let _ = self.updates.send(delta.into()).await;
            }
            pushed.map_err(|fault| SendError::of_stream(&*model, fault))?;
        }
        let reply = reader.finish_in_place().map_err(|fault| SendError::of_stream(&*model, fault))?;
        // A server that does not stream has sent it all at once.
        if !has_shown && reply.message.has_text() {
            self.show(Update::Text(reply.message.text())).await;
        }
        self.arriving = None;
        Ok(reply)
    }
}

async fn unless_silent<T>(work: impl Future<Output = Result<T, SendError>>) -> Result<T, SendError> {
    tokio::time::timeout(LONGEST_SILENCE, work).await.map_err(|_| SendError::TimedOut(LONGEST_SILENCE))?
}

impl From<Delta> for Update {
    fn from(delta: Delta) -> Self {
        match delta {
            Delta::Text(text) => Self::Text(text),
            Delta::Thinking(text) => Self::Thinking(text),
        }
    }
}
