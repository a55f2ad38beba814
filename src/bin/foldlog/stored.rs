//! The commands that work on a store, with no runtime.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, anyhow, bail};
use foldlog::{
    Error, EventKind, Message, Role, Seq, SessionId, SessionView, Source,
    store::{self, SessionInfo, Store, StoreError},
};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::{
    args::{Copy, Export, Fork, Location, Search, Stored, Verify},
    terminal::{self, brief, counted},
};

const PAGE: usize = 1000;
/// The end of the year 9999, past which a date has no HTTP form.
const LAST_DATE: Duration = Duration::from_secs(253_402_300_799);

impl Location {
    pub async fn read(&self) -> Result<Arc<dyn Store>, StoreError> {
        store::open_read_only(&self.store).await
    }
}

impl Stored {
    pub fn name(&self) -> String {
        format!("session `{}`", self.session)
    }

    /// Opens the store to read, once the session is known to be in it, so that a slip creates no store.
    async fn existing(&self) -> Result<Arc<dyn Store>> {
        let store = self.location.read().await?;
        match store.read(&self.session, 0, 1).await {
            Ok(_) | Err(StoreError::Damaged { .. }) => Ok(store),
            Err(error) => Err(error).context(self.name()),
        }
    }

    pub async fn writable(&self) -> Result<Arc<dyn Store>> {
        self.existing().await?;
        Ok(store::open(&self.location.store).await?)
    }
}

/// When a session was last written to.
pub fn updated(session: &SessionInfo) -> String {
    let date = UNIX_EPOCH + Duration::from_millis(session.updated_ms).min(LAST_DATE);
    if session.events == 0 { "never".into() } else { httpdate::fmt_http_date(date) }
}

pub async fn list(store: &dyn Store, after: Option<&SessionId>, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
    let mut sessions: Vec<SessionInfo> = Vec::new();
    while sessions.len() < limit {
        let after = sessions.last().map(|session| &session.id).or(after);
        let page = store.list(after, PAGE.min(limit - sessions.len())).await?;
        if page.is_empty() {
            break;
        }
        sessions.extend(page);
    }
    Ok(sessions)
}

pub async fn export(args: Export) -> Result<()> {
    let (store, id) = (args.stored.existing().await?, &args.stored.session);
    let (mut view, mut messages) = (SessionView::default(), Vec::new());
    let read = read_originals(&*store, id, &mut view, &mut messages).await;
    let damage = match read {
        Ok(()) => None,
        Err(damage @ StoreError::Damaged { .. }) => Some(damage),
        Err(error) => return Err(error).context(args.stored.name()),
    };
    let messages = conversation(messages, |seq| args.discarded || !view.is_discarded(seq));
    if let Some(api) = args.api {
        view = view.translated(api).context(args.stored.name())?;
    }
    let saved = counted(messages.len() as u64, "message");
    match (view.header(), args.surface) {
        (None, false) => terminal::json(&std::collections::BTreeMap::from([("messages", messages)]))?,
        (_, false) => terminal::json(&view.request_of(messages)?)?,
        (None, true) if damage.is_some() => {}
        (_, true) => terminal::json(&view.request().context(args.stored.name())?)?,
    }
    match damage {
        Some(damage) => bail!("{}: {damage}; the export is of the readable part only ({saved})", args.stored.name()),
        None => Ok(()),
    }
}

/// What the event at `seq` put in the place of a message, or took out of it.
struct Logged {
    seq: Seq,
    place: Seq,
    message: Option<Message>,
}

/// The latest message in each place, of the events that count.
fn conversation(logged: Vec<Logged>, counts: impl Fn(Seq) -> bool) -> Vec<Message> {
    let counting = logged.into_iter().filter(|logged| counts(logged.seq));
    let mut places = std::collections::BTreeMap::new();
    places.extend(counting.map(|logged| (logged.place, logged.message)));
    places.into_values().flatten().collect()
}

/// Fills `view` and `messages` for as long as the log can be read.
async fn read_originals(
    store: &dyn Store,
    id: &SessionId,
    view: &mut SessionView,
    messages: &mut Vec<Logged>,
) -> Result<(), StoreError> {
    let mut events = pin!(store::events(store, id, 0));
    while let Some(event) = events.try_next().await? {
        view.apply(&event)?;
        let seq = event.seq;
        match event.kind {
            // An injected result is a host's stand-in for one that never came.
            EventKind::Message { source: Source::Injected, item, .. } if item.message.role() == Role::Tool => {}
            EventKind::Message { item, .. } => messages.push(Logged { seq, place: seq, message: Some(item.message) }),
            // A client revises a result by cutting it, so the first is the whole one.
            EventKind::Revision { revised: Some((Source::Tool, _)), .. } => {}
            EventKind::Revision { original, revised, .. } => {
                messages.push(Logged { seq, place: original, message: revised.map(|(_, item)| item.message) });
            }
            _ => {}
        }
    }
    // A log that has lost its last events reads cleanly, and only its snapshot tells.
    match store.snapshot(id).await?.is_some_and(|snapshot| snapshot.next_seq() > view.status().next_seq) {
        true => store::verify(store, id).await.map(drop),
        false => Ok(()),
    }
}

pub async fn search(args: Search) -> Result<()> {
    let store = args.stored.existing().await?;
    let limit = args.limit.unwrap_or(usize::MAX);
    let found = store::search(&*store, &args.stored.session, &args.query, args.from, limit).await?;
    if args.json {
        let hits = found.hits.iter().map(
            |hit| json!({ "seq": hit.seq, "source": hit.source.name(), "offset": hit.offset, "excerpt": hit.excerpt }),
        );
        return terminal::json(&json!({ "hits": hits.collect::<Vec<_>>(), "next": found.next }));
    }
    if !found.hits.is_empty() {
        let rows = found.hits.iter();
        let rows = rows.map(|hit| [hit.seq.to_string(), hit.source.name().into(), brief(&hit.excerpt, usize::MAX)]);
        terminal::table([">Seq", "Source", "Excerpt"], rows)?;
    }
    match found.next {
        Some(next) => terminal::aside(format!("More messages match; go on with --from {next}.")),
        None if found.hits.is_empty() => terminal::aside("No message matches."),
        None => {}
    }
    Ok(())
}

pub async fn verify(args: Verify) -> Result<()> {
    let store = args.location.read().await?;
    let ids = match &args.session {
        Some(id) => vec![id.clone()],
        None => list(&*store, None, usize::MAX).await?.into_iter().map(|session| session.id).collect(),
    };
    let (mut sessions, mut events, mut damaged) = (0, 0, Vec::new());
    for id in ids {
        match store::verify(&*store, &id).await {
            Ok(verified) => events += verified.events,
            // It was deleted after it was listed.
            Err(StoreError::NoSession) if args.session.is_none() => continue,
            Err(StoreError::Damaged { seq, reason }) => {
                terminal::aside(format!("session `{id}` is damaged at seq {seq}: {reason}"));
                damaged.push(json!({ "session": id, "seq": seq, "reason": reason }));
            }
            Err(error) => return Err(error).context(format!("session `{id}`")),
        }
        sessions += 1;
    }
    if args.json {
        terminal::json(&json!({ "sessions": sessions, "events": events, "damaged": damaged }))?;
    } else if sessions == 0 || sessions > damaged.len() as u64 {
        let whole = counted(sessions - damaged.len() as u64, "session");
        terminal::line(format!("Intact: {whole}, with {}.", counted(events, "event")))?;
    }
    if !damaged.is_empty() {
        bail!("damage in {} of {}", damaged.len(), counted(sessions, "session"));
    }
    Ok(())
}

pub async fn delete(args: Stored) -> Result<()> {
    store::delete(&*args.writable().await?, &args.session).await.context(args.name())?;
    terminal::line(format!("Deleted {}.", args.name()))
}

pub async fn fork(args: Fork) -> Result<()> {
    let (store, from, to) = (args.stored.writable().await?, args.stored.name(), &args.to);
    let events = store::fork(&*store, &args.stored.session, args.at, to).await;
    let events = events.map_err(|error| match error {
        Error::UnknownSeq(at) => anyhow!("the log ends before seq {at}"),
        error => error.into(),
    });
    let events = events.with_context(|| format!("cannot fork {from} as `{to}`"))?;
    terminal::line(format!("Forked {from} as `{to}`, with {}.", counted(events, "event")))
}

pub async fn copy(args: Copy) -> Result<()> {
    let (from, name) = (args.stored.existing().await?, args.stored.name());
    // Checked first, so that a failure leaves no new store behind.
    store::verify(&*from, &args.stored.session).await.context(format!("cannot copy {name}"))?;
    let to = store::open(&args.to).await?;
    let events = store::copy(&*from, &*to, &args.stored.session).await.context(format!("cannot copy {name}"))?;
    terminal::line(format!("Copied {name}, with {}.", counted(events, "event")))
}
