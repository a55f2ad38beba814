use std::{fmt, ops::RangeInclusive};

use tokio_util::sync::CancellationToken;

use super::{CommandReply, SessionRequest, Subscription, Turn, command};
use crate::{
    actors::{Compactor, Reply, link::Link, session::Letter},
    engine::steering::Pin,
    log::{Compaction, EventKind, SessionView, Status, Trigger},
    model::{Error, Seq, SessionId},
    policy::span::{self, Keep, Preview},
    store,
    tools::recall::{Found, Page},
    wire::{Header, Message},
};

/// A cheap, cloneable handle to one session. It stays valid while the session is put away, and if
/// its actor dies. Whatever a method has logged is durable when it returns.
#[derive(Clone)]
pub struct Session {
    pub(in crate::actors) link: Link,
}

impl Session {
    /// Its id.
    pub fn id(&self) -> &SessionId {
        &self.link.slot.id
    }

    /// Sets the route, system prompt, tools and standing instructions. It logs only a change, so it
    /// can be called before every turn.
    pub async fn set_header(&self, header: Header) -> Result<(), Error> {
        self.request(|reply| SessionRequest::SetHeader(header.clone().into(), reply)).await
    }

    /// Logs the user's message and opens a turn, or answers [`Error::Busy`] if one is open.
    pub async fn begin_turn(&self, message: impl Into<Message>) -> Result<Turn, Error> {
        let message = message.into();
        self.request(|reply| SessionRequest::BeginTurn(Some(message.clone()), reply)).await
    }

    /// Opens a turn that goes on with the user's last request, as after a crash. There is something to
    /// go on with if [`Status::awaits_reply`] is set.
    pub async fn resume_turn(&self) -> Result<Turn, Error> {
        self.request(|reply| SessionRequest::BeginTurn(None, reply)).await
    }

    /// Logs a message whether or not a turn is open, as when loading earlier history.
    pub async fn append(&self, message: Message) -> Result<Seq, Error> {
        self.request(|reply| SessionRequest::Append(None, message.clone(), None, reply)).await
    }

    /// Adds context that is not the user's words. It is sent in the role that it has.
    pub async fn inject(&self, message: impl Into<Message>) -> Result<Seq, Error> {
        let message = message.into();
        self.request(|reply| SessionRequest::Inject(message.clone(), reply)).await
    }

    /// Adds more of the user's words, which become part of the current request. Under the default
    /// preset, a reply that was already under way goes before them.
    pub async fn steer(&self, message: impl Into<Message>) -> Result<Seq, Error> {
        let message = message.into();
        self.request(|reply| SessionRequest::Steer(message.clone(), reply)).await
    }

    /// The meter.
    pub async fn status(&self) -> Result<Status, Error> {
        self.request(SessionRequest::Status).await
    }

    /// The session as it stands. The view does not follow later events.
    pub async fn view(&self) -> Result<SessionView, Error> {
        self.admitted()?.state().await.map(SessionView)
    }

    /// Its events from `from` on, stored and yet to come.
    pub fn subscribe(&self, from: Seq) -> Subscription {
        Subscription::new(self.link.clone(), from)
    }

    /// Runs `/compact`, given what followed its name. Under the default preset that is the focus of
    /// the summary. A failed compaction is in the reply, with its code.
    pub async fn compact_command(&self, arguments: &str, cancel: &CancellationToken) -> Result<CommandReply, Error> {
        let cancel = cancel.child_token();
        let _abandoned = cancel.clone().drop_guard();
        self.admitted()?.ask(|reply| Letter::Host(SessionRequest::Compact(arguments.into(), cancel, reply))).await
    }

    /// Summarizes the largest balanced span of older history, if there is one. The session must be idle.
    pub async fn compact_now(&self, cancel: &CancellationToken) -> Result<Option<Compaction>, Error> {
        command::compact_now(self.admitted()?, None, None, cancel).await
    }

    /// Summarizes these positions of the surface, in a turn or out of one.
    pub async fn compact_region(
        &self,
        range: RangeInclusive<usize>,
        cancel: &CancellationToken,
    ) -> Result<Compaction, Error> {
        let link = self.admitted()?;
        let work = |cancel| async {
            link.backend().compact_region(&Compactor::new(link.clone(), Trigger::Region, cancel), range).await
        };
        link.cancellable(cancel, work).await
    }

    /// Makes one pass of the pruner, with its default lengths if the settings have none. Returns how
    /// many messages it rewrote.
    pub async fn prune(&self) -> Result<usize, Error> {
        self.admitted()?.prune().await
    }

    /// What [`compact_now`](Self::compact_now) would take, keep and save. It logs nothing and calls no model.
    pub async fn preview(&self) -> Result<Option<Preview>, Error> {
        let (state, settings) = (self.admitted()?.state().await?, self.link.settings());
        Ok(span::largest(&state, settings)?.map(|span| Preview::of(&state, settings, &span, Keep::Request)))
    }

    /// Puts back what the latest compaction took, and returns that compaction's id. Later messages
    /// stay. Unless `force` is set, it does nothing if the result would not fit.
    pub async fn undo(&self, force: bool) -> Result<Seq, Error> {
        let link = self.admitted()?;
        link.state().await?.latest_checkpoint()?;
        link.clear_background().await;
        let summary_seq = link.state().await?.latest_checkpoint()?.original - 1;
        let mut before = SessionView::default();
        store::catch_up(&*link.shared.store, self.id(), &mut before, summary_seq).await?;
        link.transact(false, move |state, _| state.undo(&before.0, force)).await
    }

    /// Calls off every compaction under way, and returns once the lock is free. A step that was
    /// waiting for one gets [`Error::Cancelled`].
    pub async fn cancel(&self) {
        let fresh = self.link.shared.closing.child_token();
        std::mem::replace(&mut self.link.memo().cancel, fresh).cancel();
        self.link.clear_background().await;
        self.link.until_unlocked().await;
    }

    /// Waits for a background summary to land, if one is under way, and returns it.
    pub async fn settle(&self) -> Option<Compaction> {
        self.link.background()?.land().await
    }

    /// Says that the next step is a good moment to compact, as a completed todo does.
    pub async fn mark_safe_point(&self) -> Result<(), Error> {
        self.admitted()?.log(EventKind::SafePoint).await.map(drop)
    }

    /// Keeps a text in every request, word for word and once, until it is unpinned. Returns the pin's id.
    pub async fn pin_text(&self, text: impl Into<String>) -> Result<Seq, Error> {
        self.pin(Pin::Text(text.into())).await
    }

    /// Pins the message with this seq, even if it has left the surface. Returns the pin's id.
    pub async fn pin_message(&self, seq: Seq) -> Result<Seq, Error> {
        let (original, message) = self.original(seq).await?;
        self.pin(Pin::Message(original, message)).await
    }

    /// Removes a pin.
    pub async fn unpin(&self, pin: Seq) -> Result<(), Error> {
        let unpin =
            self.admitted()?.transact(false, move |state, _| match state.pins.iter().any(|pinned| pinned.id == pin) {
                true => Ok((vec![EventKind::Unpin { pin }], ())),
                false => Err(Error::UnknownPin(pin)),
            });
        unpin.await
    }

    /// Searches the whole log from `from` on, shadowed messages included, for literal text in any
    /// letter case. It stops at `limit` messages.
    pub async fn search(&self, query: &str, from: Seq, limit: usize) -> Result<Found, Error> {
        store::search(&*self.admitted()?.shared.store, self.id(), query, from, limit).await
    }

    /// Up to `length` code points of a message's whole plain text, from `offset` on.
    pub async fn read(&self, seq: Seq, offset: usize, length: usize) -> Result<Page, Error> {
        Ok(Page::of(&self.original(seq).await?.1.to_plain_text(), offset, length))
    }

    /// The message at `seq` as it was first logged, and its own seq.
    pub(super) async fn original(&self, seq: Seq) -> Result<(Seq, Message), Error> {
        let store = &*self.admitted()?.shared.store;
        let mut event = store::event_at(store, self.id(), seq).await?;
        if let EventKind::Replacement { original, .. } = event.kind {
            event = store::event_at(store, self.id(), original).await?;
        }
        event.message().map(|(_, message)| (event.seq, message.clone())).ok_or(Error::UnknownSeq(seq))
    }

    /// Sends a request that can safely be made again if the actor dies with it.
    pub(super) async fn request<T>(&self, request: impl Fn(Reply<T>) -> SessionRequest) -> Result<T, Error> {
        self.admitted()?.ask_retrying(|reply| Letter::Host(request(reply))).await
    }

    pub(super) fn admitted(&self) -> Result<&Link, Error> {
        self.link.admit().map(|()| &self.link)
    }

    async fn pin(&self, pin: Pin) -> Result<Seq, Error> {
        self.admitted()?.transact(true, |state, sizer| pin.decide(state, sizer)).await
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Session({})", self.id())
    }
}
