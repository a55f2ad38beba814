//! Which of a client's changes to a message leave intact all that was made from it.

use std::collections::HashSet;

use crate::{
    log::{ClientCopy, State},
    model::{Role, Seq, client_text, text::pattern, tuning::sync::*},
    wire::{Block, Message, Part},
};

/// Whether the message at `seq` is sent as it is.
pub(super) fn is_whole(state: &State, seq: Seq) -> bool {
    state.surface.find(seq).is_some_and(|node| node.rewrite.is_none())
}

/// Whether a mask, a checkpoint or a hidden step may hold any text of the message at `seq`.
pub(super) fn has_derivatives(state: &State, copy: &ClientCopy, seq: Seq) -> bool {
    let is_summarized = state.surface.iter().any(|node| node.is_checkpoint() && node.reach() >= seq);
    !is_whole(state, seq)
        || is_summarized
        || copy.latest_hidden() > Some(seq)
        || state.pins.iter().any(|pin| pin.message == Some(seq))
}

/// Whether a change is one that clients make for their own reasons, and that takes nothing back: they add a
/// default argument, drop thinking, cut an old result short, or leave out a reminder of their own.
pub(super) fn is_housekeeping(old: &Message, new: Option<&Message>) -> bool {
    let Some(new) = new else { return old.role() == Role::System || users_words(old).is_empty() };
    if users_words(old) != users_words(new) {
        return false;
    }
    // A client that resumes brings back whole what it had cut.
    if is_excerpt(old, new) || is_excerpt(new, old) {
        return true;
    }
    let (old_parts, new_parts) = (said(old), said(new));
    let new_texts: Vec<_> = new_parts.iter().map(Part::to_plain_text).collect();
    let kept: HashSet<&str> = new_texts.iter().flat_map(|text| text.split_whitespace()).collect();
    let is_cut_short = |old: &Part, old_text: &str| {
        let mut results = new_parts.iter().zip(&new_texts).filter(|(new, _)| answers_same_call(old, new));
        old_text.len() >= LEAST_CUT_RESULT
            && results.any(|(_, new)| new.len() as u64 <= CUT_RESULT.of(old_text.len() as u64))
    };
    old_parts.iter().all(|part| {
        let text = part.to_plain_text();
        text.split_whitespace().all(|word| kept.contains(word)) || is_cut_short(part, &text)
    })
}

/// Whether `part` is `whole` with nothing changed, but for results that are cut off and say so.
pub(super) fn is_excerpt(part: &Message, whole: &Message) -> bool {
    let (parts, wholes) = (part.parts(), whole.parts());
    let is_start_of = |(part, whole): (&Part, &Part)| {
        let (text, whole_text) = (part.to_plain_text(), whole.to_plain_text());
        let has_media = part.blocks().iter().chain(whole.blocks()).any(Block::is_media);
        let is_cut = before_cut(&text).is_some_and(|start| whole_text.starts_with(start));
        answers_same_call(whole, part) && !has_media && (text == whole_text || is_cut)
    };
    parts.len() == wholes.len() && parts.iter().zip(&wholes).all(is_start_of)
}

/// Whether a message has a result that says that it is cut off.
pub(super) fn is_cut_off(message: &Message) -> bool {
    message.parts().iter().any(|part| part.is_result() && before_cut(&part.to_plain_text()).is_some())
}

/// The text before a last line that says that the rest is left out.
fn before_cut(text: &str) -> Option<&str> {
    let (start, last) = text.trim_end().rsplit_once('\n')?;
    let notice = pattern!(r"(?i)^\W*[\[(<].{0,200}\b(?:omitted|truncated|collapsed)\b.{0,200}$");
    (start.len() >= LEAST_EXCERPT && notice.is_match(last)).then_some(start)
}

/// Its parts, but for thinking.
fn said(message: &Message) -> Vec<Part> {
    message.parts().into_iter().filter(|part| !matches!(part, Part::Reasoning { .. })).collect()
}

fn answers_same_call(one: &Part, other: &Part) -> bool {
    matches!((one, other), (Part::Result { id: one, .. }, Part::Result { id: other, .. }) if one == other)
}

/// The texts, images and files in a message that are the user's own.
fn users_words(message: &Message) -> Vec<String> {
    if !matches!(message.role(), Role::User | Role::Tool) {
        return Vec::new();
    }
    let own = |part: Part| match part {
        Part::Block(Block::Text(text)) => client_text::kind(&text).is_the_users().then_some(text),
        Part::Block(Block::Media(json)) => Some(json.get().into()),
        Part::Block(Block::Other(json)) => Some(json),
        Part::Reasoning { .. } | Part::Call(_) | Part::Result { .. } => None,
    };
    message.parts().into_iter().filter_map(own).collect()
}
