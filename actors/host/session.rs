//! The handle to a session.

use std::{fmt, ops::RangeInclusive, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{CommandReply, Subscription, Turn, command, port::SessionClient};
use crate::{
    actors::{
        lifecycle::{ReplyTo, blocking},
        session::{SessionAddress, SessionMessage, TurnRef},
    },
    engine::{Arrival, Pin, SessionView},
    log::{Compaction, EventKind, Trigger},
    meter::Status,
    model::{Error, Seq, SessionId},
    policy::span::Preview,
    store,
    tools::{
        recall::{Found, Page},
        unknown_calls::UnknownCalls,
    },
    wire::{Header, Message},
};

/// A cheap, cloneable handle to one session. It stays valid while the session is unloaded, and if
/// its actor dies. Whatever a method has logged is durable when it returns.
///
/// ```
/// # use foldlog::{Message, Runtime};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> foldlog::Result<()> {
/// let session = Runtime::builder().start().await?.session("chat-42").await?;
/// session.append(Message::user("The port is 5433.")).await?;
/// assert_eq!(session.search("port", 0, 10).await?.hits.len(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Session {
    pub(super) port: SessionClient,
}

impl Session {
    /// Its id.
    pub fn id(&self) -> &SessionId {
        self.port.link().id()
    }

    /// Sets the route, system prompt, tools and standing instructions. It logs only a change, so it
    /// can be called before every turn.
    pub async fn set_header(&self, header: Header) -> Result<(), Error> {
        self.admitted()?.ask_retrying(|answer| SessionMessage::SetHeader(header.clone().into(), answer)).await
    }

    /// Logs the user's message and opens a turn, or answers [`Error::Busy`] if one is open.
    pub async fn begin_turn(&self, message: impl Into<Message>) -> Result<Turn, Error> {
        let message = message.into();
        self.request(|answer| Turn::begin(&self.port, Some(message.clone()), answer)).await
    }

    /// Opens a turn that goes on with the user's last request, as after a crash. There is something to
    /// go on with if [`Status::awaits_reply`] is set.
    pub async fn resume_turn(&self) -> Result<Turn, Error> {
        self.request(|answer| Turn::begin(&self.port, None, answer)).await
    }

    /// Logs a message whether or not a turn is open, as when loading earlier history.
    pub async fn append(&self, message: Message) -> Result<Seq, Error> {
        self.request(|answer| self.port.append(None, Ok(Arrival::by_role(message.clone(), None)), answer)).await
    }

    /// Adds context that is not the user's words. It is sent in the role that it has.
    pub async fn inject(&self, message: impl Into<Message>) -> Result<Seq, Error> {
        let arrival = Arrival::injected(message.into());
        self.request(|answer| self.port.append(None, arrival.clone(), answer)).await
    }

    /// Adds more of the user's words, which become part of the current request. Under the default
    /// preset, a reply that was already under way goes before them.
    pub async fn steer(&self, message: impl Into<Message>) -> Result<Seq, Error> {
        let arrival = Arrival::of_user(message.into());
        self.request(|answer| self.port.append(None, arrival.clone(), answer)).await
    }

    /// How full the window is, and whether a turn or a compaction is open.
    pub async fn status(&self) -> Result<Status, Error> {
        Ok(self.admitted()?.engine().await?.meter().status())
    }

    /// The session as it stands. The view does not follow later events.
    pub async fn view(&self) -> Result<SessionView, Error> {
        Ok(self.admitted()?.engine().await?.view().clone())
    }

    /// Its events from `from` on, stored and yet to come.
    pub fn subscribe(&self, from: Seq) -> Subscription {
        Subscription::new(self.port.link().clone(), from)
    }

    /// Runs `/compact`, given what followed its name. Under the default preset that is the focus of
    /// the summary. A failed compaction is in the reply, with its code.
    pub async fn compact_command(&self, arguments: &str, cancel: &CancellationToken) -> Result<CommandReply, Error> {
        let signal = cancel.child_token();
        let _abandoned = signal.drop_guard_ref();
        self.admitted()?.lifecycle().ask(|answer| command::send(&self.port, arguments.into(), &signal, answer)).await
    }

    /// Summarizes the largest balanced span of older history, if there is one. The session must be idle.
    pub async fn compact_now(&self, cancel: &CancellationToken) -> Result<Option<Compaction>, Error> {
        let scope = self.port.coordinator.scope(cancel);
        let engine = self.admitted()?.engine().await?;
        scope.run(|cancel| command::compact_if_idle(&self.port, engine, None, None, cancel)).await
    }

    /// Summarizes these positions of the surface, in a turn or out of one.
    pub async fn compact_region(
        &self,
        range: RangeInclusive<usize>,
        cancel: &CancellationToken,
    ) -> Result<Compaction, Error> {
        self.admitted()?;
        let work = async |cancel| self.port.compactor(Trigger::Region, cancel).region(range).await;
        self.port.coordinator.scope(cancel).run(work).await
    }

    /// Makes one pass of the pruner, with its default lengths if the settings have none. Returns how
    /// many messages it rewrote.
    pub async fn prune(&self) -> Result<usize, Error> {
        self.admitted()?;
        self.port.coordinator.prune().await
    }

    /// What [`compact_now`](Self::compact_now) would take, keep and save. It logs nothing and calls no model.
    pub async fn preview(&self) -> Result<Option<Preview>, Error> {
        self.admitted()?;
        self.port.compactor(Trigger::Manual, CancellationToken::new()).preview().await
    }

    /// Puts back what the latest compaction took, and returns that compaction's id. Later messages
    /// stay. Unless `force` is set, it does nothing if the result would not fit.
    pub async fn undo(&self, force: bool) -> Result<Seq, Error> {
        let link = self.admitted()?;
        // A background summary is called off only if there is something to undo.
        link.engine().await?.state().latest_checkpoint().ok_or(Error::NothingToUndo)?;
        self.port.coordinator.call_off_background().await;
        let then = link.engine().await?;
        let checkpoint = then.state().latest_checkpoint().ok_or(Error::NothingToUndo)?.original;
        // The event before a checkpoint is its summary.
        let mut before = SessionView::default();
        store::catch_up(link.store(), self.id(), &mut before, checkpoint - 1).await?;
        link.transact(true, move |engine| {
            engine.state().check_unredacted_since(then.state().next)?;
            engine.undo(&before, force)
        })
        .await
    }

    /// Calls off every compaction under way, and returns once the lock is free. A step that was
    /// waiting for one gets [`Error::Cancelled`].
    pub async fn cancel(&self) {
        self.port.coordinator.cancel();
        self.port.until_cancelled().await;
    }

    /// Waits for a background summary to land, if one is under way, and returns it.
    pub async fn settle(&self) -> Option<Compaction> {
        self.port.coordinator.settle().await
    }

    /// Gives a session that has no tenant to this one, for good. If it belongs to another, that is
    /// [`Error::WrongTenant`].
    pub async fn set_tenant(&self, tenant: &str) -> Result<(), Error> {
        let tenant: Arc<str> = SessionId::new(tenant)?.as_str().into();
        self.admitted()?.transact(false, |engine| engine.set_tenant(tenant, true)).await
    }

    /// Says that the next step is a good moment to compact, as a completed todo does.
    pub async fn mark_safe_point(&self) -> Result<(), Error> {
        self.admitted()?.lifecycle().ask(|answer| self.port.mark_safe_point(answer)).await
    }

    /// Keeps a text in every request, word for word and once, until it is unpinned. Returns the pin's id.
    pub async fn pin_text(&self, text: impl Into<String>) -> Result<Seq, Error> {
        let pin = Pin::Text(text.into());
        self.admitted()?.transact(true, |engine| engine.pin(pin)).await
    }

    /// Pins the message with this seq, even if it has left the surface. Returns the pin's id.
    pub async fn pin_message(&self, seq: Seq) -> Result<Seq, Error> {
        let link = self.admitted()?;
        let then = link.engine().await?.state().next;
        let (original, message) = self.original(seq).await?;
        link.transact(true, move |engine| {
            engine.state().check_unredacted_since(then)?;
            engine.pin(Pin::Message(original, message))
        })
        .await
    }

    /// Removes a pin.
    pub async fn unpin(&self, pin: Seq) -> Result<(), Error> {
        self.admitted()?.transact(false, move |engine| engine.unpin(pin)).await
    }

    /// Searches the whole log from `from` on, shadowed messages included, for literal text in any
    /// letter case. It stops at `limit` messages.
    pub async fn search(&self, query: &str, from: Seq, limit: usize) -> Result<Found, Error> {
        store::search(self.admitted()?.store(), self.id(), query, from, limit).await
    }

    /// Up to `length` code points of a message's whole plain text, from `offset` on.
    pub async fn read(&self, seq: Seq, offset: usize, length: usize) -> Result<Page, Error> {
        let (_, message) = self.original(seq).await?;
        blocking(move || Page::of(&message.to_plain_text(), offset, length)).await
    }

    pub(in crate::actors) fn new(port: SessionClient) -> Self {
        Self { port }
    }

    /// The whole message at `seq` as it reads now, and the seq under which it was first logged.
    pub(super) async fn original(&self, seq: Seq) -> Result<(Seq, Message), Error> {
        let view = self.view().await?;
        if view.is_discarded(seq) {
            return Err(Error::UnknownSeq(seq));
        }
        let event = store::present_event(self.admitted()?.store(), self.id(), &view, seq).await?;
        let original = if let EventKind::Revision { original, .. } = event.kind { original } else { event.seq };
        event.message().map(|(_, message)| (original, message.clone())).ok_or(Error::UnknownSeq(seq))
    }

    /// Sends a request that can safely be made again if an actor dies with it.
    pub(super) async fn request<T: Send + 'static>(&self, send: impl Fn(ReplyTo<T>)) -> Result<T, Error> {
        self.admitted()?.lifecycle().ask_retrying(send).await
    }

    pub(in crate::actors) async fn append_in(&self, turn: &TurnRef, arrival: Arrival) -> Result<Seq, Error> {
        self.request(|answer| self.port.append(Some(turn.clone()), Ok(arrival.clone()), answer)).await
    }

    /// Refuses a message with a result for no call. A call that has left the surface is looked for in the log.
    pub(super) async fn check_calls_of(&self, results: &Message) -> Result<(), Error> {
        let link = self.admitted()?;
        let mut unknown = UnknownCalls::of(results);
        let engine = link.engine().await?;
        let _ = engine.state().surface.iter().rev().try_for_each(|node| unknown.pass_over(node.message()));
        drop(engine);
        if unknown.first().is_some() {
            unknown = store::visit(link.store(), self.id(), 0, unknown).await?;
        }
        unknown.first().map_or(Ok(()), |id| Err(Error::NoSuchCall(id.into())))
    }

    pub(in crate::actors) fn link(&self) -> &SessionAddress {
        self.port.link()
    }

    /// The link, unless the runtime is shut down or too many requests are queued.
    pub(in crate::actors) fn admitted(&self) -> Result<&SessionAddress, Error> {
        self.port.link().admit()?;
        Ok(self.port.link())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Session({})", self.id())
    }
}
