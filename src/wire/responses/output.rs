//! The kinds of output. Each kind of call takes only its own, and some hold no free text.

use serde_json::{Value, json, value::RawValue};

use super::read::{self, ItemKind, ResponsesItem};
use crate::{
    model::json::{self, Object},
    wire::{Block, Message},
};

const FUNCTION_OUTPUT: &str = "function_call_output";
/// A PNG of one pixel. A computer call takes a screenshot and nothing else.
const BLANK_SCREEN: &str = "data:image/png;base64,\
    iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";

/// A function's output. It can stand for one of any kind, because it is [`fitted`] before it is sent.
pub(super) fn of_function(id: &str, output: &(impl serde::Serialize + ?Sized)) -> Object<'static> {
    Object::default().with("type", FUNCTION_OUTPUT).with("call_id", id).with("output", output)
}

/// Whether the item's `output` is a string or a list of blocks.
pub(super) fn holds_blocks(item: &ResponsesItem) -> bool {
    let is_blocks = item.fields.get("output").is_some_and(|output| output.get().starts_with(['"', '[']));
    is_blocks && item.name != "shell_call_output"
}

pub(super) fn blocks(item: &ResponsesItem) -> Vec<Block> {
    let output = item.fields.get("output");
    if holds_blocks(item) {
        return output.and_then(read::blocks).unwrap_or_default();
    }
    let block = match (item.name.as_str(), output) {
        ("shell_call_output", _) => Block::Text(item.fields.list("output").into_iter().map(command_text).collect()),
        ("computer_call_output", Some(screenshot)) => {
            let image = Object::parse(screenshot).unwrap_or_default().with("type", "input_image");
            Block::Media(json::raw(&image.with("detail", "auto")))
        }
        ("apply_patch_call_output", _) => Block::Text(item.fields.string("status").unwrap_or_default()),
        ("mcp_approval_response", _) if item.fields.is_true("approve") => Block::Text("Approved.".into()),
        ("mcp_approval_response", _) => Block::Text("Not approved.".into()),
        (_, Some(output)) => Block::Text(output.get().into()),
        (_, None) => Block::Text(item.fields.get("tools").map_or("", RawValue::get).into()),
    };
    vec![block]
}

pub(super) fn failed(item: &ResponsesItem) -> bool {
    item.fields.string("status").as_deref() == Some("failed")
}

fn command_text(command: &RawValue) -> String {
    let command = Object::parse(command).unwrap_or_default();
    let printed = ["stdout", "stderr"].map(|key| command.string(key).unwrap_or_default()).concat();
    let outcome = command.object("outcome").unwrap_or_default();
    match outcome.get("exit_code").map(RawValue::get) {
        Some("0") => printed,
        Some(code) => format!("{printed}\nExit code: {code}\n"),
        None => format!("{printed}\nThe command timed out.\n"),
    }
}

/// The output as the kind that `call` takes.
pub(super) fn fitted(result: Message, call: &ResponsesItem) -> Message {
    let (Ok(given), ItemKind::Call(id)) = (ResponsesItem::read(result.raw()), &call.kind) else { return result };
    let wanted = match call.name.as_str() {
        "tool_search_call" => "tool_search_output".into(),
        "mcp_approval_request" => "mcp_approval_response".into(),
        name => format!("{name}_output"),
    };
    if given.name == wanted {
        return result;
    }
    let text = result.text();
    let fields = match wanted.as_str() {
        "shell_call_output" => {
            let outcome = json!({ "type": "exit", "exit_code": 0 });
            json!({ "call_id": id, "output": [{ "stdout": text, "stderr": "", "outcome": outcome }] })
        }
        "local_shell_call_output" => json!({ "id": id, "output": text }),
        "apply_patch_call_output" => json!({ "call_id": id, "status": "completed", "output": text }),
        "computer_call_output" => {
            json!({ "call_id": id, "output": { "type": "computer_screenshot", "image_url": screenshot(&given) } })
        }
        "tool_search_output" => {
            let found = serde_json::from_str::<Vec<serde_json::Map<String, Value>>>(&text).unwrap_or_default();
            json!({ "call_id": id, "execution": "client", "status": "completed", "tools": found })
        }
        "mcp_approval_response" => json!({ "approval_request_id": id, "approve": false, "reason": text }),
        _ if holds_blocks(&given) => {
            return Message::built(&of_function(id, &given.fields.get("output")).with("type", &wanted));
        }
        _ => json!({ "call_id": id, "output": text }),
    };
    let fields = json::raw(&fields);
    Message::built(&Object::default().with("type", &wanted).merged(Object::parse(&fields).unwrap_or_default()))
}

/// The first image in an output, or a blank one.
fn screenshot(output: &ResponsesItem) -> String {
    let mut blocks = output.fields.list("output").into_iter().filter_map(Object::parse);
    blocks.find_map(|block| block.string("image_url")).unwrap_or_else(|| BLANK_SCREEN.into())
}
