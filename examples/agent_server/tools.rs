//! The agent's own tools. None touches a file or the network.

use std::time::{SystemTime, UNIX_EPOCH};

use foldlog::Tool;
use serde::Deserialize;
use serde_json::{Value, json};

const MOST_SQUARES: u64 = 10_000;

#[derive(Deserialize)]
struct Squares {
    count: u64,
}

#[derive(Deserialize)]
struct Todos {
    todos: Vec<Value>,
}

pub fn all() -> [Tool; 3] {
    let object = |properties: Value| json!({ "properties": properties });
    let status = json!({ "enum": ["pending", "in_progress", "completed"] });
    let todo = json!({ "type": "object", "properties": { "content": { "type": "string" }, "status": status } });
    let (count, todos) =
        (json!({ "count": { "type": "integer" } }), json!({ "todos": { "type": "array", "items": todo } }));
    [
        Tool::new("clock", "Seconds since the Unix epoch.", object(json!({})), async |_: Value| {
            Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().to_string())
        }),
        // A result as long as the model likes, to fill a window with.
        Tool::new("squares", "List the first squares.", object(count), async |Squares { count }| match count {
            1..=MOST_SQUARES => Ok((1..=count).map(|root| format!("{root} squared is {}\n", root * root)).collect()),
            _ => Err(format!("The count must be from 1 to {MOST_SQUARES}.").into()),
        }),
        // foldlog reads the list from the call, keeps it across compactions, and finds safe points in it.
        Tool::new("todo_write", "Replace your todo list.", object(todos), async |Todos { todos }| {
            Ok(format!("The list has {} items.", todos.len()))
        }),
    ]
}
