//! Makes the calls, and reads the history, that one summary needs.

use crate::{
    actors::{
        lifecycle::{blocking, compute},
        session::Link,
        summarizer::{Lane, Tally, Urgency},
    },
    engine::Engine,
    log::{EventKind, Source},
    model::{Error, Seq},
    store,
    summary::{self, Draft, Next, Writing},
    wire::Message,
};

pub(super) async fn write(
    link: &Link,
    lane: &Lane,
    engine: &Engine,
    mut writing: Writing,
    urgency: &Urgency,
    tally: &Tally,
) -> Result<Draft, Error> {
    loop {
        // Building a request renders and counts.
        let slow = engine.is_large() || writing.is_in_pieces();
        let own = engine.clone();
        let next;
        (next, writing) = compute(slow, move || (writing.next(own.cx()), writing)).await?;
        match next? {
            Next::Call { request, repeats_prefix } => {
                let answer = lane.call(link.id(), &request, repeats_prefix, urgency, tally).await;
                let outcome = writing.answer(engine.cx(), answer)?;
                if let Some(window) = outcome.window {
                    lane.learn_window(&request.route().model, window);
                }
                if let Some(remedy) = outcome.remedy {
                    link.tell(remedy).await;
                }
            }
            Next::ReadSpan => {
                let messages = span_messages(link, engine, &writing).await?;
                let as_text = |(source, message): &(Source, Message)| summary::as_text(*source, message);
                writing.give_text(blocking(move || messages.iter().map(as_text).collect()).await?);
            }
            Next::Done(draft, remedy) => {
                if let Some(remedy) = remedy {
                    link.tell(remedy).await;
                }
                return Ok(draft);
            }
        }
    }
}

/// The span's messages, with each digest replaced from the log by what it stood for.
async fn span_messages(link: &Link, engine: &Engine, writing: &Writing) -> Result<Vec<(Source, Message)>, Error> {
    let mut messages = Vec::new();
    for node in writing.plan.nodes(engine.cx()) {
        match &node.summary {
            Some(digest) if writing.replaces_digest(node) => {
                read_shadowed(link, &digest.shadowed, &mut messages).await?
            }
            _ => messages.push((node.source, node.message().clone())),
        }
    }
    Ok(messages)
}

/// Adds the messages that a digest shadowed, and those of the digests among them.
async fn read_shadowed(link: &Link, shadowed: &[Seq], messages: &mut Vec<(Source, Message)>) -> Result<(), Error> {
    let read = |seq| store::event_at(link.store(), link.id(), seq);
    let mut pending: Vec<Seq> = shadowed.iter().rev().copied().collect();
    while let Some(seq) = pending.pop() {
        let mut event = read(seq).await?;
        if let EventKind::Replacement { original, item, .. } = &event.kind {
            // A smaller copy is enough for a tool's output. What somebody said is read whole.
            if !item.message.has_text() {
                let source = if item.message.call_ids().is_empty() { Source::Tool } else { Source::Model };
                messages.push((source, item.message.clone()));
                continue;
            }
            event = read(*original).await?;
        }
        // A checkpoint directly follows its summary.
        if matches!(event.kind, EventKind::Checkpoint { .. })
            && let EventKind::CompactionSummary(earlier) = read(event.seq - 1).await?.kind
            && earlier.digest
        {
            pending.extend(earlier.shadowed.iter().rev());
        } else if let Some((source, message)) = event.message() {
            messages.push((source, message.clone()));
        }
    }
    Ok(())
}
