//! Reads back from the log what digests stood for, so that a model can summarize it after all.

use crate::{
    actors::session::SessionAddress,
    engine::{Engine, SessionView},
    log::{EventKind, Item, Node, Source},
    model::{Error, Estimate, Seq, Tokens, tuning::summary::*},
    store,
    summary::Writing,
    wire::Message,
};

/// A digest that need not be read back, because the model has already summarized what it stood for.
#[derive(Clone)]
pub(super) struct Covered {
    /// The seq of its checkpoint.
    pub(super) checkpoint: Seq,
    pub(super) summary: String,
}

/// The span's messages, with each digest replaced by what it stood for.
pub(super) async fn span_messages(
    link: &SessionAddress,
    engine: &Engine,
    writing: &Writing,
    covered: Option<&Covered>,
) -> Result<Vec<(Source, Message)>, Error> {
    let meter = engine.meter();
    let window = meter.unscale(writing.plan.route.window.map(Tokens).or(meter.window()).unwrap_or(Tokens::MAX));
    let mut messages = Vec::new();
    for node in writing.plan.nodes(engine.cx()) {
        if writing.replaces_digest(node) {
            messages.extend(Backlog { link, view: engine.view(), window, covered }.read(node).await?);
        } else {
            messages.push((node.source, node.message().clone()));
        }
    }
    Ok(messages)
}

struct Backlog<'a> {
    link: &'a SessionAddress,
    view: &'a SessionView,
    /// The summarizer's.
    window: Estimate,
    covered: Option<&'a Covered>,
}

impl Backlog<'_> {
    /// What a digest shadowed, and what the digests among that did. If that is too much, only the latest
    /// of it is read, and the digest itself stands for the rest.
    async fn read(&self, digest: &Node) -> Result<Vec<(Source, Message)>, Error> {
        let mut pending: Vec<Seq> = digest.summary.iter().flat_map(|summary| summary.shadowed.clone()).collect();
        let mut left = self.window * BACKLOG_WINDOWS;
        let mut latest_first = Vec::new();
        while let Some(seq) = pending.pop() {
            if left == Estimate::ZERO {
                latest_first.push((digest.source, digest.message().clone()));
                break;
            }
            if let Some((source, message, size)) = self.read_one(seq, &mut pending).await? {
                latest_first.push((source, message));
                left -= size;
            }
        }
        latest_first.reverse();
        Ok(latest_first)
    }

    /// The message at `seq` and its size. For a digest, it adds what that shadowed to `pending` instead.
    async fn read_one(&self, seq: Seq, pending: &mut Vec<Seq>) -> Result<Option<(Source, Message, Estimate)>, Error> {
        let read = |seq| store::event_at(self.link.store(), self.link.id(), seq);
        let copy = match read(seq).await?.kind {
            EventKind::Replacement { item, .. } => Some(item),
            _ => None,
        };
        let event = store::present_event(self.link.store(), self.link.id(), self.view, seq).await?;
        let Some((source, _)) = event.message() else { return Ok(None) };
        if let Some(covered) = self.covered.filter(|covered| covered.checkpoint == event.seq) {
            return Ok(Some((source, Message::user(&covered.summary), Estimate::ZERO)));
        }
        // A checkpoint directly follows its summary.
        if matches!(event.kind, EventKind::Checkpoint { .. })
            && let EventKind::CompactionSummary(earlier) = read(event.seq - 1).await?.kind
            && earlier.digest
        {
            pending.extend(&earlier.shadowed);
            return Ok(None);
        }
        let (EventKind::Message { item: whole, .. }
        | EventKind::Checkpoint { item: whole, .. }
        | EventKind::Revision { revised: Some((_, whole)), .. }) = event.kind
        else {
            return Ok(None);
        };
        // A smaller copy is enough for a tool's output. What somebody said is read whole, unless it is huge.
        let is_enough = |copy: &Item| !copy.message.has_text() || whole.size() > self.window * WHOLE_MESSAGE_WINDOWS;
        let item = copy.filter(is_enough).unwrap_or(whole);
        let size = item.size();
        Ok(Some((source, item.message, size)))
    }
}
