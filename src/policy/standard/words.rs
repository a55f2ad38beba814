//! The user's words, which each checkpoint quotes and hands on to the next.
//!
//! When they outgrow their budget, the shortest stay whole and the others are cut in the middle.

use std::{cmp::Reverse, collections::HashSet};

use super::{answered, notices, speakers};
use crate::{
    log::{Node, Quote, Quotes, Source, Speaker},
    meter::{Context, cut},
    model::{
        Estimate, Role, Share,
        client_text::{self, Kind, STOPPED_TURN},
        tuning::{meter::FRAME, words::*},
    },
    policy::span,
    render::markers::Markers,
    wire::Piece,
};

/// What may be quoted of the user's words.
struct QuoteBudget {
    /// For the texts that stay whole.
    whole: Estimate,
    /// For those, and what is left of the others.
    all: Estimate,
    /// For those, and the client's texts.
    room: Estimate,
    /// What a whole text is charged beside its own size.
    overhead: Estimate,
}

impl QuoteBudget {
    fn of(cx: Context) -> Self {
        let room = MOST_ROOM.of(cx.room_within(cx.meter.limit()).min(cx.share_of_window(Share(1, 1))));
        Self {
            whole: cx.share_of_window(WHOLE).min(room),
            all: cx.share_of_window(ALL).min(room),
            room,
            overhead: FRAME,
        }
    }

    fn size_of<'a>(&self, quotes: impl Iterator<Item = &'a Quote>) -> Estimate {
        quotes.map(|quote| quote.size + self.overhead).sum()
    }

    /// As many of these as `most` holds: the shortest first, and of equals the newest.
    fn shortest_within(&self, all: &[Quote], indices: impl Iterator<Item = usize>, most: Estimate) -> Vec<usize> {
        let mut indices: Vec<usize> = indices.collect();
        indices.sort_by_key(|index| (all[*index].size, Reverse(*index)));
        let mut spent = Estimate::ZERO;
        indices.retain(|index| {
            spent += all[*index].size + self.overhead;
            spent <= most
        });
        indices
    }
}

/// About what the quotes would take if these nodes stayed. It reads no message.
pub(super) fn expected_size(cx: Context, stays: &[bool]) -> Estimate {
    let (own, others) = uncut_sizes(span::shadowed(cx.state, stays));
    own.min(QuoteBudget::of(cx).all) + others
}

/// Whether a checkpoint for the nodes before `end` could quote the user's words in them whole.
pub(super) fn all_fit(cx: Context, end: usize) -> bool {
    uncut_sizes(&cx.state.surface[..end]).0 <= QuoteBudget::of(cx).whole
}

/// The size of the user's words in `nodes`, and of all else that they quote.
fn uncut_sizes<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> (Estimate, Estimate) {
    let mut own = Estimate::ZERO;
    let mut others = Estimate::ZERO;
    for node in nodes {
        if node.source == Source::User {
            own += node.item.piece_size(Piece::Body) + MARKUP;
        }
        for quote in node.item.quotes().iter().flat_map(|quotes| &quotes.kept) {
            let total = if quote.speaker == Speaker::User { &mut own } else { &mut others };
            *total += quote.size + MARKUP;
        }
    }
    (own, others)
}

/// What the checkpoint is to quote of the nodes that do not stay.
pub(super) fn choose(cx: Context, stays: &[bool]) -> Quotes {
    let mut quotes = gather(cx, stays);
    // Quoted replies could otherwise make up nearly all of a small span. The newest reply stays in any case.
    let mut left = REPLIES_OF_SPAN.of(span::shadowed(cx.state, stays).map(|node| node.item.size()).sum::<Estimate>());
    let mut is_newest = true;
    quotes.kept.reverse();
    quotes.kept.retain(|quote| {
        if quote.speaker != Speaker::Model {
            return true;
        }
        let is_kept = std::mem::take(&mut is_newest) || quote.size <= left;
        left -= quote.size;
        is_kept
    });
    quotes.kept.reverse();
    fit(cx, quotes, &QuoteBudget::of(cx))
}

/// What stays of a checkpoint's quotes when they and their tags have only `room`.
pub(super) fn within(cx: Context, quotes: &Quotes, room: Estimate) -> Quotes {
    let mut quotes = quotes.clone();
    // The counter may have changed since the checkpoint was written.
    quotes.kept.iter_mut().for_each(|quote| quote.size = cx.sizer.count(&quote.text));
    fit(cx, quotes, &QuoteBudget { whole: room, all: room, room, overhead: MARKUP })
}

fn fit(cx: Context, mut quotes: Quotes, budget: &QuoteBudget) -> Quotes {
    let all = std::mem::take(&mut quotes.kept);
    let mut kept = vec![None; all.len()];
    let spoken_by = |speaker| (0..all.len()).filter(|index| all[*index].speaker == speaker).collect::<Vec<_>>();

    let own = spoken_by(Speaker::User);
    for index in budget.shortest_within(&all, own.iter().copied().filter(|index| !all[*index].cut), budget.whole) {
        kept[index] = Some(all[index].clone());
    }
    let ordinary = budget.size_of(kept.iter().flatten().filter(|quote| quote.size <= LONG_PASTE));
    let others: Vec<usize> = own.iter().copied().filter(|index| kept[*index].is_none()).collect();
    for (index, quote) in cut_to_share(cx, &all, &others, budget.all - budget.size_of(kept.iter().flatten())) {
        kept[index] = Some(quote);
    }
    for index in others.into_iter().filter(|index| kept[*index].is_none()) {
        quotes.left_out += 1;
        quotes.latest_left_out.push(all[index].seq);
    }
    quotes.latest_left_out.sort_unstable();
    quotes.latest_left_out.dedup();
    quotes.latest_left_out.drain(..quotes.latest_left_out.len().saturating_sub(NAMED_LEFT_OUT));

    // The client's texts have only what the user's leave, and a text that it repeats is quoted once.
    let left = (budget.whole - ordinary).min(budget.room - budget.size_of(kept.iter().flatten()));
    let mut seen = HashSet::new();
    let is_wanted = |quote: &Quote| quote.size <= LONG_PASTE || client_text::kind(&quote.text) == Kind::Rules;
    let clients = spoken_by(Speaker::Client).into_iter().rev();
    let clients = clients.filter(|index| is_wanted(&all[*index]) && seen.insert(&all[*index].text));
    for index in budget.shortest_within(&all, clients, left) {
        kept[index] = Some(all[index].clone());
    }

    let mut left = answered::budget(cx).min(budget.room - budget.size_of(kept.iter().flatten()));
    for index in spoken_by(Speaker::Model).into_iter().rev() {
        if all[index].size <= left {
            left -= all[index].size;
            kept[index] = Some(all[index].clone());
        }
    }
    Quotes { kept: kept.into_iter().flatten().collect(), ..quotes }
}

/// All that could be quoted, oldest first.
fn gather(cx: Context, stays: &[bool]) -> Quotes {
    let mut quotes = Quotes::default();
    // The reply that the user's next words would answer, if it is to leave.
    let mut reply = None;
    let mut latest_request = None;
    for (node, stays) in cx.state.surface.iter().zip(stays) {
        if node.role() == Role::Assistant {
            reply = (!stays && node.message().call_ids().is_empty()).then_some(node);
            continue;
        }
        if let (Some(earlier), false) = (node.item.quotes(), stays) {
            quotes.kept.extend_from_slice(&earlier.kept);
            quotes.left_out += earlier.left_out;
            quotes.latest_left_out.extend(&earlier.latest_left_out);
        }
        if node.source == Source::Injected && node.message().text() == STOPPED_TURN {
            let request = quotes.kept.iter_mut().rfind(|quote| quote.speaker == Speaker::User);
            request
                .into_iter()
                .filter(|quote| Some(quote.seq) >= latest_request)
                .for_each(|quote| quote.stopped = true);
        }
        if node.source == Source::User {
            latest_request = Some(node.original);
        }
        if *stays && reply.is_none() {
            continue;
        }
        for (speaker, text) in speakers::texts(node) {
            let quote =
                Quote { seq: node.original, speaker, size: cx.sizer.count(&text), text, cut: false, stopped: false };
            if speaker == Speaker::User {
                quotes.kept.extend(reply.take().and_then(|reply| answered::quote(cx, reply, &quote)));
            }
            if !stays {
                quotes.kept.push(quote);
            }
        }
    }
    let is_replaced = notices::replaced_since(&cx.state.surface);
    quotes.kept.retain(|quote| quote.speaker != Speaker::Client || !is_replaced(quote.seq, &quote.text));
    quotes.kept.sort_by_key(|quote| quote.seq);
    quotes
}

/// These quotes, cut to equal shares of `budget`. If that would leave too little of each, it goes to
/// the first, which usually states the task, and to the newest.
fn cut_to_share(cx: Context, all: &[Quote], indices: &[usize], budget: Estimate) -> Vec<(usize, Quote)> {
    let mut least = Estimate::ZERO;
    let by_worth = indices.iter().take(1).chain(indices.iter().skip(1).rev()).copied();
    let fits = |index: &usize| {
        least += all[*index].size.min(LEAST_CUT) + MARKUP;
        least <= budget
    };
    let mut chosen: Vec<usize> = by_worth.take_while(fits).collect();
    // What a short one does not need of its share goes to the longer ones.
    chosen.sort_by_key(|index| all[*index].size);
    let markers = Markers::of(cx.state);
    let mut left = budget;
    let mut shared = Vec::new();
    for (done, index) in chosen.iter().enumerate() {
        let share = left / (chosen.len() - done) as u64 - MARKUP;
        let mut quote = all[*index].clone();
        if quote.size > share {
            let marker = markers.shortened((!quote.cut).then_some(quote.size), quote.seq);
            quote.text = cut::cut_middle(&quote.text, share, &marker, cx.sizer);
            quote.size = cx.sizer.count(&quote.text);
            quote.cut = true;
        }
        left -= quote.size + MARKUP;
        shared.push((*index, quote));
    }
    shared
}
