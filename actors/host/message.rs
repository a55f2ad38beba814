//! The host's requests as ractor messages.

use tokio_util::sync::CancellationToken;

use super::{CommandReply, Recovery, Session, Subscription, Turn};
use crate::{
    actors::{Reply, supervisor::Command},
    log::Status,
    model::{Error, ProviderError, Seq, SessionId, Usage},
    wire::{Header, Message, Request},
};

/// A message for the actor that [`Runtime::actor`](crate::Runtime::actor) returns.
///
/// ```
/// # use foldlog::{Runtime, RuntimeMessage, SessionId, SessionRequest};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let runtime = Runtime::builder().start().await?;
/// let id = SessionId::new("chat-42")?;
/// let ask = |reply| RuntimeMessage::new(id, SessionRequest::Status(reply));
/// let status = runtime.actor().call(ask, None).await?.success_or("no reply")??;
/// assert_eq!(status.nodes, 0);
/// # Ok(()) }
/// ```
pub struct RuntimeMessage(pub(in crate::actors) Command);

impl RuntimeMessage {
    /// A request for a session, which is opened or created if need be. Those for one session are
    /// taken in the order in which they were sent.
    pub fn new(session: SessionId, request: SessionRequest) -> Self {
        Self(Command::Route(session, request))
    }
}

/// What a session can be asked. The handles send these same requests. A [`Seq`] names the turn, as
/// [`Turn::id`] gives it. If the session's actor dies first, the reply port is dropped.
#[non_exhaustive]
pub enum SessionRequest {
    /// [`Session::set_header`].
    SetHeader(Box<Header>, Reply<()>),
    /// [`Session::begin_turn`] or, with no message, [`Session::resume_turn`]. The turn is open until
    /// the reply is ended or dropped.
    BeginTurn(Option<Message>, Reply<Turn>),
    /// [`Turn::pre_step`].
    PreStep(Seq, CancellationToken, Reply<Request>),
    /// [`Turn::request_error`].
    RequestError(Seq, ProviderError, CancellationToken, Reply<Recovery>),
    /// [`Turn::append_reply`] or, with no turn, [`Session::append`].
    Append(Option<Seq>, Message, Option<Usage>, Reply<Seq>),
    /// [`Session::inject`].
    Inject(Message, Reply<Seq>),
    /// [`Session::steer`].
    Steer(Message, Reply<Seq>),
    /// [`Session::status`].
    Status(Reply<Status>),
    /// [`Session::subscribe`].
    Subscribe(Seq, Reply<Subscription>),
    /// [`Session::compact_command`].
    Compact(String, CancellationToken, Reply<CommandReply>),
    /// A handle, for all else.
    Handle(Reply<Session>),
}

impl SessionRequest {
    pub(in crate::actors) fn refuse(self, error: Error) {
        match self {
            Self::SetHeader(_, reply) => drop(reply.send(Err(error))),
            Self::BeginTurn(_, reply) => drop(reply.send(Err(error))),
            Self::PreStep(.., reply) => drop(reply.send(Err(error))),
            Self::RequestError(.., reply) => drop(reply.send(Err(error))),
            Self::Append(.., reply) | Self::Inject(_, reply) | Self::Steer(_, reply) => drop(reply.send(Err(error))),
            Self::Status(reply) => drop(reply.send(Err(error))),
            Self::Subscribe(_, reply) => drop(reply.send(Err(error))),
            Self::Compact(.., reply) => drop(reply.send(Err(error))),
            Self::Handle(reply) => drop(reply.send(Err(error))),
        }
    }
}
