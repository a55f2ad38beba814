//! How a checkpoint's quotes are written, and which of them a request leaves out.

use std::borrow::Cow;

use crate::{
    log::{Node, Quote, Speaker, State},
    model::text::pattern,
    wire::Message,
};

/// The quote on a line of its own, in tags that name its speaker.
pub(crate) fn in_tags(quote: &Quote) -> String {
    let (tag, words) = match quote.speaker {
        Speaker::User => ("user-said", quote.text.clone()),
        Speaker::Model => ("you-said", without_tags(&quote.text)),
        Speaker::Client => ("client-said", without_tags(&quote.text)),
    };
    let stopped = if quote.stopped { " stopped" } else { "" };
    format!("\n<{tag} seq={}{stopped}>{words}</{tag}>", quote.seq)
}

/// Text that is not the user's must not be able to end its own markup, or to open the user's.
pub(crate) fn without_tags(text: &str) -> String {
    let tag = pattern!(r"(?i)<(\s*/?\s*(?:compacted-summary|(?:user|you|client)-said))");
    tag.replace_all(text, "&lt;$1").into()
}

/// `nodes`, without a checkpoint's quotes of pinned messages, which the request has already.
/// The stored checkpoint keeps them, so they are sent again after an unpin.
pub(super) fn without_pinned<'a>(state: &State, mut nodes: Cow<'a, [Node]>) -> Cow<'a, [Node]> {
    let is_pinned = |quote: &&Quote| state.pins.iter().any(|pin| pin.quoted && pin.message == Some(quote.seq));
    for position in 0..nodes.len() {
        let quotes = nodes[position].item.quotes().into_iter().flat_map(|quotes| &quotes.kept);
        let pinned: Vec<String> = quotes.filter(is_pinned).map(in_tags).collect();
        if !pinned.is_empty() {
            let text = pinned.iter().fold(nodes[position].message().text(), |text, quote| text.replacen(quote, "", 1));
            nodes.to_mut()[position].item.message = Message::user(text);
        }
    }
    nodes
}
