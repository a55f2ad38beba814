//! The marks of a summary call that came with no plan: one of the `reference` preset's, or a host's own.
//! Nothing is known of where its session's steps had theirs.

use serde_json::{Map, Value, json};

use super::{Caching, FIELD, LOOKBACK, MOST_MARKS, Marks, has_mark, holder};
use crate::{
    model::json,
    wire::{Message, Request},
};

fn marks_in(json: &str) -> usize {
    // In JSON text, a quote that is not escaped cannot be inside a string.
    json.matches(r#""cache_control":{"#).count()
}

/// Marks the end of a summary call's repeated prefix, and if there is room, places to fall back on.
pub(crate) fn mark_repeated_prefix(request: &Request, client_fields: &Map<String, Value>) -> Request {
    if request.caching != Caching::Unplanned || request.header.form().rules().cache_marks != Marks::Needed {
        return request.clone();
    }
    // A top-level `cache_control` takes up one mark.
    let of_header = || request.fields().find(|(name, _)| *name == FIELD).and_then(|(_, mark)| mark.parse().ok());
    let automatic = client_fields.get(FIELD).cloned().or_else(of_header).filter(|mark| !mark.is_null());
    let all = request.system().iter().chain(request.messages()).map(Message::json);
    let hosts = all.chain(request.tools()).map(marks_in).sum::<usize>();
    let mut free = MOST_MARKS.saturating_sub(hosts + usize::from(automatic.is_some()));
    // A mark may not outlive one before it, so ours have the lifetime of the one that follows them.
    let mark = automatic.unwrap_or_else(|| json!({ "type": "ephemeral" }));

    let mut messages = request.messages().to_vec();
    let prefix = messages.split_last_mut().map_or(&mut [][..], |(_instruction, prefix)| prefix);
    let marks_system = hosts == 0 && !request.system().is_empty();
    let mut unmarked = LOOKBACK;
    // For the same reason, none goes before a mark of the host's.
    for message in prefix.iter_mut().rev().take_while(|message| !has_mark(message)) {
        if free <= usize::from(marks_system) {
            break;
        }
        if unmarked >= LOOKBACK && add_mark(message, &mark) {
            free -= 1;
            unmarked = 0;
        }
        unmarked += message.parts().len();
    }
    let mut header = request.header.clone();
    if marks_system {
        let mut system = request.system().to_vec();
        system.last_mut().map(|message| add_mark(message, &mark));
        let tools = request.raw_tools().into_iter().map(ToOwned::to_owned).collect();
        header = header.sending(system, tools).into();
    }
    Request { header, messages: messages.into(), ..request.clone() }
}

/// Marks the message's last block, if that can bear a mark.
fn add_mark(message: &mut Message, mark: &Value) -> bool {
    if !message.parts().last().is_some_and(holder::bears_mark) {
        return false;
    }
    holder::with_last_mark(message, &json::raw(mark)).map(|json| *message = Message::built(&json)).is_some()
}
