//! Each form's rules as its provider states them. It reads bodies with no help from the crate.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use foldlog::Api;
use serde_json::{Value, json};

type Verdict = Result<(), String>;

pub const STAND_IN_SIGNATURE: &str = "skip_thought_signature_validator";

macro_rules! require {
    ($holds:expr, $($problem:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($problem)+));
        }
    };
}

pub fn judge(api: Api, body: &Value) -> Verdict {
    match api {
        Api::OpenAi => chat(body),
        Api::Anthropic => anthropic(body),
        Api::Responses => responses(body),
        _ => gemini(body),
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `allowed` has the keys with a space between each.
fn only(object: &Value, allowed: &str) -> Verdict {
    for key in object.as_object().ok_or(format!("{object} is no object"))?.keys() {
        require!(allowed.split(' ').any(|known| known == key), "unknown field `{key}`");
    }
    Ok(())
}

fn typed(blocks: &Value, allowed: &str) -> Verdict {
    for block in list(blocks) {
        require!(allowed.split(' ').any(|known| block["type"] == known), "unknown type {}", block["type"]);
    }
    Ok(())
}

fn answer<T: PartialEq + std::fmt::Debug>(open: &mut Vec<T>, id: T) -> Verdict {
    let call = open.iter().position(|call| *call == id).ok_or(format!("the result {id:?} has no call"))?;
    open.remove(call);
    Ok(())
}

fn chat(body: &Value) -> Verdict {
    only(body, "model messages tools max_tokens")?;
    for tool in list(&body["tools"]) {
        require!(tool["function"]["parameters"]["type"] == "object", "bad tool {tool}");
    }
    let mut open = Vec::new();
    let mut last = "";
    for message in list(&body["messages"]) {
        only(message, "role content tool_calls tool_call_id reasoning_content")?;
        let role = text(&message["role"]);
        typed(&message["content"], if role == "user" { "text image_url file" } else { "text" })?;
        require!(!message["content"].to_string().contains("cache_control"), "a cache mark");
        match role {
            "tool" => answer(&mut open, &message["tool_call_id"])?,
            _ if !open.is_empty() => return Err(format!("{open:?} have no results")),
            "user" if matches!(last, "user" | "tool") => return Err(format!("a user message after {last}")),
            _ => {}
        }
        for call in list(&message["tool_calls"]) {
            require!(text(&call["id"]).len() <= 40, "the id {} is too long", call["id"]);
            let arguments = serde_json::from_str::<Value>(text(&call["function"]["arguments"]));
            require!(arguments.is_ok_and(|arguments| arguments.is_object()), "bad arguments in {call}");
            open.push(&call["id"]);
        }
        if role != "system" {
            last = role;
        }
    }
    require!(open.is_empty(), "{open:?} have no results");
    Ok(())
}

/// Binds thinking to all that comes before the message at `index`.
pub fn sign(body: &Value, index: usize) -> String {
    let body = unmarked(body);
    let mut hasher = DefaultHasher::new();
    (&body["system"], &body["tools"], &list(&body["messages"])[..index]).hash(&mut hasher);
    hasher.finish().to_string()
}

/// An Anthropic body as the provider reads it: a cache mark is no content, and a string is one text block.
fn unmarked(body: &Value) -> Value {
    let unmark = |content: &mut Value| {
        if content.is_string() {
            *content = json!([{ "type": "text", "text": content }]);
        }
        for block in content.as_array_mut().into_iter().flatten() {
            block.as_object_mut().unwrap().shift_remove("cache_control");
        }
    };
    let mut body = body.clone();
    for key in ["system", "tools"] {
        body.get_mut(key).map(unmark);
    }
    body["messages"].as_array_mut().unwrap().iter_mut().for_each(|message| unmark(&mut message["content"]));
    body
}

fn anthropic(body: &Value) -> Verdict {
    require!(body.to_string().matches("cache_control").count() <= 4, "over four cache marks");
    only(body, "model system messages tools max_tokens")?;
    for tool in list(&body["tools"]) {
        only(tool, "name description input_schema cache_control")?;
    }
    let mut open = Vec::new();
    let mut ids = HashSet::new();
    for (index, message) in list(&body["messages"]).iter().enumerate() {
        only(message, "role content")?;
        require!(matches!(text(&message["role"]), "user" | "assistant"), "the role {}", message["role"]);
        let blocks = list(&message["content"]);
        require!(!blocks.is_empty() || !text(&message["content"]).is_empty(), "message {index} is empty");
        typed(&message["content"], "text image document thinking tool_use tool_result")?;
        for block in blocks.iter().take_while(|block| block["type"] == "tool_result") {
            typed(&block["content"], "text image document")?;
            answer(&mut open, &block["tool_use_id"])?;
        }
        require!(open.is_empty(), "message {index} does not begin with the results of {open:?}");
        for block in blocks.iter().skip_while(|block| block["type"] == "tool_result") {
            match text(&block["type"]) {
                "tool_result" => return Err(format!("message {index} has a result after other content")),
                "text" if text(&block["text"]).trim().is_empty() => return Err("an empty text block".into()),
                "thinking" if block["signature"] != sign(body, index) => return Err("stale thinking".into()),
                "tool_use" => {
                    let id = text(&block["id"]);
                    require!(id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)), "the id {id}");
                    require!(ids.insert(id), "the id {id} is not unique");
                    require!(block["input"].is_object(), "an input that is no object");
                    open.push(&block["id"]);
                }
                _ => {}
            }
        }
    }
    require!(open.is_empty(), "{open:?} have no results");
    Ok(())
}

/// An item's id is `PREFIX_REPLY_N`, and REPLY begins with `r` if that reply began with reasoning.
fn reply_of(item: &Value) -> Option<&str> {
    item["id"].as_str()?.split('_').nth(1)
}

fn responses(body: &Value) -> Verdict {
    only(body, "model instructions input tools max_output_tokens")?;
    for tool in list(&body["tools"]) {
        require!(tool["name"].is_string(), "bad tool {tool}");
    }
    let input = list(&body["input"]);
    let mut open = Vec::new();
    let mut reasoned = HashSet::new();
    for (index, item) in input.iter().enumerate() {
        let kind = item["type"].as_str().unwrap_or("message");
        if kind == "reasoning" {
            require!(item["encrypted_content"] == format!("sealed{}", text(&item["id"])), "altered reasoning");
            let next = input.get(index + 1).and_then(reply_of);
            require!(next == reply_of(item), "{} lacks its required following item", item["id"]);
            reasoned.extend(reply_of(item));
        } else if let Some(reply) = reply_of(item).filter(|reply| reply.starts_with('r')) {
            require!(reasoned.contains(reply), "{} lacks its required reasoning item", item["id"]);
        }
        match kind {
            "message" => {
                only(item, "type id role content status phase")?;
                let is_reply = item["role"] == "assistant";
                typed(&item["content"], if is_reply { "output_text" } else { "input_text input_image input_file" })?;
                require!(is_reply || open.is_empty(), "{open:?} have no output");
            }
            "function_call" | "custom_tool_call" | "shell_call" | "apply_patch_call" => {
                require!(kind != "shell_call" || item["action"]["commands"].is_array(), "bad action in {item}");
                require!(kind != "apply_patch_call" || item["operation"]["type"] == "create_file", "bad {item}");
                open.push((format!("{kind}_output"), &item["call_id"]));
            }
            "reasoning" | "web_search_call" => {}
            _ => {
                answer(&mut open, (kind.to_owned(), &item["call_id"]))?;
                match kind {
                    "shell_call_output" => {
                        list(&item["output"]).iter().try_for_each(|out| only(out, "stdout stderr outcome"))?
                    }
                    _ => typed(&item["output"], "input_text input_image input_file")?,
                }
                require!(kind != "shell_call_output" || item["output"].is_array(), "bad output {item}");
                require!(kind != "apply_patch_call_output" || item["status"].is_string(), "no status in {item}");
            }
        }
    }
    require!(open.is_empty(), "{open:?} have no output");
    Ok(())
}

fn gemini(body: &Value) -> Verdict {
    only(body, "contents systemInstruction tools generationConfig")?;
    require!(list(&body["tools"]).len() <= 1, "several lists of functions");
    for tool in list(&body["tools"]) {
        only(tool, "functionDeclarations")?;
    }
    let mut open = Vec::new();
    let mut last = "";
    for (index, content) in list(&body["contents"]).iter().enumerate() {
        only(content, "role parts")?;
        let role = text(&content["role"]);
        let parts = list(&content["parts"]);
        require!(matches!(role, "user" | "model") && !parts.is_empty(), "content {index} is empty, or of {role}");
        for part in parts {
            only(part, "text thought thoughtSignature inlineData functionCall functionResponse")?;
        }
        let named = |key| {
            let functions = parts.iter().filter_map(|part| part.get(key));
            functions.map(|function| (&function["name"], &function["id"])).collect::<Vec<_>>()
        };
        let responses = named("functionResponse");
        require!(responses == open, "content {index} has the responses {responses:?} to {open:?}");
        require!(responses.is_empty() || responses.len() == parts.len(), "content {index} has parts beside responses");
        open = named("functionCall");
        if let Some(first) = parts.iter().find(|part| part.get("functionCall").is_some()) {
            require!(last == "user", "the calls of content {index} follow neither the user nor responses");
            require!(first["functionCall"]["args"].is_object(), "args that are no object");
            let signature = text(&first["thoughtSignature"]);
            require!(signature == STAND_IN_SIGNATURE || signature == "c2ln", "content {index} has no signature");
        }
        last = role;
    }
    require!(open.is_empty() && last == "user", "the history ends with the model");
    Ok(())
}
