//! The Summarizer actor: one call at a time, with its cancellation and its timeout.

use std::{sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use tracing::{Instrument, Span};

use crate::{
    model::{Summary, SummaryError},
    provider::{Summarizer, SummaryCall},
};

pub(super) struct Job(pub(super) SummaryCall, pub(super) Span, pub(super) RpcReplyPort<Result<Summary, SummaryError>>);

#[derive(Clone)]
pub(super) struct SummarizerActor {
    pub(super) summarizer: Arc<dyn Summarizer>,
    pub(super) timeout: Duration,
}

impl Actor for SummarizerActor {
    type Msg = Job;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Job>,
        Job(call, span, reply): Job,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (cancel, pulse) = (call.cancel.clone(), call.pulse.clone());
        // Silence is timed, and not the whole call: a local model may need minutes.
        let silence = async { while tokio::time::timeout(self.timeout, pulse.notified()).await.is_ok() {} };
        tokio::select! {
            biased;
            () = cancel.cancelled() => Ok(()),
            result = self.summarizer.summarize(call).instrument(span) => {
                let _ = reply.send(result);
                Ok(())
            }
            () = silence => {
                let _ = reply.send(Err(SummaryError::Silent));
                Err(SummaryError::Silent.into())
            }
        }
    }
}
