//! The host's requests as ractor messages.

use std::{ops::RangeInclusive, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{
    CommandReply, Need, Session, Subscription, Synced, Turn,
    agent::{Agent, Run},
    command, model_tools,
    port::SessionClient,
};
use crate::{
    actors::{lifecycle::ReplyTo, pressure::Recovery, session::SessionMessage},
    engine::{Arrival, Engine, History, RewindTo},
    log::{Compaction, Redaction, Rewound, Trigger},
    meter::Status,
    model::{Bill, Error, ProviderError, Seq, SessionId, ToolCall, Usage},
    wire::{Header, Message, Request},
};

type MessageReply<T> = ractor::RpcReplyPort<Result<T, Error>>;

/// What a session can be asked. A [`Seq`] names the turn, as [`Turn::id`] gives it. If an actor dies
/// with the request, its reply port is dropped.
#[non_exhaustive]
pub enum SessionRequest {
    /// [`Session::set_header`].
    SetHeader(Box<Header>, MessageReply<()>),
    /// [`Session::begin_turn`] or, with no message, [`Session::resume_turn`]. The turn is open until
    /// the reply is ended or dropped.
    BeginTurn(Option<Message>, MessageReply<Turn>),
    /// [`Turn::pre_step`].
    PreStep(Seq, CancellationToken, MessageReply<Request>),
    /// [`Turn::request_error`].
    RequestError(Seq, ProviderError, CancellationToken, MessageReply<Recovery>),
    /// [`Turn::append_reply`] or, with no turn, [`Session::append`].
    Append(Option<Seq>, Message, Option<Usage>, MessageReply<Seq>),
    /// [`Session::inject`].
    Inject(Message, MessageReply<Seq>),
    /// [`Session::steer`].
    Steer(Message, MessageReply<Seq>),
    /// [`Session::status`]. It creates no session: one that does not exist has the status of an empty one.
    Status(MessageReply<Status>),
    /// [`Session::subscribe`].
    Subscribe(Seq, MessageReply<Subscription>),
    /// [`Session::compact_command`].
    Compact(String, CancellationToken, MessageReply<CommandReply>),
    /// A [`Session`] handle, which also has pins, undo and search.
    Handle(MessageReply<Session>),
    /// [`Session::compact_now`].
    CompactNow(CancellationToken, MessageReply<Option<Compaction>>),
    /// [`Session::compact_region`].
    CompactRegion(RangeInclusive<usize>, CancellationToken, MessageReply<Compaction>),
    /// [`Turn::compact_if_needed`]. It needs no open turn.
    CompactIfNeeded(Need, CancellationToken, MessageReply<Option<Compaction>>),
    /// What the model's `compact_now` tool does: summarizes the largest span of older history, in a turn
    /// or out of one, unless it is too small to be worth a call.
    CompactInTurn(CancellationToken, MessageReply<Option<Compaction>>),
    /// [`Session::prune`].
    Prune(MessageReply<usize>),
    /// [`Session::mark_safe_point`].
    MarkSafePoint(MessageReply<()>),
    /// [`Session::cancel`]. It calls off what was sent before it, and nothing that is sent after.
    Cancel(MessageReply<()>),
    /// [`Turn::end`].
    EndTurn(Seq, MessageReply<()>),
    /// [`Turn::abort`].
    Abort(Seq, Option<Message>, Option<Usage>, MessageReply<()>),
    /// [`Session::rewind`]. Wait for its reply before sending what is to follow it.
    Rewind(RewindTo, MessageReply<Arc<Rewound>>),
    /// [`Session::sync`]. Wait for its reply before sending what is to follow it.
    Sync(Box<Header>, History, MessageReply<Synced>),
    /// Makes a new session this tenant's, or answers [`Error::WrongTenant`] if it is not, as
    /// [`Runtime::tenant_session`](crate::Runtime::tenant_session) does. Send it before all else.
    Tenant(String, MessageReply<()>),
    /// [`Session::run`] or, with no message, [`Session::resume`]. Wait for its reply before sending what is to follow it.
    Run(Box<Agent>, Option<Message>, MessageReply<Run>),
    /// [`Turn::dispatch`].
    Dispatch(ToolCall, MessageReply<Option<Message>>),
    /// [`Session::redact`].
    Redact(String, MessageReply<Redaction>),
    /// [`SessionView::bill`](crate::SessionView::bill). Like `Status`, it creates no session.
    Bill(MessageReply<Bill>),
}

impl SessionRequest {
    /// Queues the request with its session, or refuses it.
    pub(in crate::actors) fn send(self, port: SessionClient) {
        let admitted = port.link().admit();
        // Runs `send` with the reply as an answer, if the session admits the request.
        fn with<T: Send + 'static>(admitted: Result<(), Error>, reply: MessageReply<T>, send: impl FnOnce(ReplyTo<T>)) {
            match admitted {
                Ok(()) => send(reply.into()),
                Err(error) => ReplyTo::from(reply).send(Err(error)),
            }
        }
        let link = port.link();
        match self {
            Self::SetHeader(header, reply) => {
                with(admitted, reply, |answer| link.send(SessionMessage::SetHeader(header, answer)));
            }
            Self::BeginTurn(message, reply) => with(admitted, reply, |answer| Turn::begin(&port, message, answer)),
            Self::EndTurn(turn, reply) => {
                with(admitted, reply, |answer| link.send(SessionMessage::EndTurn(turn.into(), answer)));
            }
            Self::Abort(turn, partial, usage, reply) => with(admitted, reply, |answer| {
                let partial = partial.map(|partial| Arrival::by_role(partial, usage));
                link.send(SessionMessage::Abort(turn.into(), partial, answer));
            }),
            Self::Rewind(to, reply) => with(admitted, reply, |answer| {
                let session = Session::new(port.clone());
                port.spawn(answer, async move { session.rewind(to).await });
            }),
            Self::Sync(header, history, reply) => with(admitted, reply, |answer| {
                let session = Session::new(port.clone());
                port.spawn(answer, async move { session.sync(*header, &history).await });
            }),
            Self::PreStep(turn, signal, reply) => {
                with(admitted, reply, |answer| port.pre_step(turn.into(), &signal, answer));
            }
            Self::RequestError(turn, error, signal, reply) => {
                with(admitted, reply, |answer| port.request_error(turn.into(), error, &signal, answer));
            }
            Self::Append(turn, message, usage, reply) => with(admitted, reply, |answer| {
                port.append(turn.map(Into::into), Ok(Arrival::by_role(message, usage)), answer);
            }),
            Self::Inject(message, reply) => {
                with(admitted, reply, |answer| port.append(None, Arrival::injected(message), answer));
            }
            Self::Steer(message, reply) => {
                with(admitted, reply, |answer| port.append(None, Arrival::of_user(message), answer));
            }
            Self::Status(reply) => with(admitted, reply, |answer| {
                link.send(SessionMessage::Peek(answer.converting(|engine: Engine| engine.meter().status())));
            }),
            Self::Bill(reply) => with(admitted, reply, |answer| {
                link.send(SessionMessage::Peek(answer.converting(|engine: Engine| engine.view().bill().clone())));
            }),
            Self::Tenant(name, reply) => with(admitted, reply, |answer| match SessionId::new(name) {
                Ok(name) => link.send(SessionMessage::Tenant(name.as_str().into(), answer)),
                Err(error) => answer.send(Err(error)),
            }),
            Self::Run(agent, words, reply) => with(admitted, reply, |answer| {
                let session = Session::new(port.clone());
                port.spawn(answer, async move {
                    match words {
                        Some(words) => session.run(&agent, words).await,
                        None => session.resume(&agent).await,
                    }
                });
            }),
            Self::Dispatch(call, reply) => with(admitted, reply, |answer| {
                port.spawn_in_order(&CancellationToken::new(), answer, async move |port, _, _| {
                    model_tools::dispatch(&Session::new(port), &call).await
                });
            }),
            Self::Redact(text, reply) => with(admitted, reply, |answer| {
                port.spawn_in_order(&CancellationToken::new(), answer, async move |port, _, _| {
                    Session::new(port).redact(&text).await
                });
            }),
            Self::Subscribe(from, reply) => {
                with(admitted, reply, |answer| answer.send(Ok(Subscription::new(link.clone(), from))));
            }
            Self::Handle(reply) => with(admitted, reply, |answer| answer.send(Ok(Session::new(port.clone())))),
            Self::Compact(arguments, signal, reply) => {
                with(admitted, reply, |answer| command::send(&port, arguments, &signal, answer));
            }
            Self::CompactNow(signal, reply) => with(admitted, reply, |answer| {
                port.spawn_in_order(&signal, answer, async |port, engine, cancel| {
                    command::compact_if_idle(&port, engine, None, None, cancel).await
                });
            }),
            Self::CompactRegion(range, signal, reply) => with(admitted, reply, |answer| {
                port.spawn_in_order(&signal, answer, async |port, _, cancel| {
                    port.compactor(Trigger::Region, cancel).region(range).await
                });
            }),
            Self::CompactIfNeeded(need, signal, reply) => {
                with(admitted, reply, |answer| port.compact_if_needed(need, &signal, answer));
            }
            Self::CompactInTurn(signal, reply) => with(admitted, reply, |answer| {
                port.spawn_in_order(&signal, answer, async |port, _, cancel| {
                    port.compactor(Trigger::Model, cancel).in_turn().await
                });
            }),
            Self::Prune(reply) => with(admitted, reply, |answer| {
                port.spawn_in_order(&CancellationToken::new(), answer, async |port, _, _| {
                    port.coordinator.prune().await
                });
            }),
            Self::MarkSafePoint(reply) => with(admitted, reply, |answer| port.mark_safe_point(answer)),
            Self::Cancel(reply) => {
                port.coordinator.cancel();
                port.spawn_in_order(&CancellationToken::new(), reply.into(), async |port, _, _| {
                    port.until_cancelled().await;
                    Ok(())
                });
            }
        }
    }
}
