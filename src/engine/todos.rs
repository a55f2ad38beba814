//! The todo lists that agents keep through their tools: written whole, or changed an item at a time.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    log::{EventKind, Guidance, Remedy},
    meter::Context,
    model::{Seq, Todo, ToolCall, text::pattern},
    settings::ToolKind,
    summary::failure,
    wire::{Message, Part},
};

const TEXT_FIELDS: &[&str] = &["content", "step", "subject", "title", "text", "task", "description"];
const ID_FIELDS: &[&str] = &["taskId", "task_id", "id"];

/// What to log after `reply`, which is about to be logged at `seq`, if it writes the whole list.
pub(super) fn after_reply(cx: Context, reply: &Message, seq: Seq) -> Vec<EventKind> {
    let calls = reply.calls();
    let Some(call) = calls.iter().rfind(|call| cx.settings.tool_is(&call.name, ToolKind::Todo)) else {
        return Vec::new();
    };
    match read(&call.arguments) {
        Some(items) => events(cx, items, seq),
        None => vec![EventKind::Remedy(Remedy::TodosUnreadable)],
    }
}

/// What to log after `results`, which is about to be logged at `seq`, if its calls changed single items.
/// Only the result tells a new item's id, and whether the change was made.
pub(super) fn after_results(cx: Context, results: &Message, seq: Seq) -> Vec<EventKind> {
    let surface = &cx.state.surface;
    let Some(reply) = surface.latest_reply().map(|position| &surface[position]) else { return Vec::new() };
    if !reply.item.tools().iter().any(|call| call.guidance == Some(Guidance::Task)) {
        return Vec::new();
    }
    let mut calls = reply.message().calls();
    calls.retain(|call| cx.settings.tool_is(&call.name, ToolKind::Task) && surface.is_pending(&call.id));
    let mut items = current(cx).to_vec();
    for result in results.tool_parts() {
        let Part::Result { id, .. } = &result else { continue };
        let Some(call) = calls.iter().position(|call| call.id == *id).map(|index| calls.remove(index)) else {
            continue;
        };
        if !failure::has_failed(&result, Some(&call), cx.settings) {
            change_item(&mut items, &call, &result.to_plain_text());
        }
    }
    if items == current(cx) { Vec::new() } else { events(cx, items, seq) }
}

fn current<'a>(cx: Context<'a>) -> &'a [Todo] {
    cx.state.todos.as_ref().map_or(&[], |(_, items)| items)
}

/// The new list, and a safe point if it turns an item to completed.
fn events(cx: Context, items: Vec<Todo>, seq: Seq) -> Vec<EventKind> {
    let before: HashSet<&str> =
        current(cx).iter().filter(|item| item.is_completed()).map(|item| item.text.as_str()).collect();
    let completes = items.iter().any(|item| item.is_completed() && !before.contains(item.text.as_str()));
    [EventKind::Todos { message: seq, items }].into_iter().chain(completes.then_some(EventKind::SafePoint)).collect()
}

fn read(arguments: &str) -> Option<Vec<Todo>> {
    let arguments: Value = serde_json::from_str(arguments).ok()?;
    let list = arguments.as_array().or_else(|| arguments.as_object()?.values().find_map(Value::as_array))?;
    let todo =
        |item: &Value| Some(Todo { text: text_of(item)?.into(), status: item["status"].as_str()?.into(), id: None });
    list.iter().map(todo).collect()
}

/// A call that names an item's id changes that item. One that has a text and no known id adds an item.
fn change_item(items: &mut Vec<Todo>, call: &ToolCall, result: &str) {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let named = ID_FIELDS.iter().find_map(|field| match &arguments[field] {
        Value::String(id) => Some(id.trim_start_matches('#').to_owned()),
        Value::Number(id) => Some(id.to_string()),
        _ => None,
    });
    let status = arguments["status"].as_str();
    if let Some(index) = items.iter().position(|item| named.is_some() && item.id == named) {
        // A longer description does not rename an item.
        let renamed = text_of(&arguments).filter(|text| arguments["description"] != *text);
        if let Some(text) = renamed {
            items[index].text = text.into();
        }
        match status {
            Some("deleted") => drop(items.remove(index)),
            Some(status) => items[index].status = status.into(),
            None => {}
        }
    } else if let Some(text) = text_of(&arguments) {
        let stated = pattern!(r#"(?i)(?:#|\b(?:task_?)?id"?\s*[:=]\s*"?)([\w-]+)"#).captures(result);
        let id = named.or(stated.map(|found| found[1].to_owned())).unwrap_or_else(|| (items.len() + 1).to_string());
        // A client starts its ids again with a new list.
        items.retain(|item| item.id.as_ref() != Some(&id));
        items.push(Todo { text: text.into(), status: status.unwrap_or("pending").into(), id: Some(id) });
    }
}

fn text_of(item: &Value) -> Option<&str> {
    TEXT_FIELDS.iter().find_map(|field| item[field].as_str())
}
