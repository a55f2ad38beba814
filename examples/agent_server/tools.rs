//! The agent's own tools. None touches a file or the network.

use std::time::{SystemTime, UNIX_EPOCH};

use foldlog::{Api, Message, ToolCall};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

const MOST_SQUARES: u64 = 10_000;

pub fn definitions() -> [Value; 3] {
    let tool = |name: &str, description: &str, properties: Value| {
        let parameters = json!({ "type": "object", "properties": properties });
        json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
    };
    let todo =
        json!({ "content": { "type": "string" }, "status": { "enum": ["pending", "in_progress", "completed"] } });
    let todos = json!({ "todos": { "type": "array", "items": { "type": "object", "properties": todo } } });
    [
        tool("clock", "Seconds since the Unix epoch.", json!({})),
        tool("squares", "List the first squares.", json!({ "count": { "type": "integer" } })),
        tool("todo_write", "Replace your todo list.", todos),
    ]
}

/// Whatever goes wrong is told to the model, which can try again.
pub fn run(call: &ToolCall) -> Message {
    let outcome = match call.name.as_str() {
        "clock" => Ok(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().to_string()),
        "squares" => arguments(call).and_then(squares),
        // foldlog reads the list from the call, keeps it across compactions, and finds safe points in it.
        "todo_write" => arguments(call).map(|Todos { todos }| format!("The list has {} items.", todos.len())),
        name => Err(format!("There is no tool named {name:?}.")),
    };
    match outcome {
        Ok(text) => Message::tool_result(Api::OpenAi, &call.id, text),
        Err(text) => Message::tool_error(Api::OpenAi, &call.id, text),
    }
}

#[derive(Deserialize)]
struct Squares {
    count: u64,
}

#[derive(Deserialize)]
struct Todos {
    todos: Vec<Value>,
}

/// A result as long as the model likes, to fill a window with.
fn squares(Squares { count }: Squares) -> Result<String, String> {
    if !(1..=MOST_SQUARES).contains(&count) {
        return Err(format!("The count must be from 1 to {MOST_SQUARES}."));
    }
    Ok((1..=count).map(|root| format!("{root} squared is {}\n", root * root)).collect())
}

fn arguments<T: DeserializeOwned>(call: &ToolCall) -> Result<T, String> {
    serde_json::from_str(&call.arguments).map_err(|error| format!("Wrong arguments: {error}."))
}
