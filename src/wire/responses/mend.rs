//! Mends the items of a message, and renames its calls or outputs.

use super::{
    is_list,
    read::{self, ItemKind, ResponsesItem},
};
use crate::{
    model::json::{self, Object, Raw},
    wire::{Message, mend::mended_arguments},
};

pub(super) fn mend(message: &Message) -> Raw {
    map_items(message, |ResponsesItem { fields, name, .. }| match name.as_str() {
        "function_call" => {
            let arguments = mended_arguments(&fields.get("arguments").map(json::string_or_json).unwrap_or_default());
            fields.with_some("arguments", arguments.as_ref().map(|arguments| arguments.get()))
        }
        "function_call_output" | "custom_tool_call_output" if fields.get("output").is_none() => {
            fields.with("output", "")
        }
        _ => fields,
    })
}

/// A request for approval is known by its own id, which is the server's and stays.
pub(super) fn with_ids(message: &Message, ids: &[String]) -> Message {
    let mut ids = ids.iter();
    Message::built(&map_items(message, |item| {
        let id = if matches!(item.kind, ItemKind::Call(_) | ItemKind::Output(_)) { ids.next() } else { None };
        match item.name.as_str() {
            _ if item.fields.has("call_id") => item.fields.with_some("call_id", id),
            "local_shell_call_output" => item.fields.with_some("id", id),
            _ => item.fields,
        }
    }))
}

fn map_items<'a>(message: &'a Message, change: impl FnMut(ResponsesItem<'a>) -> Object<'a>) -> Raw {
    let items: Vec<_> = read::classified(message.raw()).unwrap_or_default().into_iter().map(change).collect();
    match &items[..] {
        [only] if !is_list(message) => json::raw(only),
        _ => json::raw(&items),
    }
}
