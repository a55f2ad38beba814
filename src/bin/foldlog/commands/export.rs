//! `foldlog export`: the original messages of a session, also of one that is damaged.

use std::pin::pin;

use anyhow::{Context, Result, bail};
use clap::Args;
use foldlog::{
    Api, EventKind, Message, Role, Seq, SessionId, SessionView,
    event::Source,
    store::{self, Store, StoreError},
};
use futures_util::TryStreamExt;

use crate::{
    args::{APIS, one_of},
    stores::StoredSession,
    terminal::{self, counted},
};

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    stored: StoredSession,
    /// Print what the model would get instead
    #[arg(long)]
    surface: bool,
    /// Include the messages that rewinds have discarded
    #[arg(long, conflicts_with = "surface")]
    discarded: bool,
    /// Translate to the form of this API [default: the session's]
    #[arg(long, ignore_case = true, value_parser = one_of(APIS))]
    api: Option<Api>,
}

pub async fn run(args: Export) -> Result<()> {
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
struct Placed {
    seq: Seq,
    place: Seq,
    message: Option<Message>,
}

/// The latest message in each place, of the events that count.
fn conversation(logged: Vec<Placed>, counts: impl Fn(Seq) -> bool) -> Vec<Message> {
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
    messages: &mut Vec<Placed>,
) -> Result<(), StoreError> {
    let mut events = pin!(store::events(store, id, 0));
    while let Some(event) = events.try_next().await? {
        view.apply(&event)?;
        let seq = event.seq;
        match event.kind {
            // An injected result is a host's stand-in for one that never came.
            EventKind::Message { source: Source::Injected, item, .. } if item.message.role() == Role::Tool => {}
            EventKind::Message { item, .. } => messages.push(Placed { seq, place: seq, message: Some(item.message) }),
            // A client revises a result by cutting it, so the first is the whole one.
            EventKind::Revision { revised: Some((Source::Tool, _)), .. } => {}
            EventKind::Revision { original, revised, .. } => {
                messages.push(Placed { seq, place: original, message: revised.map(|(_, item)| item.message) });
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
