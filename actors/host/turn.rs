use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Session, SessionRequest};
use crate::{
    actors::{Compactor, compute, link::Link, session::Letter},
    log::{Compaction, Trigger},
    model::{Error, ProviderError, Seq, ToolCall, Usage},
    tools::{Invocation, ReadArguments, SearchArguments, answers},
    wire::{Message, Request},
};

/// The most messages that one search by the model lists.
const HITS: usize = 12;

/// An open turn. Dropping it ends the turn, and dropping one of its futures calls off the compaction
/// that the future was waiting for, unless that is a background one.
#[derive(Debug)]
#[must_use = "dropping a turn ends it"]
pub struct Turn {
    session: Session,
    id: Seq,
    claim: Option<Arc<Seq>>,
}

/// What was done about a provider's error.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether to take a new request from [`Turn::pre_step`] and send it. If not, the provider's
    /// error stands, and is the host's to show or to retry later.
    pub retry: bool,
    /// The last compaction that was made.
    pub compaction: Option<Compaction>,
    /// What went wrong in recovering. Pruning alone can still have made a retry worthwhile.
    pub error: Option<Error>,
}

impl Turn {
    pub(in crate::actors) fn new(link: Link, claim: Arc<Seq>) -> Self {
        Self { session: Session { link }, id: *claim, claim: Some(claim) }
    }

    /// The seq of the event that began it.
    pub fn id(&self) -> Seq {
        self.id
    }

    /// Its session.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Checks the pressure, and returns the next request.
    ///
    /// Under the default preset with `auto` on, the request fits the window and a strict provider
    /// accepts it, whatever the summarizer does. The exception is [`Error::NoRoom`].
    pub async fn pre_step(&self) -> Result<Request, Error> {
        let cancel = CancellationToken::new();
        let _abandoned = cancel.drop_guard_ref();
        self.session.request(|reply| SessionRequest::PreStep(self.id, cancel.clone(), reply)).await
    }

    /// Logs a tool's result, or a reply whose usage is not known.
    pub async fn append(&self, message: Message) -> Result<Seq, Error> {
        self.append_reply(message, None).await
    }

    /// Logs the model's reply. Its usage calibrates the meter.
    pub async fn append_reply(&self, message: Message, usage: Option<Usage>) -> Result<Seq, Error> {
        self.session.request(|reply| SessionRequest::Append(Some(self.id), message.clone(), usage, reply)).await
    }

    /// Reports that the provider refused the last request. If it was too long, history is reduced.
    pub async fn request_error(&self, error: &ProviderError) -> Result<Recovery, Error> {
        let cancel = CancellationToken::new();
        let _abandoned = cancel.drop_guard_ref();
        self.session.request(|reply| SessionRequest::RequestError(self.id, error.clone(), cancel.clone(), reply)).await
    }

    /// Applies the policy as [`pre_step`](Self::pre_step) does, but even with `auto` off, and returns
    /// its result or its failure. [`Trigger::Overflow`] asks for the policy after a refusal, and any
    /// other trigger for that under pressure.
    pub async fn compact_if_needed(
        &self,
        trigger: Trigger,
        cancel: &CancellationToken,
    ) -> Result<Option<Compaction>, Error> {
        let link = self.session.admitted()?;
        let trigger = if trigger == Trigger::Overflow { trigger } else { Trigger::Pressure };
        link.cancellable(cancel, |cancel| link.compact_if_needed(trigger, cancel)).await
    }

    /// Runs a call of one of foldlog's [`ModelTool`](crate::ModelTool)s, and returns the result for the
    /// host to append. It is `None` for any other tool. Whatever goes wrong is told to the model in
    /// the result; only a session that cannot be reached is an error.
    pub async fn dispatch(&self, call: &ToolCall) -> Result<Option<Message>, Error> {
        let Some(invocation) = Invocation::of(call) else { return Ok(None) };
        let api = self.session.view().await?.header().ok_or(Error::NoHeader)?.route.api;
        let answer = match invocation {
            Ok(invocation) => {
                self.invoke(invocation).await.unwrap_or_else(|error| Err(format!("{} failed: {error}.", call.name)))
            }
            Err(advice) => Err(advice),
        };
        Ok(Some(match answer {
            Ok(text) => Message::tool_result(api, &call.id, text),
            Err(text) => Message::tool_error(api, &call.id, text),
        }))
    }

    /// Ends the turn, and returns once that is logged.
    pub async fn end(mut self) -> Result<(), Error> {
        let Some(claim) = self.claim.take() else { return Ok(()) };
        self.session.link.ask(|reply| Letter::EndTurn(claim, Some(reply))).await
    }

    async fn invoke(&self, invocation: Invocation) -> Result<Result<String, String>, Error> {
        let (session, link) = (&self.session, &self.session.link);
        let (state, sizer) = (link.state().await?, link.shared.sizer.clone());
        let budget = answers::budget(&state);
        match invocation {
            Invocation::ContextStatus => Ok(Ok(answers::status(&state.status()))),
            Invocation::CompactNow => {
                let work =
                    |cancel| async { Compactor::new(link.clone(), Trigger::Model, cancel).compact_in_turn().await };
                let compaction = link.cancellable(&CancellationToken::new(), work).await?;
                Ok(Ok(
                    compaction.map_or(answers::TOO_LITTLE_HISTORY.into(), |compaction| answers::compacted(&compaction))
                ))
            }
            Invocation::Search(SearchArguments { query, from }) => {
                let found = session.search(&query, from.unwrap_or(0), HITS).await?;
                Ok(Ok(answers::found(&found, budget, &sizer)))
            }
            Invocation::Read(ReadArguments { seq, offset }) => {
                let (_, message) = session.original(seq).await?;
                compute(true, move || {
                    Ok(answers::page(seq, &message.to_plain_text(), offset.unwrap_or(0), budget, &sizer))
                })
                .await
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(claim) = self.claim.take() {
            self.session.link.post(Letter::EndTurn(claim, None));
        }
    }
}
