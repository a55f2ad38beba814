//! Edits a Responses message, in the order in which it is read.

use serde_json::value::RawValue;

use super::{
    bond, is_list, message_item, output,
    read::{self, ARGUMENT_FIELDS, ItemKind, ResponsesItem},
};
use crate::{
    model::{
        Role,
        json::{self, Object, Raw},
    },
    wire::{Change, Message, blocks::role_name, edit::Changes},
};

pub(super) fn edit(message: &Message, mut changes: Changes) -> Raw {
    let items = read::classified(message.raw()).unwrap_or_default();
    let mut edited = Vec::new();
    let mut bond_broken = false;
    for item in &items {
        let new = edit_item(item, &mut changes);
        let was_replaced =
            matches!(item.kind, ItemKind::Opaque(_)) && new.as_ref().is_some_and(|new| new.get() != item.json.get());
        bond_broken |= new.is_none() || was_replaced;
        edited.extend(new);
    }
    if bond_broken && items.iter().any(|item| item.kind == ItemKind::Reasoning) {
        let list = json::raw(&edited);
        edited = read::classified(&list).unwrap_or_default().iter().filter_map(bond::unbound).collect();
    }
    match &edited[..] {
        [] => json::raw(&message_item(role_name(message.role()), "")),
        [only] if !is_list(message) && Object::parse(only).is_some_and(|item| read::is_item(&item)) => only.clone(),
        all => json::raw(all),
    }
}

/// The item after its changes, or `None` if nothing is left of it.
fn edit_item(item: &ResponsesItem, changes: &mut Changes) -> Option<Raw> {
    let fields = item.fields.clone();
    if let ItemKind::Message(role) = item.kind {
        let text_type = if role == Role::Assistant { "output_text" } else { "input_text" };
        let content = edit_content(item.fields.get("content")?, changes, text_type)?;
        return Some(json::raw(&fields.with("content", &content)));
    }
    let edited = match (&item.kind, changes.next()) {
        (_, Change::Keep) => return Some(item.json.to_owned()),
        (ItemKind::Call(_), Change::Text(arguments)) => edit_call(fields, &arguments),
        (ItemKind::Call(_), _) => fields,
        (ItemKind::Output(id), change) => match change.into_blocks() {
            Some(changes) => edit_output(item, id, changes),
            None => fields,
        },
        (ItemKind::Opaque(role), Change::Text(text)) => message_item(role_name(*role), &text),
        _ => return None,
    };
    Some(json::raw(&edited))
}

/// A string or a list of blocks after its changes, or `None` if nothing is left of it.
fn edit_content(content: &RawValue, changes: &mut Changes, text_type: &str) -> Option<Raw> {
    let Some(blocks) = json::array(content) else {
        return match changes.next() {
            Change::Keep | Change::Blocks(_) => Some(content.to_owned()),
            Change::Drop => None,
            Change::Text(text) => Some(json::raw(&text)),
        };
    };
    let edit = |block: &RawValue| match changes.next() {
        Change::Keep | Change::Blocks(_) => Some(block.to_owned()),
        Change::Drop => None,
        Change::Text(text) => {
            let new = Object::default().with("type", text_type).with("text", &text);
            // Annotations point into the text that was there, and output text must have a list of them.
            Some(json::raw(&new.with_some("annotations", (text_type == "output_text").then_some([(); 0]))))
        }
    };
    let edited: Vec<_> = blocks.into_iter().filter_map(edit).collect();
    (!edited.is_empty()).then(|| json::raw(&edited))
}

fn edit_output<'a>(item: &ResponsesItem<'a>, id: &str, mut changes: Changes) -> Object<'a> {
    let fields = item.fields.clone();
    if output::holds_blocks(item)
        && let Some(content) = item.fields.get("output")
    {
        let edited = edit_content(content, &mut changes, "input_text");
        return fields.with("output", &edited.unwrap_or_else(|| json::raw("")));
    }
    // The other kinds are read as one block, and have no place for a text in its stead.
    match changes.next() {
        Change::Keep | Change::Blocks(_) => fields,
        Change::Drop => output::of_function(id, ""),
        Change::Text(text) => output::of_function(id, &text),
    }
}

fn edit_call<'a>(call: Object<'a>, arguments: &str) -> Object<'a> {
    let Some((key, old)) = ARGUMENT_FIELDS.iter().find_map(|key| Some((key, call.get(key)?))) else { return call };
    let new = if old.get().starts_with('"') { json::raw(arguments) } else { in_shape_of(old, arguments) };
    call.with(key, &new)
}

/// The arguments of a tool of the provider's design must keep their fields and types. So only strings
/// and lists of strings take a new value: that of the same name in `arguments`, if there is one.
fn in_shape_of(old: &RawValue, arguments: &str) -> Raw {
    let (Some(old_fields), Some(new_fields)) = (json::fields(old.get()), json::fields(arguments)) else {
        return old.to_owned();
    };
    // Arguments that were cut down to one text go in place of what is longer than that.
    let single = if new_fields.len() == 1 { new_fields.values().next() } else { None };
    let mut shaped = Object::default();
    for (key, value) in &old_fields {
        let new = new_fields.get(key).or(single.filter(|text| text.get().len() < value.get().len()));
        shaped = match new.filter(|new| new.get().starts_with('"')) {
            Some(text) if value.get().starts_with('"') => shaped.with(key, text),
            Some(text) if value.get().starts_with("[\"") => shaped.with(key, &[text]),
            _ => shaped.with(key, value),
        };
    }
    json::raw(&shaped)
}
