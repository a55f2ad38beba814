//! The default preset's checkpoint: the summary, and what code carries across whatever the summary says.

use super::ledger::Ledger;
use crate::{
    log::{Item, Node},
    meter::Context,
    model::{todo, tuning::mask::CHECKPOINT_LEDGER},
    policy::span,
    summary::{CLOSE_TAG, OPEN_TAG},
    wire::Message,
};

const PREAMBLE: &str = "[Earlier history, condensed by the system. It is established background: do not restate or \
acknowledge it, and do not redo what it says is done. recall_search and recall_read get the original text back.]";

pub(super) fn write(cx: Context, stays: &[bool], summary: &str) -> Item {
    let state = cx.state;
    // A model may copy the tags around its reply.
    let summary = summary.trim();
    let bare = summary.strip_prefix(OPEN_TAG).and_then(|rest| rest.strip_suffix(CLOSE_TAG)).unwrap_or(summary);
    let mut text = format!("{PREAMBLE}\n{OPEN_TAG}\n{}\n{CLOSE_TAG}", without_tags(bare.trim()));
    if let Some((message, items)) = &state.todos
        && !items.is_empty()
        && !span::kept(state, stays).any(|node| node.original == *message && node.rewrite.is_none())
    {
        text += &format!("\n[The todo list at that point]\n{}", without_tags(&todo::to_text(items)));
    }
    let so_far = Message::user(&text);
    let staying = span::kept(state, stays).map(Node::message).chain([&so_far]);
    let ledger = Ledger::of(cx, span::shadowed(state, stays), staying, CHECKPOINT_LEDGER);
    if ledger.paths.is_empty() {
        return cx.sizer.item(so_far);
    }
    let mut item = cx.sizer.item(Message::user(text + "\n" + &ledger.text));
    item.detail_mut().ledger = ledger.paths;
    item
}

/// History may quote the tags, and must not be able to end the summary early.
fn without_tags(text: &str) -> String {
    text.replace(OPEN_TAG, "&lt;compacted-summary>").replace(CLOSE_TAG, "&lt;/compacted-summary>")
}
