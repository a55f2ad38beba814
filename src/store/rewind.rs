//! Reading a log as of an earlier point or along its current branch, and rewinding it with no runtime.

use std::{
    pin::pin,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use futures_util::{StreamExt, TryStreamExt};

use super::{Epoch, SessionId, Snapshot, Store, StoreError, catch_up, event_at, events, load};
use crate::{
    engine::{self, RewindTo, SessionView},
    log::{ClientCopy, Event, EventKind, Rewound, TurnOutcome},
    model::{Error, Seq},
    wire::Fingerprint,
};

/// Does what [`Session::rewind`](crate::Session::rewind) does, with no runtime.
///
/// It takes the session from its writer, and closes any turn or compaction that was left open. A store
/// with leases answers [`StoreError::Owned`] while a process holds one.
pub async fn rewind(store: &dyn Store, id: &SessionId, to: RewindTo) -> Result<Arc<Rewound>, Error> {
    // Checked first, so that a wrong seq fences no writer and creates no session.
    message_at(store, id, to).await?;
    let epoch = store.acquire(id).await?;
    let rewound = rewind_as_writer(store, id, epoch, to).await;
    if let Err(error) = store.release(id, epoch).await {
        tracing::warn!(session = %id, %error, "a lease was not released, and will lapse");
    }
    rewound
}

/// What [`Session::fingerprints`](crate::Session::fingerprints) gives, without opening the session.
pub async fn fingerprints(store: &dyn Store, id: &SessionId) -> Result<Vec<Fingerprint>, StoreError> {
    let view = load(store, id).await?;
    Ok(client_copy(store, id, &view).await?.fingerprints())
}

/// The client's copy as of `view`, read from the log unless the view keeps it.
pub(crate) async fn client_copy(
    store: &dyn Store,
    id: &SessionId,
    view: &SessionView,
) -> Result<Arc<ClientCopy>, StoreError> {
    if let Some(kept) = view.client_copy() {
        return Ok(kept.clone());
    }
    let mut copy = ClientCopy::default();
    let mut events = pin!(events(store, id, 0).take(view.state().next as usize));
    while let Some(event) = events.try_next().await? {
        if !view.is_discarded(event.seq) {
            copy.apply(&event);
        }
    }
    Ok(copy.into())
}

/// The session at the point that a rewind goes to. All that was logged between two messages, such as
/// a compaction, comes before that point.
pub(crate) async fn view_at(store: &dyn Store, id: &SessionId, to: RewindTo) -> Result<SessionView, Error> {
    let message = message_at(store, id, to).await?;
    let earliest = match to {
        RewindTo::After(_) => message + 1,
        // The event before a message may begin its turn.
        RewindTo::Before(_) => message.saturating_sub(1),
    };
    let snapshot = store.snapshot(id).await?.filter(|snapshot| snapshot.next_seq() <= earliest);
    let mut view = snapshot.map(|snapshot| snapshot.0).unwrap_or_default();
    catch_up(store, id, &mut view, earliest).await?;
    let goes_on = |event: &Event| match event.kind {
        EventKind::TurnStart { resumed } => !resumed,
        EventKind::Message { .. } | EventKind::Rewind(_) => to != RewindTo::Before(message) || event.seq == message,
        _ => false,
    };
    let mut events = pin!(events(store, id, earliest));
    while let Some(event) = events.try_next().await?.filter(|event| !goes_on(event)) {
        view.apply(&event)?;
    }
    Ok(view)
}

async fn message_at(store: &dyn Store, id: &SessionId, to: RewindTo) -> Result<Seq, Error> {
    let (RewindTo::After(seq) | RewindTo::Before(seq)) = to;
    match event_at(store, id, seq).await?.kind {
        EventKind::Message { .. } => Ok(seq),
        _ => Err(Error::UnknownSeq(seq)),
    }
}

async fn rewind_as_writer(
    store: &dyn Store,
    id: &SessionId,
    epoch: Epoch,
    to: RewindTo,
) -> Result<Arc<Rewound>, Error> {
    let then = view_at(store, id, to).await?;
    let mut view = load(store, id).await?;
    let time_ms = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64);
    let mut events = Vec::new();
    let mut add = |view: &mut SessionView, kinds: Vec<EventKind>| {
        kinds.into_iter().try_for_each(|kind| {
            let event = Event::new(view.state().next, time_ms, kind);
            view.apply(&event).map(|()| events.push(event))
        })
    };
    let interrupted = view.state().turn.map(|_| EventKind::TurnEnd { outcome: TurnOutcome::Interrupted });
    add(&mut view, [EventKind::Boundary].into_iter().chain(interrupted).collect())?;
    let (kinds, rewound) = engine::rewind(view.state(), then.state())?;
    add(&mut view, kinds)?;
    store.append(id, epoch, &events, Some(&Snapshot(view))).await?;
    Ok(rewound)
}
