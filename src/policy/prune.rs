//! The pruner: a long tool result keeps its start and its end.

use std::collections::BTreeMap;

use super::{interface::Policy, rewrite::Rewriter};
use crate::{
    log::{Item, Rewrite},
    meter::Context,
    settings::{PRUNE_MARKER, Pruner},
    wire::{Block, Change, Message, Part, Piece},
};

/// Prunes the long results before a position.
pub(crate) struct Prune {
    pub(crate) end: usize,
    pub(crate) policy: &'static dyn Policy,
}

impl Rewriter for Prune {
    fn kind(&self) -> Rewrite {
        Rewrite::Pruned
    }

    fn copies(&self, cx: Context) -> BTreeMap<usize, Item> {
        let pruner = cx.settings.pruner.unwrap_or_default();
        let nodes = cx.state.surface.iter().enumerate().take(self.end);
        let results = nodes.filter(|(_, node)| !node.message().result_ids().is_empty() && !cx.state.is_pinned(node));
        let results = results.filter(|(_, node)| node.message().json().len() > pruner.threshold_chars);
        let copies = results.filter_map(|(position, node)| {
            let message = pruner.prune_with(node.message(), &self.policy.prune_marker(cx, node.original))?;
            // Under a very low threshold, a result that is only the marker is still too long.
            (message != *node.message()).then(|| (position, cx.sizer.edited(&node.item, message)))
        });
        copies.collect()
    }
}

impl Pruner {
    /// The length by which content is judged: the code points of its texts together.
    pub fn measure(texts: &[impl AsRef<str>]) -> usize {
        texts.iter().map(|text| text.as_ref().chars().count()).sum()
    }

    /// The pruned form of content that is several texts, or `None` if it is short enough. It has one text for each
    /// that was given, which is empty if nothing of that one stays.
    pub fn prune_content(&self, texts: &[impl AsRef<str>]) -> Option<Vec<String>> {
        let mut cut = self.cut(Self::measure(texts), PRUNE_MARKER)?;
        Some(texts.iter().map(|text| cut(text.as_ref())).collect())
    }

    /// The pruned form of a text, or `None` if it is short enough.
    pub fn prune_text(&self, text: &str) -> Option<String> {
        self.prune_content(&[text])?.pop()
    }

    /// A copy of a message with its long results pruned, or `None` if it has none.
    pub fn prune(&self, message: &Message) -> Option<Message> {
        self.prune_with(message, PRUNE_MARKER)
    }

    fn prune_with(&self, message: &Message, marker: &str) -> Option<Message> {
        if message.result_ids().is_empty() || message.json().len() <= self.threshold_chars {
            return None;
        }
        let mut pruned = None;
        let results = message.parts().into_iter().filter(|part| matches!(part, Part::Result { .. }));
        for (index, result) in results.enumerate() {
            let length = result.blocks().iter().filter_map(Block::text).map(|text| text.chars().count()).sum();
            let Some(mut cut) = self.cut(length, marker) else { continue };
            let change = |block: &Block| match block.text().map(&mut cut) {
                None => Change::Keep,
                Some(text) if text.is_empty() => Change::Drop,
                Some(text) => Change::Text(text),
            };
            pruned = Some(pruned.as_ref().unwrap_or(message).edit_blocks(Piece::Tool(index), change));
        }
        pruned
    }

    /// A function that is given each block of a text of `length` in turn, and returns what stays.
    fn cut(&self, length: usize, marker: &str) -> Option<impl FnMut(&str) -> String> {
        if length <= self.threshold_chars {
            return None;
        }
        // A longer marker takes from the head, so that a second pass still changes nothing.
        let head =
            self.head_chars.min(self.threshold_chars.saturating_sub(self.tail_chars.saturating_add(marker.len())));
        let removed = head..length.saturating_sub(self.tail_chars).max(head);
        let mut start = 0;
        Some(move |text: &str| {
            let block = start..start + text.chars().count();
            start = block.end;
            let byte = |point: usize| {
                text.char_indices().nth(point.saturating_sub(block.start)).map_or(text.len(), |(byte, _)| byte)
            };
            let marker = if block.contains(&removed.start) { marker } else { "" };
            [&text[..byte(removed.start)], marker, &text[byte(removed.end)..]].concat()
        })
    }
}
