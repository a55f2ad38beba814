//! Reading a log. Nothing here logs a boundary or fences a writer.

use std::pin::pin;

use futures_util::{Stream, TryStreamExt, future, stream};

use super::{LEDGER, SessionId, SessionInfo, Store, StoreError};
use crate::{
    engine::SessionView,
    log::{Event, EventKind},
    model::{Error, Seq},
    tools::recall::{Found, Search, Visitor},
};

pub(super) const PAGE: usize = 256;

/// A session's events from `from` to the end of its log, read a page at a time. After the readable
/// part of a damaged log comes [`StoreError::Damaged`].
pub fn events<'a>(
    store: &'a dyn Store,
    id: &'a SessionId,
    from: Seq,
) -> impl Stream<Item = Result<Event, StoreError>> + Send + 'a {
    let pages = stream::try_unfold(from, move |from| async move {
        let page = store.read(id, from, PAGE).await?;
        let next = from + page.len() as Seq;
        Ok((!page.is_empty()).then(|| (stream::iter(page.into_iter().map(Ok)), next)))
    });
    pages.try_flatten()
}

/// The sessions of a store whose ids come after `after`, or all of them, in the order of their ids.
pub fn sessions<S: Store + ?Sized>(
    store: &S,
    after: Option<SessionId>,
) -> impl Stream<Item = Result<SessionInfo, StoreError>> + Send {
    let pages = stream::try_unfold(after, move |after: Option<SessionId>| async move {
        let page = store.list(after.as_ref(), PAGE).await?;
        let last = page.last().map(|session| session.id.clone());
        Ok(last.map(|last| (stream::iter(page.into_iter().map(Ok)), Some(last))))
    });
    // A store of the host's own does not know to leave it out.
    pages.try_flatten().try_filter(|session| future::ready(session.id.as_str() != LEDGER))
}

/// A stored session as it stands, from its snapshot and the events since.
pub async fn load(store: &dyn Store, id: &SessionId) -> Result<SessionView, StoreError> {
    let mut view = store.snapshot(id).await?.map(|snapshot| snapshot.0).unwrap_or_default();
    catch_up(store, id, &mut view, Seq::MAX).await?;
    ensure_whole(&view)?;
    Ok(view)
}

/// Refuses a view of a log that ends where no append does.
pub(super) fn ensure_whole(view: &SessionView) -> Result<(), StoreError> {
    match view.state().is_torn() {
        true => Err(StoreError::damaged(view.state().next, "the log ends between a summary and its checkpoint")),
        false => Ok(()),
    }
}

/// Searches every message of a session from `from` on, shadowed or not, for `query` as literal text
/// in any letter case. It stops at `limit` messages, and passes over what was discarded or revised.
pub async fn search(store: &dyn Store, id: &SessionId, query: &str, from: Seq, limit: usize) -> Result<Found, Error> {
    Ok(visit(store, id, from, Search::new(query, limit)?).await?.finish())
}

/// Shows `visitor` the events from `from` on, but for those that were discarded or revised. It runs off
/// the async workers, as one message may be many megabytes.
pub(crate) async fn visit<V: Visitor>(
    store: &dyn Store,
    id: &SessionId,
    mut from: Seq,
    mut visitor: V,
) -> Result<V, StoreError> {
    let view = load(store, id).await?;
    loop {
        let mut page = store.read(id, from, PAGE).await?;
        if page.is_empty() {
            return Ok(visitor);
        }
        from += page.len() as Seq;
        page.retain(|event| view.state().branch.holds(event));
        let work = move || Ok((page.iter().try_for_each(|event| visitor.visit(event)), visitor));
        let (flow, given_back) = super::rows::blocking(work).await?;
        visitor = given_back;
        if flow.is_break() {
            return Ok(visitor);
        }
    }
}

/// Applies the stored events that `view` lacks, up to but not including `until`.
pub(crate) async fn catch_up(
    store: &dyn Store,
    id: &SessionId,
    view: &mut SessionView,
    until: Seq,
) -> Result<(), StoreError> {
    let mut events = pin!(events(store, id, view.state().next));
    while view.state().next < until
        && let Some(event) = events.try_next().await?
    {
        view.apply(&event)?;
    }
    Ok(())
}

pub(crate) async fn event_at(store: &dyn Store, id: &SessionId, seq: Seq) -> Result<Event, Error> {
    store.read(id, seq, 1).await?.pop().ok_or(Error::UnknownSeq(seq))
}

/// The event that has the whole, present text of the message at `seq`, which may be a smaller or an older copy.
pub(crate) async fn present_event(
    store: &dyn Store,
    id: &SessionId,
    view: &SessionView,
    seq: Seq,
) -> Result<Event, Error> {
    let event = event_at(store, id, seq).await?;
    let original = match event.kind {
        EventKind::Replacement { original, .. } | EventKind::Revision { original, .. } => original,
        _ => seq,
    };
    match view.state().branch.present(original) {
        present if present == seq => Ok(event),
        present => event_at(store, id, present).await,
    }
}
