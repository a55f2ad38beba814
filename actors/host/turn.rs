//! The handle to an open turn.

use tokio_util::sync::CancellationToken;

use super::{Need, Session, model_tools, port::SessionClient};
use crate::{
    actors::{
        lifecycle::ReplyTo,
        pressure::Recovery,
        session::{Claim, SessionMessage, TurnRef},
    },
    engine::{Arrival, Engine, Shown},
    log::{Compaction, EventKind, TurnOutcome},
    model::{Error, ProviderError, Seq, ToolCall, Usage},
    wire::{Message, Request},
};

/// An open turn. Dropping it ends the turn, and dropping one of its futures calls off the compaction
/// that the future was waiting for, unless that is a background one.
///
/// [`Session::run`] takes all the steps of a turn. This is for a host that takes them itself:
///
/// ```
/// # use foldlog::{Api, Header, Message, Route, Runtime, Usage};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> foldlog::Result<()> {
/// # let session = Runtime::builder().start().await?.session("chat-42").await?;
/// # session.set_header(Header::new(Route::new(Api::OpenAi, "acme", "small-model").window(8000))).await?;
/// let turn = session.begin_turn("Hello.").await?;
/// let request = turn.pre_step().await?;
/// assert!(request.to_json().contains("Hello.")); // send this to the model
/// turn.append_reply(Message::assistant("Hi."), Some(Usage::new(9, 2))).await?;
/// turn.end().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping a turn ends it"]
pub struct Turn {
    session: Session,
    pub(in crate::actors) turn: TurnRef,
    /// `None` once its end has been sent.
    claim: Option<Claim>,
}

impl Turn {
    /// The seq of the event that began it.
    pub fn id(&self) -> Seq {
        self.turn.id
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
        let signal = CancellationToken::new();
        let _abandoned = signal.drop_guard_ref();
        self.session.request(|answer| self.session.port.pre_step(self.turn.clone(), &signal, answer)).await
    }

    /// Logs a tool's result, or a reply whose usage is not known.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchCall`] for a result whose call is not in the session.
    pub async fn append(&self, message: Message) -> Result<Seq, Error> {
        self.append_reply(message, None).await
    }

    /// Logs the model's reply. Its usage calibrates the meter.
    pub async fn append_reply(&self, message: Message, usage: Option<Usage>) -> Result<Seq, Error> {
        self.log_checked(Arrival::by_role(message, usage)).await
    }

    /// Logs a message that the client will not have in its history, such as a call of a recall tool or
    /// its answer. The model is sent it like any other, and [`Session::sync`] steps over it.
    pub async fn append_hidden(&self, message: Message, usage: Option<Usage>) -> Result<Seq, Error> {
        self.log_checked(Arrival { shown: Shown::Hidden, ..Arrival::by_role(message, usage) }).await
    }

    /// Logs a reply that the client was given as `shown`: without its calls of the recall tools, say, or
    /// joined to the text of hidden steps. [`Session::sync`] takes `shown` to be this reply.
    pub async fn append_shown_as(&self, reply: Message, usage: Option<Usage>, shown: &Message) -> Result<Seq, Error> {
        self.log(Arrival { shown: Shown::As(shown.fingerprint()), ..Arrival::by_role(reply, usage) }).await
    }

    /// Reports that the provider refused the last request. If it was too large in tokens, bytes,
    /// images or pages, or its thinking broke the provider's rule, the next request is changed to suit.
    pub async fn request_error(&self, error: &ProviderError) -> Result<Recovery, Error> {
        let signal = CancellationToken::new();
        let _abandoned = signal.drop_guard_ref();
        let port = &self.session.port;
        self.session.request(|answer| port.request_error(self.turn.clone(), error.clone(), &signal, answer)).await
    }

    /// Applies the policy as [`pre_step`](Self::pre_step) does, but even with `auto` off, and returns
    /// its result or its failure.
    pub async fn compact_if_needed(&self, need: Need, cancel: &CancellationToken) -> Result<Option<Compaction>, Error> {
        let signal = cancel.child_token();
        let _abandoned = signal.drop_guard_ref();
        self.session.request(|answer| self.session.port.compact_if_needed(need, &signal, answer)).await
    }

    /// Runs a call of one of foldlog's [`ModelTool`](crate::ModelTool)s, and returns the result for the
    /// host to append. It is `None` for any other tool, also for one of the host's own with the same name.
    /// Whatever goes wrong is told to the model in
    /// the result; only a session that cannot be reached is an error.
    ///
    /// A call of another tool is also [screened](Self::screen), and gets that error result if it must not run.
    pub async fn dispatch(&self, call: &ToolCall) -> Result<Option<Message>, Error> {
        model_tools::dispatch(&self.session, call).await
    }

    /// Checks a call before the host runs it. If the model has copied into it a marker that this session
    /// put in place of removed text, it must not run: the error result to append is returned.
    pub async fn screen(&self, call: &ToolCall) -> Result<Option<Message>, Error> {
        model_tools::screen(&self.session, call).await
    }

    /// Ends the turn, and returns once that is logged.
    pub async fn end(mut self) -> Result<(), Error> {
        let link = self.session.port.link().clone();
        link.lifecycle().ask(|answer| self.send_end(answer)).await
    }

    /// Ends the turn because the user stopped it, and logs what there is of the reply.
    ///
    /// The model is told of the stop, and that each call with no result may have partly run. The user's
    /// request is no longer the current one, so there is nothing to resume.
    pub async fn abort(self, partial: Option<Message>, usage: Option<Usage>) -> Result<(), Error> {
        if let (None, Some(usage)) = (&partial, usage) {
            self.session.record_failed_step(usage).await?;
        }
        let partial = partial.map(|reply| Arrival::by_role(reply, usage));
        let link = self.session.port.link().clone();
        link.ask(|answer| {
            let turn = self.turn.clone();
            // The turn is held until the session has answered, so that it is not ended first.
            let answer = ReplyTo::new(move |aborted| {
                drop(self);
                answer.send(aborted);
            });
            SessionMessage::Abort(turn, partial, answer)
        })
        .await
    }

    pub(super) fn new(session: Session, claim: Claim) -> Self {
        Self { session, turn: claim.turn(), claim: Some(claim) }
    }

    pub(super) fn begin(port: &SessionClient, message: Option<Message>, answer: ReplyTo<Self>) {
        let session = Session::new(port.clone());
        let opened = |claim| Self::new(session, claim);
        match message.map(Arrival::of_user).transpose() {
            Ok(arrival) => port.link().send(SessionMessage::BeginTurn(arrival, answer.converting(opened))),
            Err(error) => answer.send(Err(error)),
        }
    }

    pub(crate) async fn log(&self, arrival: Arrival) -> Result<Seq, Error> {
        self.session.append_in(&self.turn, arrival).await
    }

    /// Logs what the host has written. A result must be for a call that the model has made.
    async fn log_checked(&self, arrival: Arrival) -> Result<Seq, Error> {
        if !arrival.message.result_ids().is_empty() {
            self.session.check_calls_of(&arrival.message).await?;
        }
        self.log(arrival).await
    }

    /// Ends the turn unless the user has said more, in one step. Says whether it did.
    pub(in crate::actors) async fn end_if_answered(&self) -> Result<bool, Error> {
        let id = self.id();
        let end = move |engine: &Engine| match engine.state() {
            state if state.turn != Some(id) => Err(Error::TurnEnded),
            state if state.awaits_reply => Ok((Vec::new(), false)),
            _ => Ok((vec![EventKind::TurnEnd { outcome: TurnOutcome::Ended }], true)),
        };
        self.session.admitted()?.transact(false, end).await
    }

    fn send_end(&mut self, answer: ReplyTo<()>) {
        let Some(claim) = self.claim.take() else { return };
        // The claim is held until the session has answered, so that it does not find the turn abandoned.
        let answer = ReplyTo::new(move |ended| {
            drop(claim);
            answer.send(ended);
        });
        self.session.port.link().send(SessionMessage::EndTurn(self.turn.clone(), answer));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.send_end(ReplyTo::ignored());
    }
}
