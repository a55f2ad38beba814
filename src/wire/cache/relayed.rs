//! The marks of a request that a proxy has folded. The client's stay where they are, and foldlog's take only the
//! places that are left.

use serde_json::value::RawValue;

use super::{
    Caching, FIELD, MOST_MARKS, MarkPlace, Marks, Prefixes,
    holder::{Mark, MarkHolder},
};
use crate::{
    model::json::{self, Raw},
    wire::{Message, Pieces, Request},
};

/// Whether JSON, with any white space, may have a mark.
pub(crate) fn names_mark(json: &str) -> bool {
    json.contains("\"cache_control\"")
}

/// A logged message without the marks that it had when it was first sent.
pub(crate) fn without_marks(message: &Message) -> Message {
    MarkHolder::Message(message).with_marks(|_| None).map_or_else(|| message.clone(), |json| Message::built(&json))
}

/// How a client uses the cache.
pub(crate) struct ClientMarks {
    /// How many marks it has apart from the conversation.
    outside: usize,
    /// The top-level field.
    automatic: Option<Mark>,
    /// Its last mark in the conversation.
    latest: Option<Mark>,
}

impl ClientMarks {
    /// The first `leading` entries of the list are no part of the conversation.
    pub(crate) fn of(body: &Pieces, leading: usize) -> Self {
        let marks_in = |json: &RawValue| -> Vec<Mark> {
            let compact = names_mark(json.get()).then(|| json::compact(json.get()).ok()).flatten();
            compact.map(|json| MarkHolder::Tool(&json).marks()).unwrap_or_default()
        };
        let (leading, conversation) = body.entries.split_at(leading);
        let opening = body.tools.iter().chain(leading).copied().chain(body.system());
        let automatic = body.fields.get(FIELD).map(Mark::new);
        Self {
            outside: opening.map(|json| marks_in(json).len()).sum::<usize>() + usize::from(automatic.is_some()),
            latest: conversation.iter().rev().find_map(|entry| marks_in(entry).pop()),
            automatic,
        }
    }

    /// Whether it has any.
    pub(crate) fn are_used(&self) -> bool {
        self.outside > 0 || self.latest.is_some()
    }

    /// Those of `messages` that gain a mark, each by its position. They are the messages of `request`, with the
    /// client's marks on them. A client that does not cache its conversation gets none.
    pub(crate) fn additions(&self, request: &Request, messages: &[Message]) -> Vec<(usize, Raw)> {
        let Some(last) = self.automatic.as_ref().or(self.latest.as_ref()) else { return Vec::new() };
        let (Marks::Needed, Caching::Step(Prefixes { stored, settled, .. })) =
            (request.header.form().rules().cache_marks, request.caching)
        else {
            return Vec::new();
        };
        let holders: Vec<_> = messages.iter().map(MarkHolder::Message).collect();
        let own: Vec<_> = holders.iter().map(MarkHolder::marks).collect();
        let spare = MOST_MARKS.saturating_sub(self.outside + own.iter().map(Vec::len).sum::<usize>());
        // A client may have a reason to leave the very end unmarked, so it is marked only if a fold took its mark.
        let end = (self.automatic.is_none() && own.iter().all(Vec::is_empty)).then_some(messages.len());
        let last_before = |end: usize| holders.get(..end)?.iter().rposition(MarkHolder::can_bear_mark);
        let is_free = |position: &usize| {
            own[*position].is_empty() && (self.automatic.is_none() || Some(*position) != last_before(messages.len()))
        };
        let mut positions = Vec::new();
        for position in [end, settled, stored].into_iter().flatten().filter_map(last_before).filter(is_free) {
            if positions.len() < spare && !positions.contains(&position) {
                positions.push(position);
            }
        }
        let marked = |position: usize| {
            // No mark may outlive one before it.
            let mark = own[position..].iter().flatten().next().unwrap_or(last).same_lifetime();
            Some((position, holders[position].with_marks(|number| (number == MarkPlace::END).then_some(&mark))?))
        };
        positions.into_iter().filter_map(marked).collect()
    }
}
