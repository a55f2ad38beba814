//! The Summarizer actor: one call at a time, with its cancellation and its timeout.

use std::{sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tracing::{Instrument, Span};

use crate::{
    actors::lifecycle::{ReplyTo, host_code},
    model::{Summary, SummaryError, tuning::runtime::LONGEST_CALL_TIMEOUTS},
    provider::{Summarizer, SummaryCall},
};

pub(in crate::actors) struct Summarize {
    pub(super) call: SummaryCall,
    pub(super) span: Span,
    pub(super) answer: ReplyTo<Result<Summary, SummaryError>>,
}

#[derive(Clone)]
pub(in crate::actors) struct SummarizerActor {
    pub(in crate::actors) summarizer: Arc<dyn Summarizer>,
    /// How long a call may be silent.
    pub(in crate::actors) timeout: Duration,
}

impl Actor for SummarizerActor {
    type Msg = Summarize;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Summarize>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Summarize>, job: Summarize, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let Summarize { call, span, answer } = job;
        let cancel = call.cancel.clone();
        let pulse = call.pulse.clone();
        let reported = call.reported.clone();
        // Silence is timed, and not the whole call: a local model may need minutes.
        let silence = async { while tokio::time::timeout(self.timeout, pulse.notified()).await.is_ok() {} };
        // A server may send keep-alives for ever, so there is a limit on the whole call too.
        let silence = tokio::time::timeout(self.timeout.saturating_mul(LONGEST_CALL_TIMEOUTS), silence);
        tokio::select! {
            biased;
            () = cancel.cancelled() => {}
            result = host_code(async { self.summarizer.summarize(call).await }).instrument(span) => {
                if let Ok(Summary { usage: Some(usage), .. }) = result {
                    reported.set(usage);
                }
                answer.send(Ok(result));
            }
            _ = silence => {
                answer.send(Ok(Err(SummaryError::Silent)));
                // Stops the actor, so that the supervisor counts the failure and starts another.
                return Err(SummaryError::Silent.into());
            }
        }
        Ok(())
    }
}
