//! What the model's tools and `/compact` say.

use std::ops::Range;

use crate::{
    log::Compaction,
    meter::{Context, Status, cut},
    model::{
        Estimate, text,
        tuning::{meter::MEDIA, recall::*},
    },
    render::markers,
    tools::{ReadArguments, model_search::ModelSearch, recall::Page},
    wire::{Block, Message, Part},
};

pub(crate) const NOTICE: &str = "Compacting now";
pub(crate) const CUT_CALL: &str = "This call was not run, because its arguments were cut off. Make it again.";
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
/// `makes_room` is whether the next step will shrink a request that does not fit.
fn budget(cx: Context, makes_room: bool) -> Estimate {
    let Context { state, meter, .. } = cx;
    let Some(limit) = meter.limit() else { return MOST_ANSWER };
    let calls = state.surface.latest_reply().map_or(&[][..], |position| state.surface[position].message().call_ids());
    let open = calls.iter().filter(|id| state.surface.is_pending(id)).count().max(1) as u64;
    let mut room = meter.unscale(limit - meter.tokens());
    // A request that only just fits is sent as it is, so calling again would find no more room.
    if makes_room {
        room = room.max(SHARE_TO_MAKE.of(cx.room_within(Some(limit))).min(ROOM_TO_MAKE));
    }
    (ROOM.of(room) / open).min(MOST_ANSWER) - FRAME
}

/// The hits, newest first.
pub(crate) fn found(cx: Context, makes_room: bool, search: &ModelSearch) -> String {
    let budget = budget(cx, makes_room);
    let mut answer = String::new();
    let mut spent = Estimate::ZERO;
    let mut oldest_shown = None;
    let mut has_more = search.has_more;
    for (hit, tool) in search.hits.iter().rev() {
        let tool = tool.as_ref().map_or(String::new(), |tool| format!(", {}", markers::name(tool)));
        let excerpt = text::one_line(&hit.excerpt);
        let line = format!("seq {} ({}{tool}), offset {}: {excerpt}\n", hit.seq, hit.source.name(), hit.offset);
        spent += cx.sizer.count(&line);
        if spent > budget {
            has_more = true;
            break;
        }
        answer += &line;
        oldest_shown = Some(hit.seq);
    }
    match oldest_shown {
        Some(seq) if has_more => answer + &format!("[Older matches: search again with before {seq}.]"),
        Some(_) => answer,
        None if has_more => NO_ROOM.into(),
        None => "No message has that text.".into(),
    }
}

/// What a tool answers.
pub(crate) struct ToolAnswer {
    pub(crate) text: String,
    /// The images and files that follow it, and the message that they are from.
    pub(crate) media: Option<(Message, Vec<Block>)>,
}

impl From<String> for ToolAnswer {
    fn from(text: String) -> Self {
        Self { text, media: None }
    }
}

/// A line that says which part of the message follows, then that part exactly, then the media that it names.
pub(crate) fn page(
    cx: Context,
    makes_room: bool,
    wanted: &ReadArguments,
    message: Message,
) -> Result<ToolAnswer, String> {
    let ReadArguments { seq, part, offset } = *wanted;
    let mut budget = budget(cx, makes_room);
    let mut whole = message.text_for_model();
    let mut offset = offset.unwrap_or(0);
    // Offsets are always in the whole message, so that those of a search hold with or without a part.
    if let Some(part) = part {
        let bytes = bytes_of_part(&message, part).ok_or_else(|| format!("Seq {seq} has no part {part}."))?;
        offset = offset.max(whole[..bytes.start].chars().count());
        whole.truncate(bytes.end);
    }
    let Page { text: rest, total, .. } = Page::of(&whole, offset, budget.0 as usize * cut::MOST_BYTES_PER_TOKEN);
    if offset > total {
        return Err(format!("Offset {offset} is past the end: seq {seq} has {total} characters."));
    }
    let start = whole.char_indices().nth(offset).map_or(whole.len(), |(byte, _)| byte);
    let mut shown = Vec::new();
    // How many bytes of `rest` are paid for, and how many may be.
    let mut taken = 0;
    let mut end = rest.len();
    for (place, block) in media_of(&message, &whole) {
        let Some(place) = place.checked_sub(start) else { continue };
        let after = place + block.to_plain_text().len();
        let size = rest.get(taken..after).map(|text| cx.sizer.count(text) + MEDIA);
        let Some(size) = size.filter(|size| *size <= budget) else {
            // With no room for even one image, the text still goes on.
            if place > 0 {
                end = end.min(place);
            }
            break;
        };
        budget -= size;
        taken = after;
        shown.push(block);
    }
    let part = &rest[..taken + cut::head(&rest[taken..end], budget, cx.sizer).len()];
    let end = offset + part.chars().count();
    if end == offset && end < total {
        return Ok(NO_ROOM.to_owned().into());
    }
    let more = if end < total { format!("; next offset {end}") } else { String::new() };
    let text = format!("[seq {seq}, characters {offset} to {end} of {total}{more}]\n{part}");
    Ok(ToolAnswer { text, media: Some((message, shown)) })
}

/// Where a message's nth call or result is in its plain text, counting from 1.
fn bytes_of_part(message: &Message, number: usize) -> Option<Range<usize>> {
    let mut end = 0;
    let place = |part: Part| {
        let length = part.to_plain_text().len();
        let start = end + usize::from(end > 0 && length > 0);
        end = start + length;
        part.is_tool().then_some(start..end)
    };
    message.parts_for_model().into_iter().filter_map(place).nth(number.checked_sub(1)?)
}

/// A message's images and files, each with the byte of its plain text at which it is named.
fn media_of(message: &Message, whole: &str) -> Vec<(usize, Block)> {
    let blocks = message.parts().into_iter().flat_map(|part| match part {
        Part::Block(block) => vec![block],
        Part::Result { blocks, .. } => blocks,
        Part::Call(_) | Part::Reasoning { .. } => Vec::new(),
    });
    let mut from = 0;
    let place = |block: Block| {
        let place = from + whole[from..].find(block.to_plain_text())?;
        from = place + block.to_plain_text().len();
        Some((place, block))
    };
    blocks.filter(Block::is_media).map_while(place).collect()
}
