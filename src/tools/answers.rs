//! What the model's tools and `/compact` say.

use std::fmt::Write;

use crate::{
    log::Compaction,
    meter::{Context, Status, cut},
    model::{Estimate, Seq, text, tuning::recall::*},
    tools::recall::{Found, Page},
};

pub(crate) const NOTICE: &str = "Compacting now";
pub(crate) const TOO_LITTLE_HISTORY: &str = "Not enough compactable history yet.";
pub(crate) const NO_HISTORY: &str = "No compactable history yet.";
pub(crate) const USAGE: &str = "Usage: /compact (no arguments)";
const NO_ROOM: &str = "No room in the context for this now. Call again in your next step.";

pub(crate) fn compacted(compaction: &Compaction) -> String {
    format!(
        "Compacted {} history items (~{} tokens).",
        compaction.summary.shadowed.len(),
        compaction.summary.shadowed_tokens
    )
}

pub(crate) fn status(status: &Status) -> String {
    let used = text::thousands(status.tokens);
    match status.window {
        Some(window) => format!(
            "~{used} / {} tokens used ({:.1}%).",
            text::thousands(window),
            status.tokens as f64 * 100.0 / window as f64
        ),
        None => format!("available: false. The window's size is not known; ~{used} tokens used."),
    }
}

/// How large a recall answer may be: its share of half the room left, among the calls still open.
fn budget(cx: Context) -> Estimate {
    let Context { state, meter, .. } = cx;
    let Some(limit) = meter.limit() else { return MOST_ANSWER };
    let calls = state.surface.latest_reply().map_or(&[][..], |position| state.surface[position].message().call_ids());
    let open = calls.iter().filter(|id| state.surface.is_pending(id)).count().max(1) as u64;
    (ROOM.of(meter.unscale(limit - meter.tokens())) / open).min(MOST_ANSWER) - FRAME
}

pub(crate) fn found(cx: Context, found: &Found) -> String {
    let budget = budget(cx);
    let mut answer = String::new();
    let mut spent = Estimate::ZERO;
    let mut next = found.next;
    for hit in &found.hits {
        let line = format!(
            "seq {} ({}), offset {}: {}\n",
            hit.seq,
            hit.source.name(),
            hit.offset,
            text::one_line(&hit.excerpt)
        );
        spent += cx.sizer.count(&line);
        if spent > budget {
            next = Some(hit.seq);
            break;
        }
        answer += &line;
    }
    match next {
        Some(_) if answer.is_empty() => return NO_ROOM.into(),
        Some(next) => _ = write!(answer, "[More matches: search again with from {next}.]"),
        None if answer.is_empty() => answer += "No message has that text.",
        None => {}
    }
    answer
}

/// A line that says which part of the message follows, then that part exactly.
pub(crate) fn page(cx: Context, seq: Seq, whole: &str, offset: usize) -> Result<String, String> {
    let budget = budget(cx);
    let Page { text: rest, total, .. } = Page::of(whole, offset, budget.0 as usize * cut::MOST_BYTES_PER_TOKEN);
    if offset > total {
        return Err(format!("Offset {offset} is past the end: seq {seq} has {total} characters."));
    }
    let part = cut::head(&rest, budget, cx.sizer);
    let end = offset + part.chars().count();
    if end == offset && end < total {
        return Ok(NO_ROOM.into());
    }
    let more = if end < total { format!("; next offset {end}") } else { String::new() };
    Ok(format!("[seq {seq}, characters {offset} to {end} of {total}{more}]\n{part}"))
}
