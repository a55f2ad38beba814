//! The todo lists that agents keep through their tools.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    log::{EventKind, Remedy},
    meter::Context,
    model::{Seq, Todo},
    settings::ToolKind,
    wire::Message,
};

const TEXT_FIELDS: &[&str] = &["content", "step", "title", "text", "task", "description"];

/// What to log after `reply`, which is about to be logged at `seq`: its list, and a safe point if
/// it turns an item to completed.
pub(super) fn events(cx: Context, reply: &Message, seq: Seq) -> Vec<EventKind> {
    let calls = reply.calls();
    let Some(call) = calls.iter().rfind(|call| cx.settings.tool_is(&call.name, ToolKind::Todo)) else {
        return Vec::new();
    };
    let Some(items) = read(&call.arguments) else { return vec![EventKind::Remedy(Remedy::TodosUnreadable)] };
    let before = cx.state.todos.iter().flat_map(|(_, items)| items).filter(|item| item.is_completed());
    let before: HashSet<&str> = before.map(|item| item.text.as_str()).collect();
    let completes = items.iter().any(|item| item.is_completed() && !before.contains(item.text.as_str()));
    [EventKind::Todos { message: seq, items }].into_iter().chain(completes.then_some(EventKind::SafePoint)).collect()
}

fn read(arguments: &str) -> Option<Vec<Todo>> {
    let arguments: Value = serde_json::from_str(arguments).ok()?;
    let list = arguments.as_array().or_else(|| arguments.as_object()?.values().find_map(Value::as_array))?;
    let todo = |item: &Value| {
        let text = TEXT_FIELDS.iter().find_map(|field| item[field].as_str())?;
        Some(Todo { text: text.into(), status: item["status"].as_str()?.into() })
    };
    list.iter().map(todo).collect()
}
