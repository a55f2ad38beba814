//! `foldlog inspect --step N`: what the model saw at one step, beside the full history.

use std::pin::pin;

use anyhow::{Context, Result};
use foldlog::{
    Request, Seq, SessionId, SessionView,
    store::{self, Store},
};
use futures_util::TryStreamExt;
use serde::Serialize;

use crate::{
    args::Inspect,
    history::History,
    steps::Step,
    subjects::{self, Subjects},
    terminal::{self, brief, counted, thousands},
    timeline::{Entry, State, Version},
};

/// Code points of a message's subject and text.
const PREVIEW: usize = 70;

/// A message of the history, and what the model had of it.
#[derive(Serialize)]
struct Row {
    seq: Seq,
    source: &'static str,
    subject: String,
    tokens: u64,
    state: &'static str,
    /// It has none if it was not sent.
    sent_tokens: Option<u64>,
    /// The seq of the edit that brought the state about.
    edit: Option<Seq>,
    /// The first step that saw it so, from 1.
    since: usize,
    preview: String,
}

#[derive(Serialize)]
struct Seen {
    step: u64,
    tokens: u64,
    messages: Vec<Row>,
    /// A log with no header has none.
    request: Option<Request>,
}

/// `number` counts from 1.
pub async fn print(store: &dyn Store, args: &Inspect, history: &History, number: u64) -> Result<()> {
    let steps = counted(history.steps.len() as u64, "step");
    let index = usize::try_from(number - 1)?;
    let step = history.steps.get(index).with_context(|| format!("{} has only {steps}", args.stored.name()))?;
    let rows = rows(history, index);
    if !args.full && !args.json {
        terminal::line(format!("Step {} has a prompt of {}.", thousands(number), counted(step.tokens, "token")))?;
        return print_table(step, &rows);
    }
    let view = view_before(store, &args.stored.session, first_unseen(history, step)).await?;
    if args.full {
        return print_request(&view.request().context(args.stored.name())?);
    }
    terminal::json(&Seen { step: number, tokens: step.tokens, messages: rows, request: view.request().ok() })
}

fn rows(history: &History, step: usize) -> Vec<Row> {
    let mut subjects = Subjects::default();
    let row = |(entry, version): (&Entry, &Version)| Row {
        seq: entry.seq,
        source: entry.source.name(),
        subject: subjects.of(&entry.whole().message),
        tokens: entry.whole().tokens,
        state: version.state.name(),
        sent_tokens: version.item.as_ref().map(|item| item.tokens),
        edit: version.edit,
        since: version.step + 1,
        preview: brief(&version.item.as_ref().unwrap_or(entry.whole()).message.to_plain_text(), PREVIEW),
    };
    let so_far = history.timeline.entries().into_iter().filter_map(|entry| Some((entry, entry.at(step)?)));
    // A checkpoint is no part of the history, so it is listed only while it is sent.
    so_far.filter(|(entry, version)| !entry.is_checkpoint() || version.item.is_some()).map(row).collect()
}

fn print_table(step: &Step, rows: &[Row]) -> Result<()> {
    terminal::line(format!(
        "The system prompt, tools and pins take {}. The history follows.",
        thousands(step.kinds[0])
    ))?;
    terminal::line("")?;
    let cells = rows.iter().map(|row| {
        let is_whole = row.state == State::Whole.name();
        let about = if row.subject.is_empty() { row.preview.as_str().into() } else { subjects::short(&row.subject) };
        [
            row.seq.to_string(),
            row.source.into(),
            thousands(row.tokens),
            row.sent_tokens.map(thousands).unwrap_or_default(),
            if is_whole { String::new() } else { format!("{} before step {}", row.state, thousands(row.since as u64)) },
            brief(&about, PREVIEW),
        ]
    });
    terminal::table([">Seq", "Source", ">Tokens", ">Sent", "Change", "Tool and target, or text"], cells)
}

fn print_request(request: &Request) -> Result<()> {
    for message in request.system().iter().chain(request.messages()) {
        terminal::line(format!("--- {:?} ---", message.role()).to_lowercase())?;
        terminal::lines(&message.to_plain_text())?;
    }
    Ok(())
}

/// The seq of the reply, or of a message that came in while the model was writing it.
fn first_unseen(history: &History, step: &Step) -> Seq {
    let from_reply = history.timeline.entries().into_iter().skip_while(|entry| entry.seq != step.seq);
    from_reply.map(|entry| entry.seq).min().unwrap_or(step.seq)
}

async fn view_before(store: &dyn Store, id: &SessionId, seq: Seq) -> Result<SessionView> {
    let (mut view, mut events) = (SessionView::default(), pin!(store::events(store, id, 0)));
    while let Some(event) = events.try_next().await?.filter(|event| event.seq < seq) {
        view.apply(&event)?;
    }
    Ok(view)
}
