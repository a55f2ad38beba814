//! Leaves out images and files, and cuts overlong texts, so that a request keeps a provider's other limits.

use std::collections::BTreeMap;

use super::outline::Outline;
use crate::{
    log::{Item, Node, Rewrite},
    meter::Context,
    model::{
        Estimate, Measure,
        tuning::ladder::{AFTER_UNLOADING, BYTES_FOR_TEXT, LARGE_MEDIA},
    },
    policy::rewrite::Rewriter,
    render::markers,
    wire::{Block, Change, Load, Part},
};

pub(super) struct Unload;

/// One image, recording or file on the surface.
struct Attachment {
    position: usize,
    load: Load,
    /// Its size, with its share of what the provider counted in its message beyond that.
    size: Estimate,
    goes: bool,
}

/// Whether there are files, or images that cost far more than they seem to. The other remedies would
/// give up much text to spare one of those.
pub(super) fn has_large_media(cx: Context) -> bool {
    cx.state.surface.iter().filter(|node| node.message().has_media()).any(|node| {
        let load = node.message().load();
        load.media_size + cx.meter.unseen_in(node) > LARGE_MEDIA * load.media
    })
}

impl Rewriter for Unload {
    fn kind(&self) -> Rewrite {
        Rewrite::Shortened
    }

    fn copies(&self, cx: Context) -> BTreeMap<usize, Item> {
        let outline = Outline::of(cx);
        let attachments = choose(&outline);
        let limits = cx.meter.calibration.limits.iter();
        let longest = limits.filter(|(measure, _)| *measure == Measure::TextLength).map(|(_, limit)| limit).min();
        let longest = longest.unwrap_or(u64::MAX);

        let mut items = BTreeMap::new();
        for (position, node) in outline.nodes().iter().enumerate().filter(|(_, node)| !cx.state.is_pinned(node)) {
            let first = attachments.partition_point(|attachment| attachment.position < position);
            let mut own = attachments[first..].iter().take_while(|attachment| attachment.position == position);
            let has_long_text = node.message().load().get(Measure::TextLength) > longest;
            if !has_long_text && !own.clone().any(|attachment| attachment.goes) {
                continue;
            }
            let marker = format!("[Shortened; seq {}]", node.original);
            let mut change = |block: &Block| match block {
                Block::Media(_) if own.next().is_some_and(|attachment| attachment.goes) => {
                    Change::Text(markers::media_left_out(node.original))
                }
                Block::Text(text) if is_longer(text, longest) => Change::Text(cut_middle(text, longest, &marker)),
                _ => Change::Keep,
            };
            let message = node.message().edit_parts(|piece, part| match (part, piece) {
                (Part::Block(block), _) => change(block),
                (Part::Result { blocks, .. }, _) => Change::Blocks(blocks.iter().map(&mut change).collect()),
                (Part::Call(call), _) if is_longer(&call.arguments, longest) => {
                    let arguments = cut_middle(&call.arguments, longest / 3, &marker);
                    Change::Text(if call.free_text {
                        arguments
                    } else {
                        serde_json::json!({ "arguments": arguments }).to_string()
                    })
                }
                _ => Change::Keep,
            });
            items.insert(position, cx.sizer.edited(&node.item, message));
        }
        items
    }
}

/// All attachments that are not pinned, oldest first, with those marked that are to go.
fn choose(outline: &Outline) -> Vec<Attachment> {
    let Context { meter, state, .. } = outline.cx;
    let limits = &meter.calibration.limits;
    let mut all = Vec::new();
    for (position, node) in outline.nodes().iter().enumerate() {
        let count = node.message().load().media;
        if count == 0 || state.is_pinned(node) {
            continue;
        }
        let parts = node.message().parts();
        for load in parts.iter().flat_map(Part::blocks).filter(|block| block.is_media()).map(Block::load) {
            let is_too_much = limits.iter().any(|(measure, limit)| load.get(measure) > limit);
            let size = load.media_size + meter.unseen_in(node) / count;
            all.push(Attachment { position, load, size, goes: is_too_much || limits.refuses_media_of(node) });
        }
    }
    let first_unread = all.partition_point(|attachment| attachment.position < outline.unread);

    // What the model has not seen goes only if it would be too much with no history at all.
    let is_kept = |(position, node): &(usize, &Node)| *position >= outline.unread || state.is_pinned(node);
    let kept = || outline.nodes().iter().enumerate().filter(is_kept).map(|(_, node)| node);
    let least = meter.load_with(kept());
    let whole = meter.load();
    for (measure, limit) in limits.iter().filter(|(measure, limit)| measure.is_sum() && whole.get(*measure) > *limit) {
        let weight = |attachment: &Attachment| attachment.load.get(measure);
        let for_text = if measure == Measure::Bytes { BYTES_FOR_TEXT.of(limit) } else { 0 };
        mark(&mut all[first_unread..], (least.get(measure) + for_text).saturating_sub(limit), weight);
        let unread_going: u64 = all[first_unread..].iter().filter(|one| one.goes).map(weight).sum();
        let left = whole.get(measure).saturating_sub(unread_going);
        if left > limit {
            mark(&mut all[..first_unread], left - AFTER_UNLOADING.of(limit), weight);
        }
    }
    if !meter.is_overloaded() {
        let weight = |attachment: &Attachment| attachment.size.0;
        let least: Estimate = kept().map(|node| meter.full_size(node)).sum();
        let excess = least - outline.cx.room_within(meter.limit());
        // The unread go alone, and the ladder then looks again at what is still needed.
        if !mark(&mut all[first_unread..], excess.0, weight) {
            mark(&mut all[..first_unread], meter.need().0, weight);
        }
    }
    all
}

/// Marks the oldest attachments until those that go weigh `wanted`. Returns whether it marked any.
fn mark(attachments: &mut [Attachment], wanted: u64, weight: impl Fn(&Attachment) -> u64) -> bool {
    let before: u64 = attachments.iter().filter(|attachment| attachment.goes).map(&weight).sum();
    let mut freed = before;
    for attachment in attachments.iter_mut().filter(|attachment| !attachment.goes && weight(attachment) > 0) {
        if freed >= wanted {
            break;
        }
        attachment.goes = true;
        freed += weight(attachment);
    }
    freed > before
}

fn is_longer(text: &str, characters: u64) -> bool {
    text.len() as u64 > characters && text.chars().count() as u64 > characters
}

/// Three parts of the text's start and one of its end, around `marker`. A little of `characters` is left
/// free, for a note that a result may get later.
fn cut_middle(text: &str, characters: u64, marker: &str) -> String {
    let room = (characters as usize).saturating_sub(marker.len() * 4);
    let start: String = text.chars().take(room - room / 4).collect();
    let end = text.char_indices().rev().take(room / 4).last().map_or("", |(at, _)| &text[at..]);
    format!("{start}\n{marker}\n{end}")
}
