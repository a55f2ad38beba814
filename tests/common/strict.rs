//! What the providers refuse in the form of a request, read with no help from the crate.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use foldlog::Api;
use serde_json::Value;

type Verdict = Result<(), String>;

/// Checks the order of a request's messages, its calls and results, and its signatures. `alternates` says whether a
/// chat server refuses a user message after another, or after a result.
pub fn check(api: Api, body: &Value, alternates: bool) -> Verdict {
    let messages = messages(body);
    let mut calls = Calls::default();
    let mut each = |check: &mut dyn FnMut(&mut Calls, &Value) -> Verdict| {
        let mut messages = messages.iter().enumerate();
        messages.try_for_each(|(at, message)| check(&mut calls, message).map_err(|why| format!("message {at}: {why}")))
    };
    let (mut last, mut reasoned) = (String::new(), HashSet::new());
    match api {
        Api::OpenAi => each(&mut |calls, message| chat(calls, message, &mut last, alternates))?,
        Api::Anthropic => {
            let mut claude = Claude::opened(body);
            each(&mut |calls, message| claude.read(calls, message))?;
            require(claude.marks.len() <= 4, "over four cache marks")?;
            require(claude.marks.is_sorted(), "a cache mark outlives an earlier one")?;
        }
        Api::Responses => each(&mut |calls, item| responses(calls, item, &mut last, &mut reasoned))?,
        _ => each(&mut |calls, content| gemini(calls, content, &mut last))?,
    }
    require(!last.starts_with("reasoning") && last != "model", "it ends with the model")?;
    require(messages.iter().any(|message| message["role"] == "user"), "there is no user message")?;
    calls.are_answered()
}

/// Checks that a request has no field, role, type or seal that is foreign to its form, as a translated one might.
pub fn check_vocabulary(api: Api, body: &Value) -> Verdict {
    type Check = fn(&Value) -> Verdict;
    let (fields, of_tool, of_message): (_, Check, Check) = match api {
        Api::OpenAi => (
            "model messages tools max_tokens",
            |tool| require(tool["function"]["parameters"]["type"] == "object", "a tool has no schema"),
            chat_vocabulary,
        ),
        Api::Anthropic => (
            "model system messages tools max_tokens",
            |tool| has_only(tool, "name description input_schema cache_control"),
            anthropic_vocabulary,
        ),
        Api::Responses => (
            "model instructions input tools max_output_tokens",
            |tool| require(tool["name"].is_string(), "a tool has no name"),
            responses_vocabulary,
        ),
        _ => {
            require(items(&body["tools"]).count() <= 1, "there are several lists of functions")?;
            let fields = "contents systemInstruction tools generationConfig";
            (fields, |tool| has_only(tool, "functionDeclarations"), gemini_vocabulary)
        }
    };
    has_only(body, fields)?;
    items(&body["tools"]).try_for_each(of_tool)?;
    messages(body).iter().try_for_each(of_message)
}

/// The messages, items or contents of a request in any form.
pub fn messages(body: &Value) -> &[Value] {
    ["messages", "input", "contents"].iter().find_map(|key| body[key].as_array()).unwrap()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn require(holds: bool, problem: &str) -> Verdict {
    if holds { Ok(()) } else { Err(problem.into()) }
}

/// `allowed` has the names with a space between each.
fn is_one_of(name: &str, allowed: &str) -> Verdict {
    require(allowed.split(' ').any(|known| known == name), &format!("`{name}` is not one of: {allowed}"))
}

fn has_only(object: &Value, fields: &str) -> Verdict {
    object.as_object().ok_or(format!("{object} is no object"))?.keys().try_for_each(|key| is_one_of(key, fields))
}

fn has_types(blocks: &Value, types: &str) -> Verdict {
    items(blocks).try_for_each(|block| is_one_of(text(&block["type"]), types))
}

#[derive(Default)]
struct Calls {
    open: Vec<String>,
    used: HashSet<String>,
}

impl Calls {
    fn make(&mut self, id: &Value) -> Verdict {
        self.open.push(text(id).into());
        require(!text(id).is_empty() && self.used.insert(text(id).into()), "an id is empty or repeated")
    }

    fn answer(&mut self, id: &Value) -> Verdict {
        let call =
            self.open.iter().position(|call| call == id).ok_or_else(|| format!("the result {id} has no call"))?;
        self.open.remove(call);
        Ok(())
    }

    fn are_answered(&self) -> Verdict {
        if self.open.is_empty() { Ok(()) } else { Err(format!("{:?} have no results", self.open)) }
    }
}

fn check_arguments(arguments: &Value) -> Verdict {
    let parsed = serde_json::from_str::<serde_json::Map<String, Value>>(text(arguments));
    require(parsed.is_ok(), "arguments are not a JSON object")
}

fn chat(calls: &mut Calls, message: &Value, last: &mut String, alternates: bool) -> Verdict {
    let role = text(&message["role"]);
    if role == "tool" {
        calls.answer(&message["tool_call_id"])?;
        require(!message["content"].is_null(), "a result has no content")?;
    } else {
        calls.are_answered()?;
    }
    require(!(alternates && role == "user" && matches!(last.as_str(), "user" | "tool")), "the roles do not alternate")?;
    require(message["tool_calls"].as_array().is_none_or(|calls| !calls.is_empty()), "`tool_calls` is empty")?;
    for call in items(&message["tool_calls"]) {
        calls.make(&call["id"])?;
        require(text(&call["id"]).len() <= 40, "an id is too long")?;
        call.get("function").map_or(Ok(()), |function| check_arguments(&function["arguments"]))?;
    }
    if role != "system" {
        role.clone_into(last);
    }
    Ok(())
}

fn chat_vocabulary(message: &Value) -> Verdict {
    has_only(message, "role content tool_calls tool_call_id reasoning_content")?;
    has_types(&message["content"], if message["role"] == "user" { "text image_url file" } else { "text" })?;
    require(items(&message["content"]).all(|block| block.get("cache_control").is_none()), "there is a cache mark")
}

/// Reads an Anthropic request from its start.
struct Claude {
    /// All that has been read, to which thinking is bound.
    prefix: DefaultHasher,
    /// Whether each cache mark is of the short lifetime.
    marks: Vec<bool>,
    server_calls: Calls,
}

impl Claude {
    fn opened(body: &Value) -> Self {
        let mut claude = Self { prefix: DefaultHasher::new(), marks: Vec::new(), server_calls: Calls::default() };
        claude.absorb(&body["tools"]);
        claude.absorb(&body["system"]);
        claude
    }

    /// A string is the same as one text block, and a mark is no part of the prefix.
    fn absorb(&mut self, content: &Value) {
        content.as_str().inspect(|text| text.hash(&mut self.prefix));
        for block in items(content) {
            self.marks.extend(block.get("cache_control").map(|mark| mark["ttl"] != "1h"));
            if block["type"] == "text" {
                text(&block["text"]).hash(&mut self.prefix);
            } else {
                let fields = block.as_object().into_iter().flatten();
                fields.filter(|(key, _)| *key != "cache_control").for_each(|field| field.hash(&mut self.prefix));
            }
        }
    }

    fn sign(&self, thinking: &str) -> String {
        let mut hasher = self.prefix.clone();
        thinking.hash(&mut hasher);
        hasher.finish().to_string()
    }

    fn read(&mut self, calls: &mut Calls, message: &Value) -> Verdict {
        let content = &message["content"];
        require(!text(content).is_empty() || items(content).count() > 0, "it is empty")?;
        let is_result = |block: &&Value| block["type"] == "tool_result";
        items(content).take_while(is_result).try_for_each(|result| calls.answer(&result["tool_use_id"]))?;
        calls.are_answered()?;
        if message["role"] == "user" && (content.is_string() || !items(content).all(|block| is_result(&block))) {
            self.server_calls.are_answered()?;
        }
        for block in items(content).skip_while(is_result) {
            match text(&block["type"]) {
                "tool_result" => return Err("a result follows other content".into()),
                "text" => require(!text(&block["text"]).trim().is_empty(), "a text block is empty")?,
                "thinking" => {
                    require(block["signature"] == self.sign(text(&block["thinking"])), "thinking is not as signed")?;
                    require(block.get("cache_control").is_none(), "thinking has a cache mark")?;
                }
                "tool_use" => {
                    calls.make(&block["id"])?;
                    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
                    require(text(&block["id"]).chars().all(is_allowed), "an id is ill-formed")?;
                    require(block["input"].is_object(), "an input is no object")?;
                }
                "server_tool_use" => self.server_calls.make(&block["id"])?,
                "web_search_tool_result" => self.server_calls.answer(&block["tool_use_id"])?,
                _ => {}
            }
        }
        self.absorb(content);
        Ok(())
    }
}

fn anthropic_vocabulary(message: &Value) -> Verdict {
    has_only(message, "role content")?;
    is_one_of(text(&message["role"]), "user assistant")?;
    has_types(&message["content"], "text image document thinking tool_use tool_result")?;
    items(&message["content"]).try_for_each(|block| has_types(&block["content"], "text image document"))
}

/// The signature of thinking that opens the reply to an Anthropic request.
pub fn signature_after(body: &Value, thinking: &str) -> String {
    let mut claude = Claude::opened(body);
    items(&body["messages"]).for_each(|message| claude.absorb(&message["content"]));
    claude.sign(thinking)
}

/// The id of an item in a Responses reply. The provider knows its own replies, and which of them began with reasoning.
pub fn item_id(prefix: &str, reply: usize, reasons: bool, index: usize) -> String {
    format!("{prefix}_{}{reply}_{index}", if reasons { "r" } else { "" })
}

/// The `encrypted_content` of the reasoning item with this id.
pub fn sealed(id: &str) -> String {
    format!("sealed{id}")
}

/// `reasoned` has the replies whose reasoning has been read.
fn responses(calls: &mut Calls, item: &Value, last: &mut String, reasoned: &mut HashSet<String>) -> Verdict {
    let kind = item["type"].as_str().unwrap_or("message");
    let reply = text(&item["id"]).split('_').nth(1).unwrap_or_default();
    let follows_its_reasoning = last.strip_prefix("reasoning ").is_none_or(|reasoning| reasoning == reply);
    require(follows_its_reasoning, "reasoning lacks its following item")?;
    *last = format!("{kind} {reply}");
    if kind == "reasoning" {
        reasoned.insert(reply.into());
    }
    require(!reply.starts_with('r') || reasoned.contains(reply), "an item lacks its reasoning")?;
    // An output answers only a call of its own kind.
    let id_as = |kind: &str| Value::from(format!("{kind} {}", text(&item["call_id"])));
    match (kind, kind.strip_suffix("_output")) {
        ("message", _) if item["role"] != "assistant" => calls.are_answered(),
        ("function_call" | "custom_tool_call" | "shell_call" | "apply_patch_call", _) => {
            require(!text(&item["call_id"]).is_empty(), "an id is empty")?;
            calls.make(&id_as(kind))?;
            if kind == "function_call" { check_arguments(&item["arguments"]) } else { Ok(()) }
        }
        (_, Some(call)) => {
            calls.answer(&id_as(call))?;
            require(call == "apply_patch_call" || !item["output"].is_null(), "there is no output")
        }
        _ => Ok(()),
    }
}

fn responses_vocabulary(item: &Value) -> Verdict {
    const INPUTS: &str = "input_text input_image input_file";
    match item["type"].as_str().unwrap_or("message") {
        "message" => {
            has_only(item, "type id role content status phase")?;
            has_types(&item["content"], if item["role"] == "assistant" { "output_text" } else { INPUTS })
        }
        "shell_call" => require(item["action"]["commands"].is_array(), "a shell call has no commands"),
        "shell_call_output" => {
            require(item["output"].is_array(), "a shell's output is no list")?;
            items(&item["output"]).try_for_each(|output| has_only(output, "stdout stderr outcome"))
        }
        "apply_patch_call" => require(item["operation"]["type"] == "create_file", "a patch has lost its operation"),
        "apply_patch_call_output" => require(item["status"].is_string(), "a patch's output has no status"),
        "function_call_output" | "custom_tool_call_output" => has_types(&item["output"], INPUTS),
        "reasoning" => require(item["encrypted_content"] == sealed(text(&item["id"])), "reasoning was altered"),
        other => is_one_of(other, "function_call custom_tool_call web_search_call"),
    }
}

fn gemini(calls: &mut Calls, content: &Value, last: &mut String) -> Verdict {
    let parts = || items(&content["parts"]);
    let named = |key| -> Vec<_> {
        let functions = parts().filter_map(|part| part.get(key));
        functions.map(|function: &Value| format!("{} {}", function["name"], text(&function["id"]))).collect()
    };
    require(parts().count() > 0 && parts().all(|part| part["text"] != ""), "it is empty, or has empty text")?;
    require(named("functionResponse") == calls.open, "its responses are not those of the calls before it")?;
    require(calls.open.is_empty() || calls.open.len() == parts().count(), "it has parts beside responses")?;
    calls.open = named("functionCall");
    if let Some(first) = parts().find(|part| part.get("functionCall").is_some()) {
        require(last == "user", "calls follow neither the user nor responses")?;
        require(first["thoughtSignature"].is_string(), "a call has no signature")?;
    }
    require(parts().filter_map(|part| part.get("functionCall")).all(|call| call["args"].is_object()), "bad args")?;
    text(&content["role"]).clone_into(last);
    Ok(())
}

/// The one signature that the tests' Gemini gives, and what Google documents for a call that it did not make.
const GEMINI_SIGNATURES: &str = "c2ln skip_thought_signature_validator";

fn gemini_vocabulary(content: &Value) -> Verdict {
    has_only(content, "role parts")?;
    is_one_of(text(&content["role"]), "user model")?;
    items(&content["parts"]).try_for_each(|part| {
        has_only(part, "text thought thoughtSignature inlineData functionCall functionResponse")?;
        part.get("thoughtSignature").map_or(Ok(()), |signature| is_one_of(text(signature), GEMINI_SIGNATURES))
    })
}
