//! The part of a reply that a short answer refers to. Without it, "option 2" says nothing.

use crate::{
    log::{Node, Quote, Speaker},
    meter::{Context, cut},
    model::{Estimate, text::pattern, tuning::words::*},
};

const ELLIPSIS: &str = "[…]";

/// What the quoted replies may take together.
pub(super) fn budget(cx: Context) -> Estimate {
    cx.share_of_window(REPLIES).min(MOST_REPLIES)
}

/// The end of `reply`, where a question is asked, and the item that `answer` picks from a list.
pub(super) fn quote(cx: Context, reply: &Node, answer: &Quote) -> Option<Quote> {
    let text = reply.message().text();
    let text = text.trim();
    if answer.size > SHORT_ANSWER || text.is_empty() {
        return None;
    }
    let picked = picked_item(text, &answer.text);
    let asks = cut::tail(text, PLAIN_REPLY, cx.sizer).contains(['?', '？']);
    let wanted = if asks || picked.is_some() || answer.size <= BARE_ANSWER { ASKING_REPLY } else { PLAIN_REPLY };
    let size = wanted.min(budget(cx) / 2);

    let end = cut::tail(text, size, cx.sizer);
    let excerpt = match picked.filter(|start| *start < text.len() - end.len()) {
        Some(start) => {
            let item = cut::head(&text[start..], size / 2, cx.sizer);
            let end = cut::tail(&text[start + item.len()..], size / 2, cx.sizer);
            format!("{ELLIPSIS} {item} {ELLIPSIS} {end}")
        }
        None if end.len() < text.len() => format!("{ELLIPSIS} {end}"),
        None => text.to_owned(),
    };
    let cut = end.len() < text.len();
    Some(Quote {
        seq: reply.original,
        speaker: Speaker::Model,
        size: cx.sizer.count(&excerpt),
        text: excerpt,
        cut,
        stopped: false,
    })
}

/// Where the last item begins that has the number or the letter which `answer` names.
fn picked_item(reply: &str, answer: &str) -> Option<usize> {
    let label = pattern!(r"(?i)\b([0-9]{1,2})\b|(?:^|option |with )([a-f])\W*$").captures(answer.trim())?;
    let label = label.get(1).or(label.get(2))?.as_str();
    let item = pattern!(r"(?im)(?:^[ \t#*(-]*|\boption )([0-9]{1,2}|[a-f])[.):*]");
    let items = item.captures_iter(reply).filter(|item| item[1].eq_ignore_ascii_case(label));
    Some(items.last()?.get(0)?.start())
}
