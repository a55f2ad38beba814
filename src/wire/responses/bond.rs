//! Reasoning and the items after it are bound to each other by their ids.
//!
//! A reasoning item is refused without the item that followed it, and an item with its id is refused
//! without the reasoning before it. An item with no id is bound to nothing.

use super::{
    is_list, message_item,
    read::{self, ItemKind, ResponsesItem},
};
use crate::{
    model::json::{self, Raw},
    wire::{Message, Neighbours, Part},
};

/// A reply with no bond left half open, or `None` if nothing of it can be sent.
pub(super) fn prepare(reply: Message, neighbours: Neighbours) -> Option<Message> {
    let items = read::classified(reply.raw()).ok()?;
    let is_reasoning = |item: &ResponsesItem| item.kind == ItemKind::Reasoning;
    // A host that logs a reply an item at a time has its reasoning in a message of its own.
    if reply.is_blank() {
        return (items.iter().all(is_reasoning) && neighbours.reply_after).then(|| reply.clone());
    }
    if !is_list(&reply) && !neighbours.reply_before && items[0].fields.get("id").is_some() {
        return Some(unbound(&items[0]).map_or_else(|| reply.clone(), |item| Message::built(&item)));
    }
    // A reply that was cut off by the cap can end in reasoning.
    let end = items.iter().rposition(|item| !is_reasoning(item))? + 1;
    if end == items.len() {
        return Some(reply.clone());
    }
    Some(Message::built(&items[..end].iter().map(|item| item.json).collect::<Vec<_>>()))
}

/// An item as it can be sent once the reasoning of its reply is gone, if it can.
pub(super) fn unbound(item: &ResponsesItem) -> Option<Raw> {
    match item.kind {
        ItemKind::Reasoning => None,
        ItemKind::Message(_) => {
            let text: Vec<_> = item.parts().ok()?.iter().map(Part::to_plain_text).collect();
            let message = message_item("assistant", &text.join("\n"));
            Some(json::raw(&message.with_some("phase", item.fields.get("phase"))))
        }
        ItemKind::Call(_) if item.fields.get("call_id").is_some() => {
            Some(json::raw(&item.fields.clone().without("id")))
        }
        // What the server ran must have its id.
        ItemKind::Opaque(_) if item.name.ends_with("_call") || item.name.ends_with("_output") => None,
        _ => Some(item.json.to_owned()),
    }
}
